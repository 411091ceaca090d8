"""A finding stands at the user's own lines, once for each pair of them."""

import pytest
from support import run_command, run_json

from tltoolkit.findings.sources import telling_lines
from tltoolkit.ptx.model import SourceLocation

TOOLKIT = "/usr/local/cuda-13.0/bin/../targets/x86_64-linux/include/cooperative_groups/details/sync.h"
CUTE, MAINLOOP, ENTRY = (
    f"/src/cutlass/include/{each}"
    for each in ("cute/arch/mma_sm90_gmma.hpp", "cutlass/gemm/collective/mma.hpp", "cutlass/device_kernel.h")
)
PACKAGES = "/env/lib/python3.11/site-packages"
SWAPS = """template <int N> __global__ void swap(float* o) {
  __shared__ volatile float s[N][32];
  _Pragma("unroll") for (int i = 0; i < N; ++i) {
    s[i][threadIdx.x] = o[i];
    o[threadIdx.x] += s[i][threadIdx.x ^ 1];
    __syncwarp();
  }
}
template __global__ void swap<2>(float*);
template __global__ void swap<3>(float*);
"""


@pytest.mark.parametrize(
    ("innermost_first", "expected"),
    [
        ([TOOLKIT, "/p/include/util.cuh", "/p/k.cu"], ["/p/include/util.cuh", "/p/k.cu"]),
        ([CUTE, "/src/cutlass/examples/k.cu", ENTRY], ["/src/cutlass/examples/k.cu"]),
        ([CUTE, MAINLOOP, ENTRY], [MAINLOOP]),
        ([r"C:\\CUDA\\v12.9\\include\\mma.hpp", r"C:\\p\\k.cu"], [r"C:\\p\\k.cu"]),
        ([f"{PACKAGES}/triton/language/standard.py", f"{PACKAGES}/fla/ops.py"], [f"{PACKAGES}/fla/ops.py"]),
        (["copy_sm90.h", "kernels.py"], ["kernels.py"]),
        (["/external/p/u.cuh", "/external/p/k.cu"], ["/external/p/u.cuh", "/external/p/k.cu"]),
        (["/p/external/u.cuh", "/p/k.cu"], ["/p/k.cu"]),
        ([TOOLKIT, CUTE], [CUTE]),
    ],
)
def test_the_line_that_tells_most(innermost_first, expected):
    place = None
    for file in reversed(range(len(innermost_first))):
        place = SourceLocation(file, 7, place)
    assert telling_lines([place], dict(enumerate(innermost_first))) == [f"{each}:7" for each in expected]


@pytest.mark.parametrize("inlining", ["__forceinline__", "__noinline__"])
def test_a_finding_looks_through_a_library_to_the_user_s_header(tmp_path, inlining):
    (tmp_path / "cute").mkdir()
    (tmp_path / "cute" / "sync.hpp").write_text(f"__device__ {inlining} void meet() {{ __syncthreads(); }}")
    (tmp_path / "own.cuh").write_text('#include "cute/sync.hpp"\n__device__ inline void step() { meet(); }')
    kernel = "__global__ void k(int* o) { if (threadIdx.x & 1) step(); o[0] = 1; __syncthreads(); }"
    (tmp_path / "k.cu").write_text(f'#include "own.cuh"\n\n{kernel}')
    (finding,) = run_json("check", tmp_path / "k.cu")[1]["findings"]
    first = finding["instructions"][0]
    assert (first["source"], first["callers"]) == (f"{tmp_path}/own.cuh:2", [f"{tmp_path}/k.cu:3"])


def test_unrolled_copies_and_template_instances_are_one_finding(tmp_path):
    (file := tmp_path / "k.cu").write_text(SWAPS)
    (finding,) = run_json("check", file)[1]["findings"]
    assert (finding["name"], finding["kernel"], finding["count"]) == ("swap<2>", "_Z4swapILi2EEvPf", 5)
    assert "in swap<2> (5 times, in 2 kernels): " in run_command("check", file)[1]

    accept = '[[tool.tltoolkit.accept]]\nrule = "warp-sync"\nkernel = "swap<2>"\nreason = "r"'
    (tmp_path / "pyproject.toml").write_text(accept)
    code, result = run_json("check", file)
    counts = [[each["count"] for each in result[key]] for key in ("findings", "accepted")]
    assert (code, counts) == (1, [[3], [2]])
