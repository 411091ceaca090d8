"""Accepted findings, and SARIF."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import ptx_kernel, run_command, run_json

from tltoolkit import Kernel
from tltoolkit.testing import assert_no_hazards
from tltoolkit.toolchain.nvrtc import compile_cuda

BOTH_ARMS = """namespace attn { template <int N> __global__ void __launch_bounds__(128) flash(float* out) {
  __shared__ float s[128];
  int t = threadIdx.x;
  if (t < 32) { s[t] = out[t]; __syncthreads(); out[t] = s[t + 32]; }
  else { s[t] = 2.f; asm volatile("bar.sync 0; // another" ::: "memory"); RACE }
} template __global__ void flash<64>(float*); }"""
LAUNCH = ("--grid", "1", "--block", "128", "--arg", "out.npy")


def accept(file="pyproject.toml", **keys):
    entry = {"rule": "divergent-barrier", "reason": "whole warps take one arm"} | keys
    lines = [f"{key} = {json.dumps(value)}" for key, value in entry.items() if value is not None]
    Path(file).write_text("\n".join(["[[tool.tltoolkit.accept]]", *lines]))


@pytest.fixture(scope="module")
def listings():
    source = f'#line 1 "/project/src/flash é.cu"\n{BOTH_ARMS}'
    return [compile_cuda(source.replace("RACE", race), "sm_80", ["-lineinfo"]) for race in ("", "s[t - 32 ^ 32] = t;")]


@pytest.fixture(autouse=True)
def _project(listings, tmp_path, monkeypatch):
    (tmp_path / "project" / "build").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    Path("build/k.ptx").write_text(listings[0].replace("/project/", f"{Path.cwd()}/"), encoding="utf-8")
    np.save("out.npy", np.zeros(128, "f4"))


@pytest.mark.parametrize("command", [["check", "--strict"], ["sim", *LAUNCH]])
def test_an_accepted_finding_is_counted_and_listed_and_fails_nothing(command):
    assert run_command(*command, "build/k.ptx")[0] == 1
    accept()
    code, result = run_json(*command, "build/k.ptx")
    assert (code, result["findings"]) == (0, [])
    assert [(each["rule"], each["reason"]) for each in result["accepted"]] == [
        ("divergent-barrier", "whole warps take one arm")
    ]
    assert "0 errors, 0 warnings, 1 accepted" in run_command(*command, "build/k.ptx")[1]


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        *(({"kernel": each}, 0) for each in ("flash", "fl*", "attn::flash<64>", "flash<64>", "_ZN4attn*")),
        *(({"source": each}, 0) for each in ("flash é.cu", "src/*.cu", "./src/*.cu:[45]", "k.ptx")),
        *(({"source": each}, 1) for each in ("other.cu", "src/*.cu:99", "lash é.cu")),
        ({"kernel": "flash<32>"}, 1),
        ({"kernel": "flash", "source": "other.cu"}, 1),
        ({"rule": "warp-sync"}, 1),
    ],
)
def test_what_an_entry_covers(keys, code):
    accept(**keys)
    assert run_command("check", "build/k.ptx")[0] == code


def test_where_the_list_is_found(tmp_path, monkeypatch, listings):
    accept()
    Path("build/pyproject.toml").write_text("[project]\nname = 'has no table of ours'")
    (tmp_path / "cached.ptx").write_text(listings[0], encoding="utf-8")
    assert run_command("check", "build", tmp_path / "cached.ptx")[0] == 0
    assert_no_hazards(Kernel("sm_80", "", listings[0], b""), strict=True)
    accept("other.toml", rule="warp-sync")
    assert run_command("check", "build", "--config", "other.toml")[0] == 1
    monkeypatch.chdir(tmp_path)
    assert [run_command("check", each)[0] for each in ("project", "cached.ptx")] == [0, 1]
    Path("project/build/pyproject.toml").write_text("[tool.tltoolkit]")
    assert run_command("check", "project")[0] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_as_windows_saves_it(encoding):
    accept()
    file = Path("pyproject.toml")
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert run_command("check", "build")[0] == 0


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"rule": "divergent_barrier"}, "unknown rule"),
        ({"rule": None}, "needs rule"),
        ({"reason": None}, "needs reason"),
        ({"kernels": "x"}, "unknown key 'kernels'"),
        ({"kernel": ["a"]}, "needs kernel"),
        ("[tool.tltoolkit.accept]\nrule = 'x'", "start each with"),
        ("[[tool.tltoolkit.acept]]", "start each with"),
        ("[[accept]]", "start each"),
        ("[[tool.tltookit.accept]]", "start each"),
        ("[[tool.tltoolkit", "not valid TOML"),
    ],
)
def test_a_wrong_list_is_refused(entry, message):
    accept("c.toml", **entry) if isinstance(entry, dict) else Path("c.toml").write_text(entry)
    code, _, err = run_command("check", "build", "--config", "c.toml")
    assert (code, message in err, err.count("\n")) == (2, True, 1)


def test_to_accept_a_barrier_uncovers_the_races_that_it_explained(listings):
    Path("racy.ptx").write_text(listings[1], encoding="utf-8")

    def rules():
        return {each["rule"] for each in run_json("sim", "racy.ptx", *LAUNCH)[1]["findings"]}

    assert rules() == {"divergent-barrier"}
    accept()
    assert rules() == {"shared-race"}


def test_a_run_that_an_accepted_fault_stops_is_no_pass():
    np.save("out.npy", np.zeros(1, "f4"))
    accept(rule="out-of-bounds")
    assert run_command("sim", "build/k.ptx", *LAUNCH)[0] == 3


@pytest.mark.parametrize("command", [["check"], ["sim", *LAUNCH]])
def test_sarif(command):
    def results():
        run_command(*command, "build/k.ptx", "--sarif", "reports/out.sarif")
        log = json.loads(Path("reports/out.sarif").read_text())
        assert (log["version"], log["runs"][0]["invocations"][0]["executionSuccessful"]) == ("2.1.0", True)
        (result,) = log["runs"][0]["results"]
        assert log["runs"][0]["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == "divergent-barrier"
        return result

    result = results()
    place = result["locations"][0]["physicalLocation"]
    assert (result["level"], place["artifactLocation"]["uri"]) == ("error", "src/flash%20%C3%A9.cu")
    assert place["region"]["startLine"] in (4, 5)
    accept()
    accepted = results()
    assert accepted["suppressions"][0]["justification"] == "whole warps take one arm"
    assert accepted["partialFingerprints"] == result["partialFingerprints"]


def test_sarif_says_what_was_not_checked():
    Path("odd.ptx").write_text(ptx_kernel("frob;"))
    assert run_command("check", "odd.ptx", "gone.ptx", "--sarif", "out.sarif")[0] == 2
    (invocation,) = json.loads(Path("out.sarif").read_text())["runs"][0]["invocations"]
    assert (invocation["executionSuccessful"], len(invocation["toolExecutionNotifications"])) == (False, 2)


def test_sarif_overwrites_no_kernel_and_reports_a_failed_write():
    before = Path("build/k.ptx").read_bytes()
    for target in ("build/k.ptx", "build", "build/k.ptx/x.sarif"):
        assert run_command("check", "--sarif", target, "build/k.ptx")[0] == 2
    assert Path("build/k.ptx").read_bytes() == before
