"""Special registers: how an instruction reads one, and what a launch puts in it."""

from math import prod
from typing import TYPE_CHECKING

from tltoolkit.isa.archs import WARP_THREADS, Arch
from tltoolkit.isa.arrays import Array
from tltoolkit.sim.faults import Unsupported
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.rows import Bank, Rows
from tltoolkit.sim.threads import Threads

if TYPE_CHECKING:
    from tltoolkit.sim.coder import Coder

GRID_WORKSPACE = "the workspace of the grid"
"""Cooperative groups keep the grid's barrier there. Its address is in `%envreg1` and `%envreg2`."""

_TICKS_A_READING = 1000
_TIMERS = dict.fromkeys(("%clock", "%globaltimer_lo"), slice(1)) | dict.fromkeys(("%clock64", "%globaltimer"), slice(2))
_TIMERS |= dict.fromkeys(("%clock_hi", "%globaltimer_hi"), slice(1, 2))
_OWN_BITS = [1 << lane for lane in range(WARP_THREADS)]
_BY_LANE = {
    "%laneid": list(range(WARP_THREADS)),
    "%lanemask_eq": _OWN_BITS,
    "%lanemask_lt": [bit - 1 for bit in _OWN_BITS],
    "%lanemask_le": [2 * bit - 1 for bit in _OWN_BITS],
    "%lanemask_ge": [-bit for bit in _OWN_BITS],
    "%lanemask_gt": [-2 * bit for bit in _OWN_BITS],
}
_BY_THREAD = {
    "%warpid",
    "%cluster_ctarank",
    *(f"%{name}.{axis}" for name in ("tid", "cluster_ctaid") for axis in "xyz"),
}
_BY_LAUNCH = {f"%{name}.{axis}" for name in ("ntid", "nctaid", "cluster_nctaid", "nclusterid") for axis in "xyz"}
_BY_LAUNCH |= {"%nwarpid", "%nsmid", "%gridid", "%cluster_nctarank", "%is_explicit_cluster"}
_BY_LAUNCH |= {"%dynamic_smem_size", "%total_smem_size"}


def special_register(code: "Coder", name: str) -> Rows:
    stem, _, axis = name.partition(".")
    if name in _BY_THREAD or name in _BY_LAUNCH:
        return code.rows.late(name, 1, Bank.PRESET if name in _BY_THREAD else Bank.CONSTANT)
    if name in _BY_LANE:
        return code.per_lane(_BY_LANE[name])
    if stem == "%clusterid" and axis in ("x", "y", "z"):
        step = code.rows.late(f"clusters in a step along {axis}", 2, Bank.CONSTANT)
        return code.compute("cluster_index", step, special_register(code, f"%nclusterid.{axis}"))
    if stem == "%ctaid" and axis in ("x", "y", "z"):
        parts = (f"%{each}.{axis}" for each in ("clusterid", "cluster_nctaid", "cluster_ctaid"))
        return code.compute("mad.u32", *(special_register(code, each) for each in parts))
    if name == "%smid":
        blocks, rank, most = (
            special_register(code, each) for each in ("%cluster_nctarank", "%cluster_ctarank", "%nsmid")
        )
        return code.compute("rem.u32", code.compute("mad.u32", code.compute("slot"), blocks, rank), most)
    if name in _TIMERS:
        readings = code.compute("read_timer", numbers=[code.steers])
        return code.compute("mul.u64", readings, code.constant(_TICKS_A_READING, 2))[_TIMERS[name]]
    if name in ("%envreg1", "%envreg2"):
        low, high = code.rows.late(GRID_WORKSPACE, 2, Bank.CONSTANT)
        return (high if name == "%envreg1" else low,)
    raise Unsupported(f"the operand {name}")


def special_values(
    shape: LaunchShape, threads: Threads, arch: Arch, multiprocessors: int, block_shared_bytes: int
) -> dict[str, int | Array]:
    values: dict[str, int | Array] = {}
    for axis, name in enumerate("xyz"):
        values[f"%tid.{name}"] = threads.in_block // prod(shape.block[:axis]) % shape.block[axis]
        values[f"%cluster_ctaid.{name}"] = threads.block // prod(shape.cluster[:axis]) % shape.cluster[axis]
        values[f"%ntid.{name}"], values[f"%nctaid.{name}"] = shape.block[axis], shape.grid[axis]
        values[f"%cluster_nctaid.{name}"], values[f"%nclusterid.{name}"] = shape.cluster[axis], shape.clusters[axis]
        values[f"clusters in a step along {name}"] = prod(shape.clusters[:axis])
    values |= {"%warpid": threads.in_block // WARP_THREADS, "%nwarpid": arch.card.resident_threads // WARP_THREADS}
    values |= {"%cluster_ctarank": threads.block, "%cluster_nctarank": threads.blocks}
    values |= {"%is_explicit_cluster": int(threads.blocks > 1), "%nsmid": multiprocessors, "%gridid": 1}
    return values | {"%dynamic_smem_size": shape.shared_bytes or 0, "%total_smem_size": block_shared_bytes}
