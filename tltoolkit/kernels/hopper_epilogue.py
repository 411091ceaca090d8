"""How a warp of the Hopper kernel writes its 16 rows of a finished tile to C."""

from collections.abc import Callable
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.descriptors import swizzled_chunk
from tltoolkit.isa.fragments import CORE_ROW_BYTES, CORE_ROWS, accumulator_fragment
from tltoolkit.kernels.hopper_tiles import CONSUMER_ROWS, ROW_BYTES, STAGING_SLOTS, WARP_ROWS, HopperTiles
from tltoolkit.kernels.matmul import index_dtype

_SLOT_BYTES = WARP_ROWS * ROW_BYTES


def define_epilogue(gemm: Gemm, tiles: HopperTiles) -> Callable[..., None]:
    """The macro `epilogue(acc, C, c_map, staging, origin, warp, lane)`; `warp` counts consumer warps."""
    fragment = accumulator_fragment(CONSUMER_ROWS, tiles.n)
    panel_cols = ROW_BYTES // gemm.out.bytes
    panels = tiles.n // panel_cols
    panel_values = fragment.values // panels
    index_type = index_dtype(gemm)

    def value(acc: Any, number: Any, dtype: str) -> Any:
        if gemm.acc.per_register == 1:
            return T.cast(acc[number], dtype)
        bits = T.cast(acc[number // 2] >> T.cast(number % 2 * 16, "uint32"), "uint16")
        return T.cast(T.reinterpret(gemm.acc.storage, bits), dtype)

    def address(slot: Any, row: Any, col: Any) -> Any:
        offset = col * gemm.out.bytes
        chunk = swizzled_chunk(row, offset // CORE_ROW_BYTES, ROW_BYTES)
        return slot + T.cast(row * ROW_BYTES + chunk * CORE_ROW_BYTES + offset % CORE_ROW_BYTES, "uint32")

    @T.inline
    def stage_16_bit(acc: Any, first: Any, slot: Any, lane: Any) -> None:
        """Four core matrices per stmatrix; each lane names one of their 32 rows."""
        packed = T.alloc_local((4,), "uint32")
        for group in T.serial(panel_values // 8, unroll=True):
            for pair in T.serial(4, unroll=True):
                number: T.let = first + group * 8 + pair * 2
                T.ptx[f"cvt.rn.{gemm.out}x2.f32"](
                    packed[pair], value(acc, number + 1, "float32"), value(acc, number, "float32")
                )
            corner = T.meta_var(fragment.position(0, group * 8 + lane // CORE_ROWS * 2))
            T.ptx["stmatrix.sync.aligned.m8n8.x4.shared.b16"](
                address(slot, corner[0] + lane % CORE_ROWS, corner[1]), packed[0], packed[1], packed[2], packed[3]
            )

    @T.inline
    def stage_32_bit(acc: Any, first: Any, slot: Any, lane: Any) -> None:
        for pair in T.serial(panel_values // 2, unroll=True):
            T.ptx["st.shared.v2.b32"](
                address(slot, *fragment.position(lane, pair * 2)),
                value(acc, first + pair * 2, gemm.out.storage),
                value(acc, first + pair * 2 + 1, gemm.out.storage),
            )

    stage = stage_16_bit if gemm.out.bits == 16 else stage_32_bit

    @T.inline
    def through_tma(acc: Any, C: Any, c_map: Any, staging: Any, origin: Any, warp: Any, lane: Any) -> None:
        """Panel by panel through two slots of this warp's own, so warps never wait for each other."""
        row: T.let = origin[0] + warp * WARP_ROWS
        col: T.let = origin[1]
        for panel in T.serial(panels, unroll=True):
            slot: T.let = staging + T.cast((warp * STAGING_SLOTS + panel % STAGING_SLOTS) * _SLOT_BYTES, "uint32")
            # The slot is free once TMA has read it. A tile that ends on the first slot leaves that one busy.
            if lane == 0:
                if panels % STAGING_SLOTS != 0 and panel == 0:
                    T.ptx["cp.async.bulk.wait_group.read"](0)
                else:
                    T.ptx["cp.async.bulk.wait_group.read"](STAGING_SLOTS - 1)
            T.cuda.warp_sync()
            stage(acc, panel * panel_values, slot, lane)
            # Publishes the panel to lane 0. InjectFenceProxy puts the fence that TMA needs in front of it.
            T.cuda.warp_sync()
            if lane == 0:
                T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"](
                    T.address_of(c_map), col + panel * panel_cols, row, slot
                )
                T.ptx["cp.async.bulk.commit_group"]()

    @T.inline
    def from_registers(acc: Any, C: Any, c_map: Any, staging: Any, origin: Any, warp: Any, lane: Any) -> None:
        first_row: T.let = origin[0] + warp * WARP_ROWS
        first_col: T.let = origin[1]
        for number in T.serial(fragment.values, unroll=True):
            row: T.let = first_row + fragment.position(lane, number)[0]
            col: T.let = first_col + fragment.position(lane, number)[1]
            if row < gemm.shape.m and col < gemm.shape.n:
                C[T.cast(row, index_type), T.cast(col, index_type)] = value(acc, number, gemm.out.storage)

    epilogue: Callable[..., None] = through_tma if tiles.tma_store else from_registers
    return epilogue
