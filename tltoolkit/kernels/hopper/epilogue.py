"""How a warp of the Hopper kernel writes its 16 rows of a finished tile to C.

`take` moves the sums out of the accumulator, which is then free for the next tile. `store` writes one panel of them:
a few neighbouring columns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS, swizzled_chunk
from tltoolkit.isa.fragments import accumulator_fragment
from tltoolkit.kernels.hopper.split_k_workspace import is_padded, workspace_shape
from tltoolkit.kernels.hopper.tiles import CONSUMER_ROWS, STAGING_SLOTS, WARP_ROWS, HopperTiles
from tltoolkit.kernels.matmul import index_dtype
from tltoolkit.kernels.wgmma import neighbours
from tltoolkit.tir.compat.decorators import inline

_STORE = "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group"


@dataclass(frozen=True)
class Output:
    """Where one thread's results go. `warp` counts consumer warps."""

    matrix: Any
    tensor_map: Any
    staging: Any
    warp: Any
    lane: Any


@dataclass(frozen=True)
class Epilogue:
    registers: int
    """How many hold a thread's results."""
    dtype: str
    panels: int
    take: Callable[..., None]
    """The macro `take(acc, results)`."""
    store: Callable[..., None]
    """The macro `store(results, panel, origin, output)`, where `origin` is the tile's first row and column."""


def define_epilogue(gemm: Gemm, tiles: HopperTiles) -> Epilogue:
    fragment = accumulator_fragment(CONSUMER_ROWS, tiles.n)
    panel_bytes = tiles.panel_bytes
    panel_cols = panel_bytes // gemm.out.bytes
    panels = tiles.n // panel_cols
    in_pairs = tiles.tma_store and gemm.out.bits == 16
    registers = fragment.values // 2 if in_pairs else fragment.values // gemm.acc.per_register
    panel_values = fragment.values // panels
    index_type = index_dtype(gemm)

    def value(acc: Any, number: Any, dtype: str) -> Any:
        if gemm.acc.per_register == 1:
            return T.cast(acc[number], dtype)
        bits = T.cast(acc[number // 2] >> T.cast(number % 2 * 16, "uint32"), "uint16")
        return T.cast(T.reinterpret(gemm.acc.storage, bits), dtype)

    @inline
    def take(acc: Any, results: Any) -> None:
        for number in T.serial(registers, unroll=True):
            if in_pairs:
                T.ptx[f"cvt.rn.{gemm.out}x2.f32"](
                    results[number], value(acc, 2 * number + 1, "float32"), value(acc, 2 * number, "float32")
                )
            else:
                results[number] = acc[number]

    def address(slot: Any, row: Any, col: Any) -> Any:
        offset = col * gemm.out.bytes
        chunk = swizzled_chunk(row, offset // CORE_ROW_BYTES, panel_bytes)
        return slot + T.cast(row * panel_bytes + chunk * CORE_ROW_BYTES + offset % CORE_ROW_BYTES, "uint32")

    @inline
    def stage_16_bit(results: Any, first: Any, slot: Any, lane: Any) -> None:
        """Four core matrices per stmatrix; each lane names one of their 32 rows."""
        for group in T.serial(panel_values // 8, unroll=True):
            corner = T.meta_var(fragment.position(0, group * 8 + lane // CORE_ROWS * 2))
            T.ptx["stmatrix.sync.aligned.m8n8.x4.shared.b16"](
                address(slot, corner[0] + lane % CORE_ROWS, corner[1]), *neighbours(results, first // 2 + group * 4, 4)
            )

    @inline
    def stage_32_bit(results: Any, first: Any, slot: Any, lane: Any) -> None:
        for pair in T.serial(panel_values // 2, unroll=True):
            T.ptx["st.shared.v2.b32"](
                address(slot, *fragment.position(lane, pair * 2)),
                value(results, first + pair * 2, gemm.out.storage),
                value(results, first + pair * 2 + 1, gemm.out.storage),
            )

    stage = stage_16_bit if in_pairs else stage_32_bit

    def in_map(row: Any, col: Any) -> tuple[Any, ...]:
        pitch = workspace_shape(gemm, tiles)[2]
        return (col % pitch, col // pitch, row) if is_padded(gemm, tiles) else (col, row)

    @inline
    def through_tma(results: Any, panel: Any, origin: Any, out: Output) -> None:
        """Through two slots of this warp's own, so warps never wait for each other."""
        slot: T.let = out.staging + T.cast(
            (out.warp * STAGING_SLOTS + panel % STAGING_SLOTS) * WARP_ROWS * panel_bytes, "uint32"
        )
        # The slot is free once TMA has read it. A tile that ends on the first slot leaves that one busy.
        if out.lane == 0:
            if panels % STAGING_SLOTS != 0 and panel == 0:
                T.ptx["cp.async.bulk.wait_group.read"](0)
            else:
                T.ptx["cp.async.bulk.wait_group.read"](STAGING_SLOTS - 1)
        T.cuda.warp_sync()
        stage(results, panel * panel_values, slot, out.lane)
        # Publishes the panel to lane 0. InjectFenceProxy puts the fence that TMA needs in front of it.
        T.cuda.warp_sync()
        if out.lane == 0:
            corner = T.meta_var(in_map(origin[0] + out.warp * WARP_ROWS, origin[1] + panel * panel_cols))
            T.ptx[_STORE.format(rank=len(corner))](T.address_of(out.tensor_map), *corner, slot)
            T.ptx["cp.async.bulk.commit_group"]()

    @inline
    def from_registers(results: Any, panel: Any, origin: Any, out: Output) -> None:
        first_row: T.let = origin[0] + out.warp * WARP_ROWS
        first_col: T.let = origin[1] + panel * panel_cols
        for number in T.serial(panel_values, unroll=True):
            row: T.let = first_row + fragment.position(out.lane, number)[0]
            col: T.let = first_col + fragment.position(out.lane, number)[1]
            if row < gemm.shape.m and col < gemm.shape.n:
                result: T.let = value(results, panel * panel_values + number, gemm.out.storage)
                out.matrix[T.cast(row, index_type), T.cast(col, index_type)] = result

    dtype = "uint32" if in_pairs else gemm.acc.register
    return Epilogue(registers, dtype, panels, take, through_tma if tiles.tma_store else from_registers)
