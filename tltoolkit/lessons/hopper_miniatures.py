"""Small examples for the lesson on the Hopper kernel, worked out by the executor or by the kernel's own code."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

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
#define EVENT(text) if (events-- > 0) asm volatile(text ";");
extern "C" __global__ void probe(int events, int parity) {
  asm volatile(".shared .align 8 .b64 full;");
  EVENTS
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [full], %0; @!done bra again; }"
               :: "r"(parity));
}
"""
_WAITS_FOR = re.compile(
    r"for phase (?P<phase>\d+) .*, which (lacks (?P<arrivals>\d+) of its \d+|has all its) arrivals"
    r"( and has (?P<bytes>\d+) bytes too few)?$"
)
"""How the executor describes an mbarrier on which a thread hangs."""


class MbarrierState(NamedTuple):
    phase: int
    missing_arrivals: int
    missing_bytes: int
    passing_parity: int


@cache
def _compiled(cuda: str) -> str:
    return compile_cuda(cuda, "sm_90a")


def copy_box(tensor_map: TensorMap, row: int, col: int) -> Array:
    """What `ONE_COPY` finds in shared memory, for a matrix of int32."""
    tile = np.full(tensor_map.box, -1, np.int32)
    arguments = tensor_map, row, col, tile.nbytes, tile
    run = simulate(_compiled(ONE_COPY), arguments, grid=1, block=1)
    if run.findings:
        raise ToolkitError(f"the lesson's example is wrong: {run.findings[0]}")
    return run.buffers[len(arguments) - 1]


def mbarrier_states(events: Sequence[str]) -> list[MbarrierState]:
    """The state of the mbarrier `full` after each of these PTX statements.

    PTX cannot read an mbarrier's counts. So a thread waits with each parity: one wait passes, and for the other the
    executor reports a hang, and what is missing.
    """
    ptx = _compiled(_PHASE_PROBE.replace("EVENTS", " ".join(f'EVENT("{each}")' for each in events)))

    def after(count: int) -> MbarrierState:
        findings = [simulate(ptx, (count, parity), grid=1, block=1).findings for parity in (0, 1)]
        messages = [each.message for found in findings for each in found]
        if len(messages) != 1 or not (hang := _WAITS_FOR.search(messages[0])):
            raise ToolkitError(f"the state of the lesson's mbarrier after event {count} is not understood: {messages}")
        phase, arrivals, missing_bytes = (int(each or 0) for each in hang.group("phase", "arrivals", "bytes"))
        return MbarrierState(phase, arrivals, missing_bytes, passing_parity=1 if findings[0] else 0)

    return [after(count + 1) for count in range(len(events))]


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
