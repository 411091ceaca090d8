import json
import re

import pytest
from support import ROOT

from tltoolkit.cli import main
from tltoolkit.tracing import runner
from tltoolkit.tracing.tracer import Tracer

FILE = ROOT / "tests" / "data" / "traced.py"


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `trace` in a folder of its own. A worker takes seconds to start, so only a crash gets one."""
    monkeypatch.chdir(tmp_path)

    def run(subject, *options, isolated=False):
        if not isolated:
            monkeypatch.setattr(runner, "take_trace", lambda request: Tracer(request).run(request.split()[0]))
        with pytest.raises(SystemExit) as stop:
            main(["trace", str(subject), *options])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def trace(cli):
    def run(name, arch="80", *options, code=0, isolated=False):
        found, out, err = cli(f"{FILE}:{name}", "--arch", arch, "--json", *options, isolated=isolated)
        assert found == code, err or json.loads(out)["failure"]
        return json.loads(out)

    return run


def names(result):
    return [each["name"] for each in result["passes"]]


def test_a_schedule_is_followed_down_to_sass(trace, tmp_path):
    result = trace("tensorized")
    assert (result["tensor_cores"], result["appear_in"], result["reasons"]) == (True, "input", [])
    passes = {each["name"]: each for each in result["passes"]}
    assert re.search(r"^\+.*T.launch_thread", passes["s_tir.LowerOpaqueBlock"]["diff"], re.MULTILINE)
    assert (passes["tltoolkit.InjectFenceProxy"]["changed"], passes["tltoolkit.InjectFenceProxy"]["diff"]) == (
        False,
        "",
    )
    assert all(0 < each["seconds"] < 10 for each in result["passes"])

    page = (tmp_path / result["report"]).read_text()
    marked = [re.sub("<.*?>", "", line) for line in re.findall('class="marked"[^>]*>(.*)', page)]
    for level, spelling in (("tir", "T.ptx.mma("), ("cuda", "_ptx_mma_sync"), ("ptx", "mma.sync"), ("sass", "HMMA")):
        assert spelling in result[level]
        assert any(spelling in line for line in marked)
    assert len(page) < 200_000
    assert not re.search(r"<script |\bsrc=|href=\"(?!#|data:)", page)


def test_the_terminal_shows_each_step_and_the_remedy(cli):
    code, out, _ = cli(f"{FILE}:bound", "--arch", "8.9")
    assert code == 0
    assert re.search(r"^changed +[\d.]+ ms +s_tir.LowerInitBlock +\+\d+ -\d+\n +- .*\n +\+ ", out, re.MULTILINE)
    assert re.findall(r"^(TIR|CUDA|PTX|SASS) ", out, re.MULTILINE) == ["TIR", "CUDA", "PTX", "SASS"]
    assert 'tltoolkit.tensorize(func, "sm_89") schedules it onto mma.sync' in out
    assert ".entry main_kernel" in cli(f"{FILE}:bound", "--arch", "89", "--full")[1]


@pytest.mark.parametrize(
    ("name", "arch", "code", "kinds", "words"),
    [
        ("plain", "80", 0, ["never-tensorized"], "16x16x16, float16 into float32"),
        ("from_relax", "80", 0, ["never-tensorized"], "matmul +="),
        ("ragged", "80", 0, ["never-tensorized", "shape"], "M = 17"),
        ("convolution", "80", 0, ["never-tensorized", "layout"], "gathered, which tltoolkit.tensorize does"),
        ("fp8", "89", 0, ["never-tensorized", "layout"], "B has N contiguous"),
        ("int32", "80", 0, ["type"], "multiplies int32"),
        ("bf16_sums", "80", 0, ["never-tensorized"], "bfloat16 into bfloat16"),
        ("bf16", "75", 0, ["architecture"], "on sm_80 or later"),
        ("tensorized", "75", 1, ["architecture"], "m16n8k16.row.col.f32.f16.f16.f32 needs sm_80"),
        ("addition", "80", 0, ["no-matmul"], "No statement"),
        ("dlight_on_sm_90a", "90a", 0, ["dlight", "never-tensorized"], "Schedule under sm_90;"),
        ("wrong_shape", "80", 1, ["shape"], "17x16x16, and the intrinsic needs 16x16x16"),
        ("wrong_layout", "80", 1, ["layout"], "B has N contiguous, and the intrinsic needs K"),
        ("volta", "80", 0, ["removed"], "ptxas emulates"),
    ],
)
def test_it_says_why_there_are_no_tensor_cores(trace, name, arch, code, kinds, words):
    result = trace(name, arch, code=code)
    assert result["tensor_cores"] is False
    assert [each["kind"] for each in result["reasons"]] == kinds
    assert any(words in each["message"] for each in result["reasons"])


def test_one_tensorized_function_does_not_hide_another(trace):
    result = trace("half_tensorized")
    assert result["tensor_cores"]
    assert [each["message"][:5] for each in result["reasons"]] == ["In b:"]
    taken, left = result["functions"]
    assert (taken["instruction"][:8], taken["reason"], result["as_compiled"]) == ("mma.sync", None, False)
    assert (left["name"], left["instruction"], left["would_use"][:8]) == ("b", None, "mma.sync")
    assert "TensorizeMatmuls would put it on mma.sync" in left["reason"]


def test_a_relax_module_is_traced_as_compile_builds_it(cli, tmp_path):
    code, out, _ = cli(f"{FILE}:exported", "--arch", "90a")
    assert code == 0
    for text in (out, re.sub("<.*?>", " ", (tmp_path / "trace.html").read_text())):
        assert "as tltoolkit.compile builds it" in text
        assert re.search(r"NT_matmul +mma\.sync", text)
        assert re.search("softmax +none: it has no sum", text)
        assert "appear in tltoolkit.TensorizeMatmuls" in text


def test_a_module_that_went_through_the_pass(trace):
    result = trace("through_the_pass", "90")
    assert names(result)[:2] == ["tltoolkit.TensorizeMatmuls", "tirx.BindTarget"]
    assert names(result).count("tirx.BindTarget") == 1
    added, product = result["functions"]
    assert (added["instruction"], added["would_use"], added["reason"][:13]) == (None, None, "it has no sum")
    assert product["instruction"] in result["ptx"]


def test_it_names_the_passes_where_they_appear_and_vanish(trace):
    result = trace("forgotten")
    assert (result["appear_in"], result["vanish_in"], result["tensor_cores"]) == ("Tensorize", "Forget", False)
    assert "launches no kernel" in result["skipped"]["cuda"]
    assert [each["instruction"] for each in result["functions"]] == [None]


def test_an_error_that_the_file_caught_leaves_no_mark(trace):
    assert names(trace("recovers"))[:2] == ["Tensorize", "tirx.BindTarget"]
    assert "KeyError" in trace("stumbles_later", code=2)["error"]


@pytest.mark.parametrize(
    ("name", "options", "step", "last"),
    [
        ("throws", [], "Throw", "Tensorize"),
        ("crashes", [], "Crash", "Tensorize"),
        ("bound", ["--pipeline", "throwing"], "Throw", "tirx.BF16StorageLegalize"),
        ("bound", ["--pipeline", "crashing"], "Crash", "tirx.BF16StorageLegalize"),
    ],
)
def test_the_trace_survives_a_pass_that_fails(trace, tmp_path, name, options, step, last):
    result = trace(name, "80", *options, code=1, isolated=step == "Crash")
    assert (result["failure"]["step"], names(result)[-1], result["cuda"]) == (step, last, None)
    page = (tmp_path / "trace.html").read_text()
    assert last in page
    assert ("crashed" if step == "Crash" else "&lt;b&gt;") in page


@pytest.mark.parametrize(
    ("subject", "options", "words"),
    [
        (f"{FILE}:absent", [], "nothing named absent"),
        (FILE, [], "name a function that returns one"),
        (f"{FILE}:plain", ["--pipeline", "absent"], "no pipeline named 'absent'"),
        (f"{FILE}:plain", ["--config", "absent=1"], "absent"),
        (f"{FILE}:plain", ["--config", "absent"], "KEY=VALUE"),
        ("absent.py", [], "cannot read absent.py"),
    ],
)
def test_bad_input(cli, tmp_path, subject, options, words):
    code, out, err = cli(subject, "--arch", "80", *options)
    assert (code, out, len(err.splitlines()), list(tmp_path.iterdir())) == (2, "", 1, [])
    assert words in err


def test_it_replaces_only_its_own_page(cli, tmp_path):
    assert [cli(f"{FILE}:plain", "--arch", "80")[0] for _ in range(2)] == [0, 0]
    (tmp_path / "trace.html").write_text("mine")
    assert [cli(f"{FILE}:plain", "--arch", "80", *out)[0] for out in ((), ("--out", "trace.html"))] == [2, 2]
    assert (tmp_path / "trace.html").read_text() == "mine"
