import pytest
from support import ROOT

from tltoolkit.errors import CompileError
from tltoolkit.toolchain.nvrtc import compile_cuda

PIPELINED = ROOT / "tests/data/release-0.1.0/sm_90-wgmma-f16-f32-f32-row.col-64x64x16384/kernel.cu"


@pytest.mark.parametrize("option", ["-G", "-Ofc=max"])
def test_an_unoptimised_build_does_not_change_later_ones(option):
    before = compile_cuda(PIPELINED.read_text(), "sm_90a")
    assert ".entry" in compile_cuda("__global__ void f(float* p) { p[0] /= p[1]; }", "sm_90a", [option])
    assert compile_cuda(PIPELINED.read_text(), "sm_90a") == before


def test_its_refusal_is_still_a_compile_error():
    with pytest.raises(CompileError, match="NVRTC refused"):
        compile_cuda("not C++", "sm_90a", ["-G"])
