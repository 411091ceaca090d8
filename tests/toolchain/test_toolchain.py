import pytest

from tltoolkit import CompileError, Kernel, UndecidedError
from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import assemble

SOURCE = """
extern "C" __global__ void k(float* p, int i) {
  __shared__ float s[100];
  float a[512];
  for (int j = 0; j < 512; ++j) a[j] = p[j];
  a[i] = 0;
  s[threadIdx.x] = a[threadIdx.y];
  __syncthreads();
  p[0] = s[i];
}"""


def test_resources_are_read_from_ptxas():
    used = assemble(compile_cuda(SOURCE, "sm_80"), "sm_80").resources["k"]
    assert (used.static_shared_bytes, used.stack_bytes) == (400, 2048)
    assert 0 < used.registers <= 255


def test_a_refusal_carries_the_compilers_words():
    with pytest.raises(CompileError, match=r"kernel\.cu\(1\).*nonsense"):
        compile_cuda("nonsense x;", "sm_80")


def test_volta_sass_needs_an_older_disassembler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    kernel = Kernel.compile(SOURCE, "sm_70")
    with pytest.raises(UndecidedError, match="older nvdisasm"):
        _ = kernel.sass

    older = tmp_path / "nvdisasm"
    older.write_text("#!/bin/sh\necho listing\n")
    older.chmod(0o755)
    assert kernel.sass == "listing\n"
