import json
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import imported_modules, python, run_command, run_json, tltoolkit_cli

from tltoolkit.evidence.folder import ResultFolder, find_folders

SMALL = ("mre", "--arch", "sm_89", "--path", "mma", "--shape", "16")


def test_every_architecture_passes_with_no_tool_on_the_path(tmp_path):
    done = python("-m", "tltoolkit.mre", "--arch", "all", "--json", cwd=tmp_path, env=os.environ | {"PATH": ""})
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    results = report["results"]
    assert report["schema"] == 1
    assert len(results) == 2 * (9 + 9 + 1)
    assert {each["status"] for each in results} == {"pass"}
    assert {each["arch"] for each in results if each["checks"]["sass"] == "skipped"} == {"sm_70"}
    assert all({"arch", "path", "shape", "dtype", "status", "reason", "dir"} <= each.keys() for each in results)
    page = (tmp_path / "evidence" / "index.html").read_text()
    assert all(Path(each["dir"]).name in page and (tmp_path / each["dir"]).is_dir() for each in results)
    assert "http" not in page


def test_the_table_shows_the_proving_lines(small_folder):
    shown = tltoolkit_cli(*SMALL, "--out", small_folder.parent).stdout
    evidence = ResultFolder.open(small_folder).evidence
    for name, text in (("instruction", "mma.sync.aligned.m16n8k16"), ("ldmatrix", "ldmatrix"), ("sass", "HMMA")):
        proof = evidence.check(name).lines[0]
        assert text in (small_folder / proof.file).read_text().split("\n")[proof.line - 1]
        assert f"{proof.file}:{proof.line} " in shown
    assert "1 passed, 0 failed" in shown


def test_the_recorded_command_reproduces_the_folder(small_folder, tmp_path):
    evidence = ResultFolder.open(small_folder).evidence
    assert python(*shlex.split(evidence.command)[1:], "--no-cache", "--out", tmp_path / "a b é").returncode == 0
    (again,) = find_folders([tmp_path / "a b é"])
    assert again.evidence == evidence


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--path", "wgmma", "--arch", "sm_89"], "wgmma needs sm_90a"),
        (["--arch", "sm_61"], "no Tensor Cores"),
        (["--shape", "0x16x16"], "at least 1"),
        (["--arch", "70", "--dtype", "bf16"], "sm_80"),
        (["--dtype", "[red]f64"], "'[red]f64'"),
        (["--layout", "diagonal"], "row.col"),
        (["--path", "fast"], "auto"),
        (["--jobs", "0"], "--jobs"),
        (["--frobnicate"], "--frobnicate"),
        (["--out", "/proc/tltoolkit"], "cannot write to /proc/tltoolkit"),
        (["--out", __file__], "not a folder"),
    ],
)
def test_bad_input_exits_2_with_one_line(arguments, words, tmp_path):
    done = tltoolkit_cli("mre", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_bad_input_with_json_still_prints_one_object(tmp_path):
    done = tltoolkit_cli("mre", "--arch", "sm_61", "--json", cwd=tmp_path)
    assert done.returncode == 2
    assert "sm_61" in json.loads(done.stdout)["error"]


def test_a_sweep_reports_what_is_unsupported_and_builds_the_rest(tmp_path):
    done = tltoolkit_cli("mre", "--arch", "8.9", "--shape", "16", "--dtype", "fp8_e4m3", "--json", cwd=tmp_path)
    assert done.returncode == 0
    wmma, mma = json.loads(done.stdout)["results"]
    assert (wmma["status"], wmma["dir"], mma["status"]) == ("unsupported", None, "pass")
    assert wmma["reason"].startswith("hardware limit")


def test_only_a_build_loads_tvm(small_folder):
    assert "tvm" in imported_modules(*SMALL, "--no-cache", "--out", small_folder.parent)[1]
    for arguments in ((*SMALL, "--out", small_folder.parent), ("run", small_folder), ("bench", small_folder)):
        code, modules = imported_modules(*arguments)
        assert code in (0, 3)
        assert not modules & {"tvm", "tvm_ffi"}


def test_two_runs_at_once_do_no_harm(tmp_path):
    environment = os.environ | {"TLTOOLKIT_CACHE_DIR": str(tmp_path / "cache")}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: tltoolkit_cli(*SMALL, cwd=tmp_path, env=environment), range(2)))
    assert [done.returncode for done in runs] == [0, 0]
    (folder,) = find_folders([tmp_path / "evidence"])
    assert {*folder.artifacts(), "evidence.json"} == {path.name for path in folder.path.iterdir()}


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("path", ["wmma", "mma"]),
        ("layout", ["row.row", "col.col"]),
        ("acc_dtype", ["f16", "f32"]),
        ("out_dtype", ["f16", "f32"]),
    ],
)
def test_a_repeated_option_keeps_every_value(key, values):
    """On sm_70 there is no fp8, so each case is listed and none is built."""
    repeated = [word for value in values for word in (f"--{key.replace('_', '-')}", value)]
    _, report = run_json("mre", "--arch", "70", "--dtype", "e4m3", "--shape", "16", *repeated)
    assert {each[key] for each in report["results"]} == set(values)


def test_an_option_that_takes_one_value_refuses_a_second():
    code, _, error = run_command("trace", "k.py", "--arch", "80", "--arch", "90")
    assert code == 2 and "--arch takes one value" in error
