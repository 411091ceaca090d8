import json
import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from emulating import emulate
from support import run_command, run_json

PROGRAMS = Path(__file__).with_name("programs")
BARE = PROGRAMS / "bare.py"
SOUND = f"sound {sum(range(2048))}\n"


@pytest.mark.parametrize(
    ("arguments", "options", "code", "statuses"),
    [
        ("sound", "", 0, ["pass"]),
        ("sound 7", "", 7, ["pass"]),
        ("", "", 3, []),
        ("7", "", 7, []),
        ("race sound 7", "", 1, ["fail", "pass"]),
        ("overrun sound", "", 1, ["fail"]),
        ("unset", "", 1, ["fail"]),
        ("unknown sound", "", 3, ["undecided"]),
        ("sound", "--max-steps 100", 3, ["undecided"]),
        ("warning", "", 0, ["pass"]),
        ("warning", "--strict", 1, ["fail"]),
    ],
)
def test_exit_codes(arguments, options, code, statuses, tmp_path):
    done = emulate(tmp_path, BARE, *arguments.split(), options=options.split())
    assert (done.code, done.statuses) == (code, statuses), done.err
    assert len(done.folders) == statuses.count("fail")
    assert ("--max-steps" in done.err) == ("--max-steps" in options)
    assert (tmp_path / "emulate-failures").exists() == ("fail" in statuses)


def test_a_failure_of_the_programs_own_is_not_put_down_to_an_undecided_launch(tmp_path):
    program = "import bare\ntry: bare.launch('unknown')\nexcept Exception: pass\nassert False"
    assert emulate(tmp_path, "-c", program, PYTHONPATH=str(PROGRAMS)).code == 1


@pytest.mark.parametrize(("other", "code"), [("pass", 3), ("assert False", 1)])
def test_unittest_with_an_undecided_test(other, code, tmp_path):
    tests = f" def test_a(self): bare.launch('unknown')\n def test_b(self): {other}"
    program = f"import bare, unittest\nclass Tests(unittest.TestCase):\n{tests}\nunittest.main()"
    assert emulate(tmp_path, "-c", program, PYTHONPATH=str(PROGRAMS)).code == code


def test_an_interpreter_with_only_numpy(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    site = Path(sysconfig.get_path("platlib", vars={"platbase": tmp_path / "env"}))
    for each in Path(np.__file__).parents[1].glob("numpy*"):
        (site / each.name).symlink_to(each)
    (site / "sitecustomize.py").write_text("print('its own')")
    done = emulate(tmp_path, BARE, "sound", python=tmp_path / "env" / "bin" / "python")
    assert (done.code, done.out) == (0, f"its own\n{SOUND}"), done.err


def test_children_are_served_whatever_environment_they_get(tmp_path):
    program = f"import subprocess, sys; subprocess.run([sys.executable, {str(BARE)!r}, 'sound'], env={{}})"
    script = 'PYTHONPATH=elsewhere "$0" "$1" sound && "$0" -c "$2"'
    done = emulate(tmp_path, "sh", "-c", script, sys.executable, BARE, program, python=None)
    assert (done.code, done.statuses, done.out) == (0, ["pass", "pass"], 2 * SOUND), done.err


def test_an_accepted_finding_fails_nothing_unless_it_stops_the_kernel(tmp_path):
    entries = [
        f'[[tool.tltoolkit.accept]]\nrule = "{rule}"\nreason = "known"' for rule in ("global-race", "out-of-bounds")
    ]
    (tmp_path / "pyproject.toml").write_text("\n".join(entries))
    done = emulate(tmp_path, BARE, "race", "overrun", options=["--sarif", "found.sarif"])
    assert (done.code, done.statuses, done.rules) == (3, ["pass", "undecided"], [])
    assert [each["rule"] for each in done.report["accepted"]] == ["global-race", "out-of-bounds"]
    assert len(json.loads((tmp_path / "found.sarif").read_text())["runs"][0]["results"]) == 2


@pytest.mark.parametrize("workers", ["0", "2"])
def test_pytest_fails_the_test_whose_launch_does(workers, tmp_path):
    (tmp_path / "test_it.py").write_text(f"""
import subprocess, sys, pytest, bare
from unittest import mock
def test_sound(): bare.launch("sound")
def test_race():
    with mock.patch.dict("os.environ", clear=True): bare.launch("race")
@pytest.mark.xfail
def test_expected_to_fail(): bare.launch("overrun")
def test_swallowed():
    with pytest.raises(Exception): bare.launch("unknown")
def test_child(): subprocess.run([sys.executable, {str(BARE)!r}, "race"])
""")
    done = emulate(tmp_path, "-m", "pytest", "-n", workers, "--junitxml=junit.xml", PYTHONPATH=str(PROGRAMS))
    assert done.code == 1
    assert "4 failed, 1 passed" in done.out
    report = (tmp_path / "junit.xml").read_text()
    assert all(each in report for each in ("[global-race]", "[out-of-bounds]", "undecided: unknown", "tltoolkit sim"))
    assert {each["test"] for each in done.report["launches"] if each["status"] == "pass"} == {"test_it.py::test_sound"}


@pytest.mark.parametrize(("other", "code"), [("pass", 3), ("assert False", 1)])
def test_pytest_with_an_undecided_test(other, code, tmp_path):
    (tmp_path / "test_it.py").write_text(f"import bare\ndef test_a(): bare.launch('unknown')\ndef test_b(): {other}")
    assert emulate(tmp_path, "-m", "pytest", PYTHONPATH=str(PROGRAMS)).code == code


@pytest.fixture(scope="module")
def left(tmp_path_factory):
    done = emulate(tmp_path_factory.mktemp("left"), BARE, "race", "unset", "overrun")
    return dict(zip(done.rules, zip(done.folders, done.report["findings"], strict=True), strict=True))


@pytest.mark.parametrize(
    ("rule", "clusters", "pages"), [("global-race", [62, 63], 1), ("uninitialised", [0], 1), ("out-of-bounds", [63], 0)]
)
def test_a_folder_is_cut_down_and_replays_its_finding(rule, clusters, pages, left):
    folder, finding = left[rule]
    assert json.loads((folder / "replay.json").read_text())["clusters"] == clusters
    assert len(np.load(folder / "inputs.npz")["pages0"]) <= 1 + pages
    code, report = run_json("sim", folder)
    assert (code, report["findings"]) == (1, [finding])


def test_a_folder_replays_the_ptx_as_it_is_now(left, tmp_path):
    folder = shutil.copytree(left["out-of-bounds"][0], tmp_path / "copy")
    (folder / "kernel.ptx").write_text((folder / "kernel.ptx").read_text().replace("%own+4", "%own"), "utf-16")
    assert run_command("sim", tmp_path, "--save", tmp_path / "saved")[0] == 0
    assert np.load(tmp_path / "saved" / "arg0.npy").view(np.uint32)[-1] == 2047


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("inputs.npz", lambda data: data[:60]),
        ("replay.json", lambda data: data[:60]),
        ("replay.json", lambda data: data.replace(b"63", b"64")),
        ("replay.json", lambda data: data.replace(b'"schema": 1', b'"schema": 2')),
        ("replay.json", lambda data: data.replace(b'"element_bytes": 1', b'"element_bytes": 0')),
    ],
)
def test_a_damaged_folder_is_named(name, damage, left, tmp_path):
    folder = shutil.copytree(left["out-of-bounds"][0], tmp_path / "copy")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    code, _, err = run_command("sim", folder)
    assert (code, name in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name the command"),
        (["--", "no-such-program.py"], "python no-such-program.py"),
        (["--arch", "sm_61", "true"], "no Tensor Cores"),
        (["--report", BARE, "true"], "would overwrite"),
        (["--report", PROGRAMS, "true"], "is a folder"),
        (["--out", BARE / "below", "true"], "is no folder"),
        (["--config", os.devnull + "/missing", "true"], "cannot read"),
    ],
)
def test_bad_input_is_refused_before_the_run(arguments, words):
    code, _, err = run_command("emulate", *arguments)
    assert (code, words in err) == (2, True), err


@pytest.mark.parametrize(("version", "has_note"), [("3.9.0", False), ("4.0.0", True)])
def test_a_framework_whose_seam_has_moved(version, has_note, tmp_path):
    (tmp_path / "triton.py").write_text(f"__version__ = {version!r}")
    done = emulate(tmp_path, "-c", "import triton")
    assert done.code == 3
    assert f"Triton {version} is not served; it has changed where emulate attaches" in done.err
    assert ("has not been tested" in done.err) == has_note
