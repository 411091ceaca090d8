"""Small examples for the lesson on the Hopper kernel, worked out by the executor or by the kernel's own code."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import tvm

from tltoolkit.errors import ToolkitError
from tltoolkit.gemm import Gemm
from tltoolkit.inspection.simulating import simulate
from tltoolkit.isa.arrays import Array
from tltoolkit.kernels.hopper.tile_order import tile_origin
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.sim.launch import TensorMap
from tltoolkit.toolchain.nvrtc import compile_cuda

ONE_COPY = r"""struct alignas(64) TensorMap { char opaque[128]; };  // CUtensorMap

extern "C" __global__ void copy_box(const __grid_constant__ TensorMap map,
                                    int row, int col, int bytes, int* out) {
  alignas(1024) __shared__ int tile[256];
  __shared__ long long barrier;
  unsigned to = __cvta_generic_to_shared(tile);
  unsigned full = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full));
  asm volatile("fence.mbarrier_init.release.cluster;");

  // Tell the barrier how many bytes will come, then start the copy.
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(full), "r"(bytes));
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global"
               ".mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :: "r"(to), "l"(&map), "r"(col), "r"(row), "r"(full));

  // Wait until they have all arrived.
  asm volatile("{ .reg .pred done; again:"
               "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;"
               "  @!done bra again; }" :: "r"(full) : "memory");
  for (int i = 0; i < bytes / 4; i++) out[i] = tile[i];
}
"""

_PHASE_PROBE = r"""
template <int parity> __device__ int passes() {
  int result;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [full], %1; selp.b32 %0, 1, 0, p; }"
               : "=r"(result) : "n"(parity));
  return result;
}
#define STEP(text) asm volatile(text ";"); *out++ = passes<0>(); *out++ = passes<1>();
extern "C" __global__ void probe(int* out) {
  asm volatile(".shared .align 8 .b64 full;");
  STEPS
}
"""


@cache
def _compiled(cuda: str) -> str:
    return compile_cuda(cuda, "sm_90a")


def _result(cuda: str, *arguments: object) -> Array:
    """The last argument, after one thread has run the kernel."""
    run = simulate(_compiled(cuda), arguments, grid=1, block=1)
    if run.findings:
        raise ToolkitError(f"the lesson's example is wrong: {run.findings[0]}")
    return run.buffers[len(arguments) - 1]


def copy_box(tensor_map: TensorMap, row: int, col: int) -> Array:
    """What `ONE_COPY` finds in shared memory, for a matrix of int32."""
    tile = np.full(tensor_map.box, -1, np.int32)
    return _result(ONE_COPY, tensor_map, row, col, tile.nbytes, tile)


def waits_that_pass(steps: Sequence[str]) -> Array:
    """After each PTX statement on the mbarrier `full`: whether a wait with parity 0 would pass, and with parity 1."""
    cuda = _PHASE_PROBE.replace("STEPS", " ".join(f'STEP("{each}")' for each in steps))
    return _result(cuda, np.zeros((len(steps), 2), np.int32))


def wave_of_each_tile(gemm: Gemm, tiles: HopperTiles) -> Array:
    """By row and column of tiles in C. Waves count from 1."""
    waves, analyzer = np.zeros(tiles.grid(gemm), np.int32), tvm.sym.Analyzer()
    for tile in range(tiles.count(gemm)):
        row, col = (int(analyzer.simplify(each)) for each in tile_origin(gemm, tiles, tile, 0)[:2])
        waves[row // tiles.m, col // tiles.n] = 1 + tile // tiles.clusters(gemm)
    return waves


def grid_text(numbers: Array) -> str:
    width = len(str(numbers.max()))
    return "\n".join(" ".join(f"{each:>{width}}" for each in row) for row in numbers)
