import ast
import pkgutil
import re
import runpy
from pathlib import Path

import jupytext
import pytest

from tltoolkit import stages

SHOWN = {
    "selection": "not wgmma: hardware limit: wgmma needs sm_90a",
    "tensorize_wmma": "wmma.mma.sync.aligned.row.col.m16n16k16",
    "tensorize_mma": "mma.sync.aligned.m16n8k16",
    "tensorize_wgmma": "fence.proxy.async.shared::cta;\nbar.sync 0;\nwgmma.mma_async.sync.aligned.m64n16k16",
    "tensorize_matmuls": "pipelined, block tile 128x256, wgmma m64n256k16",
    "lower_async_copy": "cp.async.cg.shared.global",
    "zero_fill_as_words": "st.global.v4",
    "inject_warp_sync": "bar.warp.sync",
    "alloc_var": 'total[0] = T.Cast("float32", Bias[',
    "decouple_type_cast": "st.global.v4",
    "inject_fence_proxy": "+    T.ptx.fence(",
    "widen_lane_variables": "from TVM alone ---\n[40 40 40 40]",
    "serialize_unsafe_loops": "with our passes ---\n[1 1 1 1 2 3 4 5]",
    "wrap_narrow_integers": "with our passes ---\n-56",
    "merge_aliased_arguments": "example_kernel(int* __restrict__ Bits_ptr) {",
    "retype_access_pointers": "+        a_view = ",
    "keep_loads_ahead": "with our passes ---\nhalf* A_ptr",
}


def test_the_package_holds_only_stages_and_their_pipeline():
    assert {each.name for each in pkgutil.iter_modules(stages.__path__)} == {*SHOWN, "pipeline"}


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("name", SHOWN)
def test_a_stage_is_silent_when_imported_and_shows_itself_when_run(name, capsys):
    runpy.run_module(f"tltoolkit.stages.{name}")
    assert capsys.readouterr().out == ""
    runpy.run_module(f"tltoolkit.stages.{name}", run_name="__main__")
    assert SHOWN[name] in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_fence_and_the_barrier_are_each_shown_not_to_be_enough(capsys):
    runpy.run_module("tltoolkit.stages.inject_fence_proxy", run_name="__main__")
    verdicts = dict(re.findall(r"--- (.+) ---\n([\w -]+)", capsys.readouterr().out))
    assert verdicts["only the barrier"] == "proxy-fence"
    assert verdicts["only the fence"] == "shared-race"
    assert verdicts["the fence, then the barrier"] == "no finding"


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_kernels_of_a_layer_are_shown_to_differ(capsys):
    runpy.run_module("tltoolkit.stages.tensorize_matmuls", run_name="__main__")
    kernels = re.findall("block tile .*", capsys.readouterr().out)
    assert len(set(kernels)) == len(kernels) > 2


def cells_of(name):
    """Without the docstring."""
    return jupytext.reads((Path(stages.__path__[0]) / f"{name}.py").read_text(), fmt="py:percent").cells[1:]


def landmarks(cell):
    if cell.cell_type == "markdown":
        return re.findall(r"^(?:# (?=\w)|## The proof$|```claim$|## The code$|## Limits$)", cell.source, re.MULTILINE)
    if "fold" not in cell.metadata.get("tags", ()) and not cell.source.startswith("if __name__"):
        return ["code"]
    (guard,) = ast.parse(cell.source).body
    assert ast.unparse(guard.test) == "__name__ == '__main__'"
    return ["example"]


@pytest.mark.parametrize("name", SHOWN)
def test_a_stage_gives_the_problem_an_example_and_the_proof_before_its_code(name):
    found = [each for cell in cells_of(name) for each in landmarks(cell)]
    in_order = ["# ", "example", "## The proof", "```claim", "## The code", "code", "## Limits"]
    assert list(dict.fromkeys(found)) == in_order
    assert found[-1] == "## Limits"


@pytest.mark.parametrize("name", SHOWN)
def test_each_claim_is_introduced_by_what_it_shows(name):
    prose = "\n".join(cell.source for cell in cells_of(name) if cell.cell_type == "markdown")
    lines_before = re.findall(r"^(.*)\n+```claim$", prose, re.MULTILINE)
    assert lines_before
    assert [line for line in lines_before if not line.endswith((":", "."))] == []
