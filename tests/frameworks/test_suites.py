"""Users' suites, sound and faulty, each in its framework's own environment."""

import json
import re
from xml.etree import ElementTree

from emulating import emulate
from support import ROOT, python, run_json

from tltoolkit.findings import Rule


def run_suite(folder, suite, environment, *arguments, options=()):
    """Also the text of each test's failure, by its name. A suite names the tests that must fail."""
    plain = "-c", "/dev/null", "--noconftest", "-p", "no:cacheprovider", "--junitxml=junit.xml"
    homes = {f"{each}_CACHE_DIR": str(folder / "cache") for each in ("TRITON", "TILELANG")}
    done = emulate(folder, "-m", "pytest", *plain, suite, *arguments, options=options, **environment, **homes)
    cases = list(ElementTree.parse(folder / "junit.xml").iter("testcase"))
    failures = {each.get("name"): "".join(each.itertext()) for each in cases if len(each)}
    assert cases
    for name in (each.get("name") for each in cases):
        rule = next((str(each) for each in Rule if name.startswith(f"test_{each.name.lower()}_")), None)
        expected = f"error [{rule}]" if rule else "is not served" * name.startswith("test_refused")
        assert expected in failures.get(name, "") and (name in failures) == bool(expected), done.out + done.err
    assert not (folder / "cache").exists()
    return done, failures


def test_pytorch(triton, programs, tmp_path):
    done, _ = run_suite(tmp_path, programs / "pytorch_suite.py", triton)
    assert (done.code, done.report["refused"]) == (3, [])
    assert "no kernel was launched" in done.err


def test_our_saved_kernels_with_pytorch_and_no_tvm(triton, tmp_path):
    assert python(ROOT / "tests" / "host_functions.py", tmp_path / "saved").returncode == 0
    suite = ROOT / "tests" / "gpu" / "test_calling_on_gpu.py"
    environment = triton | {"TLTOOLKIT_TEST_KERNELS": str(tmp_path / "saved")}
    done, _ = run_suite(tmp_path, suite, environment, "-k", "not (hardware or bfloat16 or float8)")
    assert (done.code, set(done.statuses), done.report["findings"]) == (0, {"pass"}, []), done.err


def test_triton(triton, programs, tmp_path):
    done, failures = run_suite(tmp_path, programs / "triton_suite.py", triton, "-n", "2")
    assert done.code == 1
    past_view = failures["test_out_of_bounds_past_a_view"]
    assert re.search(r"result\[100\], outside result.*\(program 3\)\n.*triton_suite.py:\d+", past_view)
    assert "configuration STEP: 64" in failures["test_global_race_in_one_configuration"]
    assert "source[0], which nothing has written" in failures["test_uninitialised_input"]
    load = next(
        at
        for at, each in enumerate((programs / "triton_suite.py").read_text().split("\n"), 1)
        if "tl.load(source" in each
    )
    assert set(re.findall(r"triton_suite.py:(\d+)", failures["test_uninitialised_input"])) == {str(load)}
    code, replayed = run_json("sim", tmp_path / "emulate-failures")
    assert (code, {each["status"] for each in replayed["results"]}) == (1, {"fail"})
    assert {each["message"] for each in done.report["findings"]} <= {each["message"] for each in replayed["findings"]}


def test_sound_triton_on_ampere(triton, programs, tmp_path):
    chosen = "-k", "descriptors or halves"
    done, _ = run_suite(tmp_path, programs / "triton_suite.py", triton, *chosen, options=["--arch", "sm_80"])
    assert (done.code, done.statuses) == (0, ["pass", "pass"])


def test_a_configuration_that_never_ends_is_undecided(triton, programs, tmp_path):
    done = emulate(tmp_path, programs / "endless_configuration.py", options=["--max-steps", "100000"], **triton)
    assert (done.code, done.statuses) == (3, ["undecided", "pass"]), done.err


def test_the_benchmarks_kernels(triton, tmp_path):
    done = emulate(tmp_path, ROOT / "scripts" / "peers" / "triton_six.py", "dropout", "attention", **triton)
    assert (done.code, list(json.loads(done.out))) == (0, ["dropout", "attention"]), done.err


def test_tilelang(tilelang, programs, tmp_path):
    done, failures = run_suite(tmp_path, programs / "tilelang_suite.py", tilelang)
    assert (done.code, done.statuses) == (1, ["pass"] * 4 + ["fail"])
    overrun = failures["test_out_of_bounds_in_the_next_buffer"]
    assert re.search(r"(left|right)\[32\], outside \1.*\n.*tilelang_suite.py:\d+", overrun)
    assert "no time was measured" in done.err


def test_a_tilelang_finding_follows_its_line_when_the_file_is_edited(tilelang, tmp_path):
    """The kernel is the same, so TileLang's own cache would serve the build with the old lines."""
    example, lines = (ROOT / "mre" / "faults" / "tilelang_padding_times_zero.py").read_text(), []
    for blank_lines in (0, 3):
        (tmp_path / "example.py").write_text("\n" * blank_lines + example)
        run = emulate(tmp_path, "example.py", **tilelang)
        lines.append(int(re.search(r"// .*example\.py:(\d+)", run.err)[1]))
    assert lines[1] == lines[0] + 3
