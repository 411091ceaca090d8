import json
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CORPUS, imported_modules, ptx_kernel, python, run_command, run_json

from tltoolkit import InputError, Kernel, UndecidedError, hazards
from tltoolkit.findings import Finding, Severity, Site
from tltoolkit.testing import HazardWarning, assert_no_hazards, assert_ptx
from tltoolkit.toolchain.ptxas import assemble

WMMA = CORPUS / "compilers" / "nvcc_wmma_f16_sm80.ptx"
FAULTY, FIXED = (CORPUS / "upstream-bugs" / f"allreduce_i16.{each}.ptx" for each in ("bad", "ok"))
UNFENCED = CORPUS / "upstream-bugs" / "fence_wgmma.bad.ptx"


@pytest.fixture
def only_sass(tmp_path):
    (tmp_path / "k.cubin").write_bytes(assemble(ptx_kernel("ret;"), "sm_80").cubin)
    return tmp_path / "k.cubin"


@pytest.fixture
def rules_that_warn(monkeypatch):
    warning = Finding("proxy-fence", Severity.WARNING, "k", "perhaps", "fence it", (Site(5, "ret;"),))
    monkeypatch.setattr(hazards, "examine", lambda *_: hazards.Examination([warning], [], []))


def test_a_hazard_fails_its_own_file():
    code, result = run_json("check", UNFENCED, WMMA)
    assert (code, [each["status"] for each in result["files"]]) == (1, ["fail", "pass"])
    first = result["findings"][0]
    assert (first["rule"], first["severity"], first["file"]) == ("proxy-fence", "error", str(UNFENCED))
    assert run_command("check", UNFENCED)[1].startswith(f"{UNFENCED}:{first['line']}: error [proxy-fence] in ")


def test_expectations_that_hold():
    assert run_command("check", WMMA, "--expect", "wmma.mma", "--forbid", "mma.sync") == (
        0,
        "0 errors, 0 warnings in 1 file.\n",
        "",
    )


def test_expectations_that_fail():
    code, result = run_json("check", WMMA, "--expect", "mma.sync", "--forbid", "wmma.store")
    forbidden, missing = result["findings"]
    assert (code, forbidden["rule"], missing["rule"]) == (1, "forbid", "expect")
    assert "wmma.store" in WMMA.read_text().split("\n")[forbidden["line"] - 1]
    assert re.search(r"the nearest: \d+ x wmma\.mma\.sync", missing["message"])


def test_a_missing_multiply_shows_what_took_its_place():
    with pytest.raises(AssertionError, match=r"the nearest: \d+ x fma\.rn"):
        assert_ptx(CORPUS / "compilers" / "triton_gemm_notc_f32_sm80.ptx", "wgmma")


@pytest.mark.parametrize(
    "pattern", ["HMMA", "mma sync", "", "mma.snyc", "mma.SYNC", "wgmma.mma", "tma", "mma.m16n16k16", "ld.shared::ctaa"]
)
def test_to_forbid_what_is_no_instruction_is_refused(pattern):
    assert run_command("check", WMMA, "--forbid", pattern)[0] == 2
    with pytest.raises(InputError):
        assert_ptx(WMMA, forbid=pattern)


def test_what_is_an_instruction_can_be_forbidden():
    assert_ptx(WMMA, forbid=["tcgen05.mma.kind", "wgmma.m64n256k16", "cp.async.bulk.mbarrier", "ld.shared::cluster"])


@pytest.mark.usefixtures("rules_that_warn")
def test_warnings_fail_only_if_strict():
    assert [run_command("check", WMMA, *flags)[0] for flags in ([], ["--strict"])] == [0, 1]
    with pytest.warns(HazardWarning, match="perhaps"):
        assert_no_hazards(WMMA)
    with pytest.raises(AssertionError, match="perhaps"):
        assert_no_hazards(WMMA, strict=True)


def test_sass_is_never_a_pass(only_sass):
    code, out, err = run_command("check", only_sass, "--expect", "mma.sync")
    assert (code, err.count("\n")) == (3, 1)
    assert "-lineinfo" in err and "could not be checked" in out
    assert run_command("check", only_sass, UNFENCED)[0] == 1
    for assertion in (assert_no_hazards, lambda kernel: assert_ptx(kernel, forbid="wgmma")):
        with pytest.raises(UndecidedError):
            assertion(only_sass)


def test_undecided_rules_lose_no_failed_expectation(tmp_path):
    (file := tmp_path / "k.ptx").write_text(ptx_kernel("frob;"))
    assert run_json("check", file)[0] == 3
    code, result = run_json("check", file, "--expect", "wgmma")
    assert (code, len(result["findings"])) == (1, 1)
    assert result["error"] == f"{file} is undecided: k uses the unknown instruction frob (line 5)"


def test_findings_in_cuda_name_its_lines():
    source = CORPUS / "hazards" / "barrier_in_odd_lanes.cu"
    code, result = run_json("check", source, "-DBUG=1")
    file, _, line = result["findings"][0]["instructions"][0]["source"].rpartition(":")
    assert (code, Path(file).name) == (1, source.name)
    assert "__syncthreads" in source.read_text().split("\n")[int(line) - 1]
    assert run_command("check", source, "-DBUG=0")[0] == 0


SAMPLES = [path.read_text() for path in (FAULTY, FIXED, UNFENCED, CORPUS / "hazards" / "bias_row_no_wait.ok.ptx")]
TOKENS = [
    "",
    ";",
    ",",
    "{",
    "}",
    "[",
    "]",
    "(",
    "\0",
    "é",
    "\n",
    "%r1",
    "%p1",
    "0",
    "-1",
    "9" * 30,
    ".v4",
    ".b0",
    "@",
    "bra",
    "call",
]


@st.composite
def damaged_ptx(draw):
    """Whole tokens and lines are changed, so that much of it still parses and reaches the rules."""
    random = draw(st.randoms(use_true_random=True))
    text = random.choice(SAMPLES)
    pieces = text.splitlines(keepends=True) if random.random() < 0.4 else re.split(r"(%?\w+)", text)
    for _ in range(random.randint(1, 3)):
        pieces[random.randrange(len(pieces))] = random.choice(random.choice([TOKENS, pieces]))
    return "".join(pieces[: random.randrange(len(pieces))] if random.random() < 0.1 else pieces)


@settings(derandomize=True, deadline=10_000, max_examples=120)
@given(damaged_ptx())
def test_damaged_ptx_gives_a_result_or_a_located_error(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "damaged.ptx"
    file.write_text(text, encoding="utf-8")
    for command in ("inspect", "check"):
        code, result = run_json(command, file)
        if code == 2:
            line = re.match(rf"{re.escape(str(file))}:(?:.*?line )??(\d+)", result["error"])
            assert line and 1 <= int(line[1]) <= text.count("\n") + 1, result["error"]
        else:
            assert len(result["files"]) == 1


def test_ptx_is_read_without_the_heavy_libraries():
    heavy = {"tvm", "numpy", "rich", "jinja2", "triton", "tilelang"}
    for command in ("inspect", "check"):
        code, modules = imported_modules(command, WMMA)
        assert (code, modules & heavy) == (0, set())


def test_the_helpers_need_only_the_standard_library():
    use = f"from tltoolkit.testing import *; assert_ptx({str(WMMA)!r}, 'wmma.mma'); assert_no_hazards({str(WMMA)!r})"
    done = python("-S", "-c", use, cwd=CORPUS.parents[2])
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "hold",
    [
        lambda path: path,
        str,
        Path.read_text,
        Path.read_bytes,
        lambda path: Kernel("sm_90a", "", path.read_text(), b""),
        lambda path: SimpleNamespace(asm={"ttir": "", "ptx": path.read_text()}),
        lambda path: SimpleNamespace(export_ptx=lambda file: Path(file).write_text(path.read_text())),
    ],
    ids=["path", "name", "text", "bytes", "ours", "as Triton's", "as TileLang's"],
)
def test_the_helpers_take_every_kind_of_kernel(hold):
    assert_ptx(hold(UNFENCED), expect="wgmma.mma_async", forbid=["mma.sync"])
    with pytest.raises(AssertionError, match=r"matches wgmma\.m64n8k16; the nearest: .*wgmma\.mma_async"):
        assert_ptx(hold(UNFENCED), expect=["wgmma.m64n8k16"])
    with pytest.raises(AssertionError, match=r"(?s)\[proxy-fence\].*fix:"):
        assert_no_hazards(hold(UNFENCED))
    with warnings.catch_warnings(action="error"):
        assert_no_hazards(hold(WMMA))


@pytest.mark.parametrize(
    ("kernel", "patterns", "message"),
    [
        (WMMA, {}, "assert nothing"),
        (print, {"forbid": "mma"}, "holds no PTX"),
        ("gone.ptx", {"forbid": "mma"}, "No such"),
    ],
)
def test_the_helpers_refuse_what_would_pass_in_silence(kernel, patterns, message):
    with pytest.raises(InputError, match=message):
        assert_ptx(kernel, **patterns)


def test_the_launch_beside_a_kernel_gives_its_block(tmp_path):
    body = ".reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.lt.u32 p, t, 64; @p bar.sync 0; bar.sync 0; ret;"
    (tmp_path / "kernel.ptx").write_text(ptx_kernel(body))
    severities = []
    for block in (None, [64, 1, 1], [128, 1, 1]):
        launches = [{"kernel": "k", "shared_bytes": 0, "block": block}]
        (tmp_path / "launch.json").write_text(json.dumps({"launches": launches}))
        severities.append([each["severity"] for each in run_json("check", tmp_path)[1]["findings"]])
    assert severities == [[], [], ["error"]]


def test_block_is_for_kernels_that_do_not_say(tmp_path):
    text = ptx_kernel(
        ".reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.lt.u32 p, t, 64; @p bar.sync 0; bar.sync 0; ret;"
    )

    def code(directive, block):
        (tmp_path / "k.ptx").write_text(text.replace("k() {", f"k() {directive} {{"))
        return run_command("check", tmp_path / "k.ptx", "--strict", "--block", block)[0]

    assert [code("", each) for each in ("64", "128", "128,2", "64x2", "32, 2, 2")] == [0, 1, 1, 0, 0]
    assert [code(".reqntid 64", "128"), code(".maxntid 64", "128"), code(".maxntid 128", "64")] == [0, 0, 0]
    assert {code("", each) for each in ("", "0", "-1", "2048", "64,64", "1,1,1,1", "many")} == {2}
    assert_no_hazards(text, strict=True, block=(64, 2))
    with pytest.raises(AssertionError, match="divergent-barrier"):
        assert_no_hazards(text, block=128)
