"""The schedule that all three paths share, up to the point where each tensorizes.

    for each block tile of C, one per thread block:
        for each team tile, one per warp or warpgroup:
            fill    the accumulator, in registers
            for each step of K:
                copy    tiles of A and B to shared memory, zero beyond the edges
                update  the accumulator
            store   the accumulator to shared memory
        copy the block tile to C, cast and cut at the edges

It is made for plain matrices of whole tiles. `carrying.py` then gives the copies the user's expressions and their tests
of the edges. So padding exists in shared memory alone, and the instructions always see whole tiles.
"""

from dataclasses import dataclass
from typing import Any

import tvm
from tvm import s_tir, te, tirx
from tvm.script import tirx as T

from tltoolkit.gemm.access import Storage
from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.isa.dtypes import DType
from tltoolkit.isa.instructions import TensorInstruction
from tltoolkit.kernels.tiles import (
    STAGING_PAD,
    Tiles,
    ceil_div,
    copy_bytes,
    needs_transpose,
    vector_bytes,
)
from tltoolkit.tir.matmul import Sides, SizedGemm
from tltoolkit.tir.runs import EXPLICIT_UNROLL

SHARED = "shared.dyn"
CP_ASYNC_PRAGMA = "pragma_tltoolkit_cp_async"
"""Marks a pipelined copy that LowerAsyncCopy turns into cp.async. It is 1 if a warp writes whole lines."""
LOADS_AHEAD_PRAGMA = "pragma_tltoolkit_loads_ahead"
"""Marks a loop that loads its next step into registers, for KeepLoadsAhead."""
_WIDEST_BAND = 8
_COPIES_IN_FLIGHT = 4


@dataclass(frozen=True)
class Operand:
    """The shared-memory tile of A or B."""

    name: str
    copy: Any
    """The block that fills it."""
    k_major: bool
    swizzled_row: int = 0
    """The elements in a row of the tile, if it is swizzled."""

    def __str__(self) -> str:
        name = self.name if self.k_major else f"{self.name}_transposed"
        return f"{name}_swizzled{self.swizzled_row}" if self.swizzled_row else name

    def orient(self, rows: Any, k: Any) -> tuple[Any, Any]:
        """Order a row of A (or column of B) and a position in K the way the tile is indexed."""
        return (rows, k) if self.k_major else (k, rows)


@dataclass(frozen=True)
class TiledMatmul:
    """A schedule whose blocks `fill`, `update` and `store` still are scalar loops over one team tile."""

    sch: s_tir.Schedule
    a: Operand
    b: Operand
    fill: Any
    update: Any
    store: Any
    store_name: str
    first_axis: int
    """Of a tile, in its buffer: 1 if a batch comes before it."""

    def finish(self, dtype: DType) -> s_tir.Schedule:
        """Swizzle or pad the shared tiles against bank conflicts. Call it last: tensorizing a block drops its padding.

        With a pitch that is an odd number of 16-byte units, eight rows start in eight different groups of banks.
        """
        unit = VECTOR_BYTES // dtype.bytes
        for operand in (self.a, self.b):
            if operand.swizzled_row:
                self.sch.annotate(operand.copy, "permuted_layout", 1)
            else:
                self.sch.storage_align(operand.copy, 0, self.first_axis, factor=2 * unit, offset=unit)
        store = self.sch.get_sblock(f"{self.store_name}_o")  # the name that tensorize gives the new block
        self.sch.storage_align(store, 0, self.first_axis, factor=2 * STAGING_PAD, offset=STAGING_PAD)
        return self.sch


def whole_tiles(gemm: SizedGemm, tiles: Tiles) -> Sides:
    """How many block tiles cover each side."""
    return Sides(gemm.batch, *map(ceil_div, gemm.shape, tiles.block))


def _padded_matmul(gemm: SizedGemm, tiles: Tiles) -> tirx.PrimFunc:
    """Its parameters are A, B, C, and each count of `whole_tiles` that is not a constant."""
    counts = [
        tirx.const(count, gemm.index_type) if isinstance(count, int) else tirx.Var(f"{side}_tiles", gemm.index_type)
        for side, count in whole_tiles(gemm, tiles)._asdict().items()
    ]
    batch = [] if isinstance(gemm.batch, int) and gemm.batch == 1 else counts[:1]
    m, n, depth = (count * unit for count, unit in zip(counts[1:], tiles.block, strict=True))
    a_order, b_order = (1 if k_major else -1 for k_major in (gemm.layout.a_k_major, gemm.layout.b_k_major))
    a = te.placeholder([*batch, *(m, depth)[::a_order]], gemm.dtype.storage, name="A")
    b = te.placeholder([*batch, *(n, depth)[::b_order]], gemm.dtype.storage, name="B")
    k = te.reduce_axis((tirx.const(0, gemm.index_type), depth), name="k")

    def product(*axes: Any) -> Any:
        *which, i, j = axes
        left, right = a[(*which, *(i, k)[::a_order])], b[(*which, *(j, k)[::b_order])]
        return te.sum(left.astype(gemm.acc.storage) * right.astype(gemm.acc.storage), axis=k)

    c = te.compute([*batch, m, n], product, name="C", varargs_names=[*["batch"] * len(batch), "i", "j"])
    return te.create_prim_func([a, b, c, *(each for each in counts if isinstance(each, tvm.ir.Var))])


def _in_order_of_launch(sch: s_tir.Schedule, rows: Any, cols: Any, counts: Sides) -> list[Any]:
    """Blocks that run together cover a few rows and a few columns of tiles, so L2 serves most of their loads."""
    if isinstance(counts.m, int):
        group, rows = sch.split(rows, [None, _band(counts.m)])
        return [group, cols, rows]
    if isinstance(counts.n, int):
        group, cols = sch.split(cols, [None, _band(counts.n)])
        return [group, rows, cols]
    return [rows, cols]


def tile_matmul(gemm: SizedGemm, instruction: TensorInstruction, tiles: Tiles, accumulator_scope: str) -> TiledMatmul:
    sch = s_tir.Schedule(_padded_matmul(gemm, tiles))
    update = sch.get_sblock("C")

    *batch, i, j, k = sch.get_loops(update)
    i_block, i_team, i = sch.split(i, [None, tiles.block.m // tiles.team[0], tiles.team[0]])
    j_block, j_team, j = sch.split(j, [None, tiles.block.n // tiles.team[1], tiles.team[1]])
    k_step, k = sch.split(k, [None, tiles.block.k])
    grid = [*batch, *_in_order_of_launch(sch, i_block, j_block, whole_tiles(gemm, tiles))]
    sch.reorder(*grid, i_team, j_team, k_step, i, j, k)
    team = sch.fuse(i_team, j_team)
    sch.bind(team, "threadIdx.y")
    threads = (tiles.teams, instruction.path.threads)

    operands = []
    for index, (name, k_major) in enumerate((("a", gemm.layout.a_k_major), ("b", gemm.layout.b_k_major))):
        copy = sch.cache_read(update, index, SHARED)
        sch.compute_at(copy, k_step, preserve_unit_loops=True)
        if transpose := needs_transpose(instruction, k_major):
            sch.transform_layout(copy, ("write", 0), lambda *axes: (*axes[:-2], axes[-1], axes[-2]))
        turns = _spread(sch, copy, threads, copy_bytes(gemm, instruction)[index] // gemm.dtype.bytes)
        if tiles.through_registers and gemm.access[index].storage is not Storage.COMPUTED:
            sch.annotate(copy, "tirx.manifest_shared_memory_local_stage", 1)
            # That pass wants serial loops, so they are unrolled after it.
            sch.annotate(turns, "pragma_auto_unroll_max_step", 2**20)
            sch.annotate(turns, EXPLICIT_UNROLL, 0)
        else:
            unroll(sch, turns)
        if tiles.stages > 1:
            sch.annotate(turns, CP_ASYNC_PRAGMA, int(tiles.swizzle))
        row = tiles.block.k if k_major else tiles.block[index]
        operands.append(Operand(name, copy, k_major or transpose, row if tiles.swizzle else 0))

    write_back = sch.cache_write(update, 0, SHARED)
    store = sch.cache_write(update, 0, accumulator_scope)
    sch.reverse_compute_at(store, team, preserve_unit_loops=True)
    sch.reverse_compute_at(write_back, grid[-1], preserve_unit_loops=True)
    widest = max(gemm.acc.bytes, gemm.out.bytes)
    _unroll_partly(sch, _spread(sch, write_back, threads, vector_bytes(gemm.access[2].alignment * widest) // widest))

    # Only now, because TVM cannot tell which tile a block touches once symbolic loops are fused.
    sch.bind(sch.fuse(*grid), "blockIdx.x")

    fill = sch.decompose_reduction(update, k_step)
    if tiles.stages > 1:
        sch.annotate(k_step, "software_pipeline_stage", [0, 0, tiles.stages - 1])
        sch.annotate(k_step, "software_pipeline_order", [0, 1, 2])
        sch.annotate(k_step, "software_pipeline_async_stages", [0])
    if tiles.through_registers:
        # Each copy is by then a load and a store. The multiply of the step before goes between the two.
        sch.annotate(team, LOADS_AHEAD_PRAGMA, 1)
        sch.annotate(k_step, "software_pipeline_stage", [0, 0, 0, 0, 1])
        sch.annotate(k_step, "software_pipeline_order", [0, 3, 1, 4, 2])
    return TiledMatmul(sch, operands[0], operands[1], fill, update, store, sch.get(store).name_hint, len(batch))


def unroll(sch: s_tir.Schedule, loop: Any) -> None:
    sch.unroll(loop)
    sch.annotate(loop, EXPLICIT_UNROLL, 0)


def unrolled(extent: int) -> Any:
    """A TVMScript loop that is printed under `#pragma unroll`. NVRTC unrolls it, and the CUDA stays short."""
    return T.unroll(extent, annotations={EXPLICIT_UNROLL: 0})


def _unroll_partly(sch: s_tir.Schedule, loop: Any) -> None:
    """A few copies in flight hide their latency. More only keep NVRTC and ptxas busy."""
    if (extent := int(sch.get(loop).extent)) > _COPIES_IN_FLIGHT and extent % _COPIES_IN_FLIGHT == 0:
        rounds, loop = sch.split(loop, [None, _COPIES_IN_FLIGHT])
        sch.annotate(rounds, "disable_unroll", True)
    unroll(sch, loop)


def _band(tiles: int) -> int:
    return max(each for each in range(1, _WIDEST_BAND + 1) if tiles % each == 0)


def _spread(sch: s_tir.Schedule, copy: Any, threads: tuple[int, int], lanes: int) -> Any:
    """Share a 2-D copy among all threads of the block, `lanes` neighbouring elements at a time. Returns the loop."""
    turn, team, thread, vector = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, *threads, lanes])
    sch.bind(team, "threadIdx.y")
    sch.bind(thread, "threadIdx.x")
    sch.vectorize(vector)
    return turn
