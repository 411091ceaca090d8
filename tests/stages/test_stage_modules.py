import pkgutil
import runpy

import pytest

from tltoolkit import stages

SHOWN = {
    "selection": "not wgmma: hardware limit: wgmma needs sm_90a",
    "tensorize_wmma": "wmma.mma.sync.aligned.row.col.m16n16k16",
    "tensorize_mma": "mma.sync.aligned.m16n8k16",
    "tensorize_wgmma": "wgmma.mma_async.sync.aligned.m64n16k16",
    "tensorize_matmuls": "otherwise: pipelined, wgmma.mma_async",
    "lower_async_copy": "cp.async.cg.shared.global",
    "zero_fill_as_words": "st.global.v4",
    "inject_warp_sync": "bar.warp.sync",
    "alloc_var": 'total[0] = T.Cast("float32", Bias[',
    "decouple_type_cast": "st.global.v4",
    "inject_fence_proxy": "+    T.ptx.fence(",
    "widen_lane_variables": "+    value = T.alloc_local((4,)",
    "serialize_unsafe_loops": "+    for j in range(4):",
    "wrap_narrow_integers": '"static_cast<signed char>", Source[0] - Source[1]',
    "merge_aliased_arguments": "example_kernel(int* __restrict__ Bits_ptr) {",
    "retype_access_pointers": "element type must match",
    "keep_loads_ahead": "ld.global.nc",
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
