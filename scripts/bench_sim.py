"""Time the CPU executor on one core, with all detection on, from the PTX text to the results.

python scripts/bench_sim.py                    the cases, how the time grows with the work, and the detectors' memory
python scripts/bench_sim.py --beside 7aa9ad8   also that commit, whose executor is plain Python; it takes some minutes
"""

import argparse
import pickle
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tltoolkit.compiler.generate import generate_kernel
from tltoolkit.gemm import reference
from tltoolkit.isa.arrays import Array
from tltoolkit.mre.cases import expand
from tltoolkit.toolchain.nvrtc import compile_cuda

ROOT = Path(__file__).parents[1]
REPEATS = 5

ELEMENTWISE = """extern "C" __global__ void k(const float* x, const float* y, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2 * x[i] + y[i];
}"""
ROW_SUMS = """extern "C" __global__ void k(const float* x, float* out, int columns) {
  __shared__ float partial[256];
  float sum = 0;
  for (int i = threadIdx.x; i < columns; i += 256) sum += x[blockIdx.x * columns + i];
  partial[threadIdx.x] = sum;
  __syncthreads();
  for (int step = 128; step >= 32; step /= 2) {
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
    __syncthreads();
  }
  if (threadIdx.x < 32) {
    sum = partial[threadIdx.x];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
  }
}"""
TILED = """extern "C" __global__ void k(const float* a, const float* b, float* c, int n) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
  float sum = 0;
  for (int start = 0; start < n; start += TILE) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}"""

# Runs in a process of its own, with nothing but the public names of whichever commit is being timed.
WORKER = """
import os, pickle, statistics, sys, time, numpy as np, tltoolkit
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
ptx, arguments, launch, position, expected, repeats = pickle.load(sys.stdin.buffer)
arguments = [tltoolkit.TensorMap(*each) if isinstance(each, tuple) else each for each in arguments]
tltoolkit.simulate(".version 8.0\\n.target sm_80\\n.entry k() { ret; }", [], grid=1, block=1)
seconds = []
for _ in range(repeats):
    start = time.perf_counter()
    run = tltoolkit.simulate(ptx, arguments, max_steps=10**9, **launch)
    seconds.append(time.perf_counter() - start)
    assert not run.findings and np.array_equal(run.buffers[position], expected)
print(statistics.median(seconds))
"""

# The arrays are in use before the launch and are not copied, so what the process grows by is the executor's own.
MEMORY_WORKER = """
import pickle, sys, numpy as np, tltoolkit
def kibibytes(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
ptx, size, threads = pickle.load(sys.stdin.buffer)
device, arrays = tltoolkit.Device(), [np.ones(size, np.uint8), np.ones(size, np.uint8)]
before = kibibytes("VmRSS")
assert not device.launch(ptx, arrays, grid=threads // 256, block=256).findings
print(1024 * (kibibytes("VmHWM") - before))
"""
MEMORY_BYTES = 1 << 25
RELEASING_ADD = """asm volatile("{ .reg .f32 r; atom.acq_rel.gpu.add.f32 r, [%0], 1.0; }" :: "l"(a + i % (1 << 23)));"""
FOOTPRINTS = {
    "copy of float4": ("float4", 16, "b[i] = a[i];", 2),
    "copy of floats": ("float", 4, "b[i] = a[i];", 2),
    "transpose of floats": ("float", 4, "b[i % 4096 * 2048 + i / 4096] = a[i];", 2),
    "16-bit elements, in place": ("short", 2, "a[i] += 1;", 1),
    "bytes, in place": ("char", 1, "a[i] += 1;", 1),
    "atomics that release, four to a word": ("float", 1, RELEASING_ADD, 1),
}
"""The element, the bytes of an array for each thread, the statement, and how many arrays it touches."""


class Case(NamedTuple):
    ptx: str
    arguments: list[Any]
    launch: dict[str, Any]
    position: int
    expected: Array


def whole_numbers(*shape: int) -> Array:
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def elementwise(blocks: int) -> Case:
    x, y = whole_numbers(2, 256 * blocks)
    return Case(compile_cuda(ELEMENTWISE, "sm_90"), [x, y, x * 0, len(x)], {"grid": blocks, "block": 256}, 2, 2 * x + y)


def row_sums(rows: int) -> Case:
    x = whole_numbers(rows, 2048)
    return Case(compile_cuda(ROW_SUMS, "sm_90"), [x, x[:, 0] * 0, 2048], {"grid": rows, "block": 256}, 1, x.sum(axis=1))


def tiled(size: int, tile: int) -> Case:
    (a, b), launch = whole_numbers(2, size, size), {"grid": (size // tile,) * 2, "block": (tile, tile)}
    return Case(compile_cuda(TILED.replace("TILE", str(tile)), "sm_90"), [a, b, a * 0, size], launch, 2, a @ b)


def ours(path: str, shape: str) -> Case:
    (case,) = expand(["90"], [shape], path=path)
    cuda, plan = generate_kernel(case.plan())
    (launch,), (a, b) = plan.launches, reference.small_integers(case.gemm, np.random.default_rng(0))
    expected = reference.product(case.gemm, a, b).astype(plan.buffers[2].dtype)
    arrays = dict(zip((each.name for each in plan.buffers), (a, b, expected * 0), strict=True))
    names, arguments = [], list[Any]()
    for argument in launch.arguments:
        spec = None if argument.tensor_map is None else launch.tensor_maps[argument.tensor_map]
        names.append(spec.buffer if spec else str(argument.buffer))
        arguments.append((arrays[spec.buffer], spec.box[::-1], spec.swizzle_bytes) if spec else arrays[names[-1]])
    sizes = {"grid": launch.grid, "block": launch.block, "cluster": launch.cluster, "shared_bytes": launch.shared_bytes}
    return Case(compile_cuda(cuda, case.plan().target), arguments, sizes, names.index(plan.buffers[2].name), expected)


CASES: dict[str, Callable[[], Case]] = {
    "elementwise, 8,192 blocks": lambda: elementwise(8192),
    "row sums, 2,048 rows of 2,048": lambda: row_sums(2048),
    "tiled f32 GEMM, 256 cubed, tiles of 16": lambda: tiled(256, 16),
    "tiled f32 GEMM, 512 cubed, tiles of 32": lambda: tiled(512, 32),
    "mma.sync GEMM, 1024 cubed": lambda: ours("mma", "1024"),
    "wgmma GEMM, 1024 cubed": lambda: ours("wgmma", "1024"),
}


def tenfold() -> Iterator[tuple[str, Case, Case]]:
    yield "elementwise, in blocks", elementwise(8192), elementwise(81920)
    yield "row sums, in rows", row_sums(2048), row_sums(20480)
    yield "mma.sync GEMM, in K", ours("mma", "1024x1024x512"), ours("mma", "1024x1024x5120")
    yield "wgmma GEMM, in K", ours("wgmma", "1024x2048x512"), ours("wgmma", "1024x2048x5120")


def seconds(case: Case, tree: Path, repeats: int) -> float:
    """Without `site`, no editable install can stand in for the tree."""
    environment = {"PYTHONPATH": f"{tree}:{sysconfig.get_path('platlib')}", "OPENBLAS_NUM_THREADS": "1"}
    command, given = [sys.executable, "-S", "-c", WORKER], pickle.dumps((*case, repeats))
    return float(subprocess.check_output(command, input=given, env=environment, cwd=tree))


def bytes_for_each_byte(element: str, bytes_a_thread: int, statement: str, arrays: int) -> float:
    cuda = f"""extern "C" __global__ void k({element}* a, {element}* b) {{
      int i = blockIdx.x * 256 + threadIdx.x; {statement} }}"""
    given = pickle.dumps((compile_cuda(cuda, "sm_90"), MEMORY_BYTES, MEMORY_BYTES // bytes_a_thread))
    return float(subprocess.check_output([sys.executable, "-c", MEMORY_WORKER], input=given)) / MEMORY_BYTES / arrays


def main(commit: str | None) -> None:
    with tempfile.TemporaryDirectory() as other:
        if commit:
            archive = subprocess.check_output(["git", "archive", commit, "tltoolkit"], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        ratios = []
        for name, make in CASES.items():
            line = f"{name:42}{(own := seconds(case := make(), ROOT, REPEATS)):8.3f} s"
            if commit:
                ratios.append((theirs := seconds(case, Path(other), 1)) / own)
                line += f"{theirs:8.1f} s at {commit}{ratios[-1]:6.0f}x"
            print(line, flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.0f}x, least {min(ratios):.0f}x")
    for name, *cases in tenfold():
        # In turn, as the machine varies. Each is a median of three, since a first run also pays for fresh pages.
        rounds = [[seconds(each, ROOT, 3) for each in cases] for _ in range(3)]
        small, large = map(min, zip(*rounds, strict=True))
        print(f"ten times the work: {name:22}{large / small:8.1f}x the time", flush=True)
    for name, footprint in FOOTPRINTS.items():
        print(f"{name:42}{bytes_for_each_byte(*footprint):8.1f} bytes for each byte touched", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beside", metavar="COMMIT")
    main(parser.parse_args().beside)
