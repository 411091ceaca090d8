"""How a warp of the Hopper kernel writes its 16 rows of a finished tile to C, a panel of a few columns at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS, swizzled_chunk
from tltoolkit.isa.fragments import accumulator_fragment
from tltoolkit.kernels.hopper.results import Output, Results
from tltoolkit.kernels.hopper.tiles import CONSUMER_ROWS, GROUP_VALUES, STAGING_SLOTS, WARP_ROWS, HopperTiles
from tltoolkit.tir.compat.decorators import inline
from tltoolkit.tir.ir import substitute
from tltoolkit.tir.matmul import Matmul

_STORE = "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group"


@dataclass(frozen=True)
class Storing:
    panels: int
    store: Callable[..., None]
    """The macro `store(registers, panel, is_first, origin, output)`. `origin` is the tile's first row, column and
    batch. `is_first` is false only right after the panel before."""
    store_group: Callable[..., None]
    """The macro `store_group(registers, group, origin, output)`, for groups that come one by one, each in the first
    registers. It needs TMA."""


def output_box(gemm: Gemm, tiles: HopperTiles) -> tuple[int, int]:
    """A warp's panel as it lies in C: its rows, and the bytes of each."""
    rows, cols = tiles.turned(WARP_ROWS, tiles.panel_bytes // gemm.out.bytes)
    return rows, cols * gemm.out.bytes


def define_storing(
    matmul: Matmul, gemm: Gemm, tiles: HopperTiles, results: Results, in_map: Callable[..., tuple[Any, ...]]
) -> Storing:
    """`in_map(col, row, batch)` gives the coordinates of an element in the output's tensor map."""
    fragment = accumulator_fragment(CONSUMER_ROWS, tiles.width)
    panel_bytes = tiles.panel_bytes
    panel_cols = panel_bytes // gemm.out.bytes
    panels = tiles.width // panel_cols
    panel_values = fragment.values // panels
    _, box_bytes = output_box(gemm, tiles)
    stmatrix = f"stmatrix.sync.aligned.m8n8.x4{'.trans' if tiles.transposed else ''}.shared.b16"
    panel_groups = panel_values // GROUP_VALUES

    def address(slot: Any, row: Any, col: Any) -> Any:
        offset = col * gemm.out.bytes
        chunk = swizzled_chunk(row, offset // CORE_ROW_BYTES, box_bytes)
        return slot + T.cast(row * box_bytes + chunk * CORE_ROW_BYTES + offset % CORE_ROW_BYTES, "uint32")

    def packed(registers: Any, first: Any) -> list[Any]:
        """A group's results, two to a register."""
        if results.in_pairs:
            return [registers[first // 2 + each] for each in range(GROUP_VALUES // 2)]
        pairs = T.alloc_local((GROUP_VALUES // 2,), "uint32")
        for each in range(GROUP_VALUES // 2):
            low, high = (results.finished(registers, first + 2 * each + half) for half in range(2))
            T.evaluate(T.ptx[f"cvt.rn.{gemm.out}x2.f32"](pairs[each], high, low))
        return [pairs[each] for each in range(GROUP_VALUES // 2)]

    @inline
    def stage(registers: Any, first: Any, group: Any, slot: Any, lane: Any) -> None:
        """From a thread's `first` value on, to the place of a panel's `group`."""
        if gemm.out.bits == 16:
            # Four core matrices per stmatrix; each lane names one of their 32 rows.
            corner = T.meta_var(tiles.turned(*fragment.position(0, group * GROUP_VALUES + lane // CORE_ROWS * 2)))
            T.ptx[stmatrix](address(slot, corner[0] + lane % CORE_ROWS, corner[1]), *packed(registers, first))
        else:
            for pair in T.serial(GROUP_VALUES // 2, unroll=True):
                T.ptx["st.shared.v2.b32"](
                    address(slot, *fragment.position(lane, group * GROUP_VALUES + pair * 2)),
                    results.finished(registers, first + pair * 2),
                    results.finished(registers, first + pair * 2 + 1),
                )

    def slot_of(panel: Any, out: Output) -> Any:
        """Each warp has two of its own, so warps never wait for each other."""
        number = out.warp * STAGING_SLOTS + panel % STAGING_SLOTS
        return out.staging + T.cast(number * WARP_ROWS * panel_bytes, "uint32")

    @inline
    def send(panel: Any, origin: Any, out: Output) -> None:
        # Publishes the panel to lane 0. InjectFenceProxy puts the fence that TMA needs in front of it.
        T.cuda.warp_sync()
        if out.lane == 0:
            row, col = T.meta_var(tiles.turned(out.warp * WARP_ROWS, panel * panel_cols))
            corner = T.meta_var(in_map(origin[1] + col, origin[0] + row, origin[2]))
            T.ptx[_STORE.format(rank=len(corner))](T.address_of(out.tensor_map), *corner, slot_of(panel, out))
            T.ptx["cp.async.bulk.commit_group"]()

    @inline
    def wait_for_slot(is_first: Any, out: Output) -> None:
        """A slot is free once TMA has read it. Only within a series of panels may the last store still be at it."""
        if out.lane == 0:
            if is_first:
                T.ptx["cp.async.bulk.wait_group.read"](0)
            else:
                T.ptx["cp.async.bulk.wait_group.read"](STAGING_SLOTS - 1)
        T.cuda.warp_sync()

    @inline
    def through_tma(registers: Any, panel: Any, is_first: Any, origin: Any, out: Output) -> None:
        wait_for_slot(is_first, out)
        for group in T.serial(panel_groups, unroll=True):
            stage(registers, panel * panel_values + group * GROUP_VALUES, group, slot_of(panel, out), out.lane)
        send(panel, origin, out)

    @inline
    def store_group(registers: Any, group: Any, origin: Any, out: Output) -> None:
        wait_for_slot(True, out)
        stage(registers, 0, group % panel_groups, slot_of(group // panel_groups, out), out.lane)
        if group % panel_groups == panel_groups - 1:
            send(group // panel_groups, origin, out)

    def put(result: Any, **positions: Any) -> None:
        target = matmul.result
        indices = substitute(target.indices, matmul.at(**positions))
        T.add_to_parent(tirx.BufferStore(target.buffer, T.cast(result, target.buffer.dtype), indices))

    @inline
    def from_registers(registers: Any, panel: Any, _is_first: Any, origin: Any, out: Output) -> None:
        first_row: T.let = origin[0] + out.warp * WARP_ROWS
        first_col: T.let = origin[1] + panel * panel_cols
        for number in T.serial(panel_values, unroll=True):
            row: T.let = first_row + fragment.position(out.lane, number)[0]
            col: T.let = first_col + fragment.position(out.lane, number)[1]
            if row < gemm.shape.m and col < gemm.shape.n:
                put(results.finished(registers, panel * panel_values + number), batch=origin[2], m=row, n=col)

    return Storing(panels, through_tma if tiles.tma_store else from_registers, store_group)
