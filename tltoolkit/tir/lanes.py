"""Whether the lanes of a vectorised loop may run side by side.

The loop means what it would mean as a serial loop: lane 0 runs the whole body, then lane 1, and so on. Vectorised, each
statement runs for all lanes before the next starts, and loads before it stores. The two agree if no lane touches what
another writes.
"""

from dataclasses import dataclass
from math import gcd
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.tir.ir import collect, identity, is_pure, mentions, substitute
from tltoolkit.tir.vectors import dtype_of, known_divisor
from tltoolkit.tir.views import Views, bindings_in, element_bits, expand

_UNDERSTOOD = (
    *(tirx.BufferStore, tirx.Bind, tirx.Evaluate, tirx.AllocBuffer, tirx.DeclBuffer),
    *(tirx.SeqStmt, tirx.IfThenElse, tirx.For, tirx.AttrStmt, s_tir.SBlock, s_tir.SBlockRealize),
)


@dataclass(frozen=True)
class _Access:
    buffer: Any
    offset: Any


def lanes_are_independent(loop: Any, views: Views) -> bool:
    """True only if it is proven. Different parameters count as different memory.

    One store may write an element from several lanes, because it writes them in order, and the last wins either way.
    """
    calls = collect(loop.body, tvm.ir.Call)
    if not all(map(is_pure, calls)) or not all(isinstance(each, _UNDERSTOOD) for each in collect(loop.body, tirx.Stmt)):
        return False
    stores, values = collect(loop.body, tirx.BufferStore), bindings_in(loop.body)
    inner_loops = collect(loop.body, tirx.For)
    repeated = {identity(store) for inner in inner_loops for store in collect(inner, tirx.BufferStore)}
    accesses = [(each.buffer, each.indices) for each in stores]
    accesses += [(each.source, each.indices) for each in collect(loop.body, tvm.ir.TensorLoad)]
    # A call may read anywhere behind a pointer.
    pointers = [each for call in calls for each in call.args if not tvm.ir.is_prim_expr(each)]
    handed_out = [each for each in collect(expand(pointers, values), tvm.ir.Var) if hasattr(each.ty, "storage_scope")]

    def located(buffer: Any, indices: Any) -> _Access:
        return _Access(buffer, expand(views.offset(buffer, indices), values))

    for number, store in enumerate(stores):
        storage = views.storage(store.buffer)
        if any(not hasattr(each.ty, "shape") or storage.may_be(views.storage(each)) for each in handed_out):
            return False
        # Earlier stores have been compared with this one already.
        for buffer, indices in accesses[number if identity(store) in repeated else number + 1 :]:
            if storage.may_be(views.storage(buffer)) and not _never_meet(
                loop, inner_loops, views, located(store.buffer, store.indices), located(buffer, indices)
            ):
                return False
    return True


def _never_meet(loop: Any, inner_loops: list[Any], views: Views, write: _Access, other: _Access) -> bool:
    """Whether no lane's `write` overlaps another lane's `other`, in whichever trips of the inner loops they happen."""
    if views.origin(write.buffer) != views.origin(other.buffer):
        return False
    first, second = views.span_bits(write.buffer), views.span_bits(other.buffer)
    if first and second and (first.stop <= second.start or second.stop <= first.start):
        return True
    is_scalar = all(dtype_of(each.offset).lanes == 1 for each in (write, other))
    if not is_scalar or not isinstance(loop.extent, tirx.IntImm):
        return False

    analyzer, apart = tvm.sym.Analyzer(), tirx.Var("apart", loop.loop_var.ty)
    other_lane = {identity(loop.loop_var): loop.loop_var + apart}
    for inner in inner_loops:
        trip = other_lane[identity(inner.loop_var)] = tirx.Var("trip", inner.loop_var.ty)
        if isinstance(inner.min, tirx.IntImm) and isinstance(inner.extent, tirx.IntImm):
            for each in (inner.loop_var, trip):
                analyzer.bind(each, tvm.ir.Range.from_min_extent(inner.min, inner.extent))
    unit_bits = gcd(element_bits(write.buffer), element_bits(other.buffer))
    write_size, other_size = (element_bits(each.buffer) // unit_bits for each in (write, other))
    distance = analyzer.simplify(substitute(other.offset, other_lane) * other_size - write.offset * write_size)

    def misses(lanes_apart: int) -> bool:
        gap = analyzer.simplify(substitute(distance, {identity(apart): tirx.const(lanes_apart, str(apart.ty.dtype))}))
        bound, residues = analyzer.const_int_bound(gap), analyzer.modular_set(gap)
        is_beyond = bound.min_value >= write_size or bound.max_value <= -other_size
        return bool(is_beyond or write_size <= residues.base <= residues.coeff - other_size)

    return all(misses(each) and misses(-each) for each in range(1, int(loop.extent)))


def consecutive_alignment(offset: Any, lane: Any, extent: int) -> int | None:
    """If lanes 0 to `extent` have consecutive offsets, the `known_divisor` of the first; else None."""
    if not mentions(offset, {identity(lane)}) or dtype_of(offset).lanes > 1:
        return None
    analyzer, zero = tvm.sym.Analyzer(), tirx.const(0, str(lane.ty.dtype))
    analyzer.bind(lane, tvm.ir.Range(zero, extent))
    start = analyzer.simplify(substitute(offset, {identity(lane): zero}))
    return known_divisor(analyzer, start) if analyzer.can_prove_equal(offset, start + lane) else None
