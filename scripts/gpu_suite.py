"""Build the kernels that `gpu_records/bench.json` times, and check its baseline against PyTorch.

python scripts/gpu_suite.py build DIR           on any machine; needs TVM. Then `tltoolkit bench DIR` times them
python scripts/gpu_suite.py run DIR RECORD      on the GPU host; needs CuPy and PyTorch
"""

from functools import partial
from math import prod
from pathlib import Path
from statistics import median

import gpu_common

from tltoolkit.mre.cases import Case, expand
from tltoolkit.mre.runner import run_cases
from tltoolkit.site.speed import SUITE_SHAPES, SUITE_TYPES

OTHER_SHAPES = (
    *("512", "1000", "1536", "2304", "2560", "3000", "5000", "333x5000x2056", "8192x8192x256"),
    *("1x8192x8192", "16x4096x4096", "4096x64x4096", "128x1024x16384", "1024x1024x16384", "256x256x65536"),
    *("501", "1001", "2047", "17x4096x4097"),
)


def suite() -> list[Case]:
    return [case for dtype in SUITE_TYPES for case in expand(["90"], SUITE_SHAPES, [dtype], None, dtype, path="wgmma")]


def build(folder: Path) -> bool:
    cases = suite() + expand(["90"], OTHER_SHAPES, out_dtype="f16", path="wgmma")
    cases += expand(["90"], ["4096"], out_dtype="f16") + expand(["90"], ["4096"], path="wgmma")
    cases += expand(["90"], ["4096"], ["e4m3"], out_dtype="f16", path="wgmma")
    cases += expand(["90"], ["4096"], ["s8"], path="wgmma")
    return all(result.status == "pass" for result in run_cases(list(dict.fromkeys(cases)), folder))


def run(_folder: Path, record_file: Path) -> bool:
    """A slow baseline would flatter every ratio, so time it beside `torch.matmul`, in the same way."""
    import cupy
    import torch

    from tltoolkit.gpu import benchmark, device

    def matmul(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
        with torch.cuda.stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr)):
            torch.matmul(a, b.T, out=c)

    entries = []
    for gemm in (case.gemm for case in suite()):
        dtype = getattr(torch, gemm.dtype.storage)
        shapes = gemm.a_shape, gemm.b_shape, gemm.c_shape
        count = benchmark.buffer_sets(sum(map(prod, shapes)) * dtype.itemsize)
        sets = [[torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes] for _ in range(count)]
        baseline = benchmark.fastest_cublas(gemm, [[tensor.data_ptr() for tensor in each] for each in sets])
        ours, theirs = benchmark.time_interleaved([baseline, [partial(matmul, *each) for each in sets]])
        ratio = median(other / mine for mine, other in zip(ours, theirs, strict=True))
        entries.append({"shape": str(gemm.shape), "dtype": str(gemm.dtype), "ratio": round(ratio, 4)})
    print(*entries, sep="\n")
    gpu_common.write_lines(record_file, device.describe_card(), entries, f"PyTorch {torch.__version__}")
    return True


if __name__ == "__main__":
    gpu_common.main(__doc__, build, run)
