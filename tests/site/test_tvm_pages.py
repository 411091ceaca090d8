"""What the pages on TVM's insides rest on."""

import os
import re
import traceback
from pathlib import Path

import pytest
import tvm
from support import ROOT, python
from tvm.backend.cuda.ptx import engine

from tltoolkit import ptx
from tltoolkit.compiler.generate import generate
from tltoolkit.errors import ToolkitError
from tltoolkit.site import nvvm_names, pass_tables
from tltoolkit.site.citations import find_citations, installed_lines
from tltoolkit.site.intrinsic_routes import our_route
from tltoolkit.site.mapping_tables import OUR_BUILDS

RUNS = [("a.Idle", False), ("a.Simplify", True), ("a.Flatten", True), ("b.Simplify", True)]


def notes_from(text, folder):
    (folder / "passes.toml").write_text(text)
    return pass_tables.read_notes(folder / "passes.toml", {pass_tables.WALKED: RUNS})


def test_a_pass_that_changes_the_ir_needs_a_note(tmp_path):
    with pytest.raises(ToolkitError, match="add a note on Flatten,"):
        notes_from('Simplify = "x"', tmp_path)


def test_a_note_needs_a_pass_that_runs(tmp_path):
    with pytest.raises(ToolkitError, match="to include Gone,"):
        notes_from('Simplify = "x"\nFlatten = "y"\nGone = "z"', tmp_path)


def test_only_passes_that_change_the_ir_get_a_row_and_only_one(tmp_path):
    table = pass_tables.changes(RUNS, notes_from('Simplify = "x"\nFlatten = "y"\nIdle = "z"', tmp_path))
    assert re.findall(r"^\| (\d)\S+`(\S+)`", table, re.MULTILINE) == [("2", "a.Simplify"), ("3", "a.Flatten")]
    assert "and at 4" in table


def test_the_instrument_prints_what_the_page_says_and_tvm_log_debug_adds_nothing():
    environment = os.environ | {"TVM_LOG_DEBUG": "DEFAULT=2,ir/transform.cc=2", "TVM_COMPILE_FORCE_FALLBACK": "1"}
    done = python(ROOT / "docs" / "examples" / "print_passes.py", env=environment)
    assert re.search(r'^\+ .*\(\(1, 8\), scope="local"', done.stdout, re.MULTILINE)
    assert "strides=(24, 1)" in done.stdout
    assert all(line[0] in "+-" for line in done.stdout.splitlines())
    assert done.stderr == ""


def test_the_call_stack_cites_each_python_frame_that_prints_the_multiply(monkeypatch):
    stacks, render = [], engine.render_variant

    def watched(entry, *arguments, **options):
        if entry.family == "mma":
            stacks.append(traceback.extract_stack())
        return render(entry, *arguments, **options)

    # `engine` is a proxy of the module, on which undoing a `setattr` would delete the name.
    monkeypatch.setitem(engine.register_table.__globals__, "render_variant", watched)
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")
    tvm.compile(generate(pass_tables.WALKED.plan()), tvm.target.Target({"kind": "cuda", "arch": "sm_89"}))
    package = Path(tvm.__file__).parent
    frames = {
        (f"python/tvm/{Path(each.filename).relative_to(package)}", each.lineno)
        for each in stacks[0]
        if Path(each.filename).is_relative_to(package)
    }
    page = ROOT / "docs" / "pipeline.md"
    assert frames
    assert frames <= {(each.file, each.line) for each in find_citations(page.read_text(), page)}


def test_a_wmma_multiply_is_followed_to_its_sass():
    route = our_route(OUR_BUILDS[0].plan())
    assert route.cpp == "nvcuda::wmma::mma_sync"
    assert route.nvvm == "llvm.nvvm.wmma.m16n16k16.mma.row.col.f32.f32"
    assert route.ptx == {"wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32": 1}
    assert route.sass == {"HMMA.16816.F32": 2}


@pytest.mark.parametrize(
    ("wrong", "found"), [("llvm.nvvm.wmma.m16n16k16.load.a.col.stride.s8", "aligned.col"), ("unknown", "no wmma")]
)
def test_a_wrong_nvvm_name_is_caught(wrong, found, monkeypatch):
    text = "wmma.load.a.sync.aligned.row.m16n16k16.shared.s8 {%r1, %r2}, [%r3], %r4;"
    (load,) = ptx.parse(f".version 8.0\n.target sm_89\n.entry f() {{\n{text}\n}}").instructions()
    assert nvvm_names.nvvm_name(load, "sm_89") == "llvm.nvvm.wmma.m16n16k16.load.a.row.stride.s8"
    _, *types = nvvm_names._candidate(load)
    monkeypatch.setattr(nvvm_names, "_candidate", lambda _: (wrong, *types))
    with pytest.raises(ToolkitError, match=f"found .*{found}"):
        nvvm_names.nvvm_name(load, "sm_89")


def test_every_registration_in_tvms_source_is_listed():
    script = (
        "from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript; speed_up_tvmscript();"
        "from tltoolkit.site.survey import stock_intrinsics; print(*(each.name for each in stock_intrinsics()))"
    )
    names = python("-c", script).stdout.split()
    assert "mma_sync_m16n8k8_f16f16f32" in names
    assert len(set(names)) == "".join(installed_lines("python/tvm/s_tir/tensor_intrin/cuda.py")).count(
        "Intrin.register("
    )
