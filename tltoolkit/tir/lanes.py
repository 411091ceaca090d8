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
from tltoolkit.tir.views import Views, bindings_in, constant_range, element_bits, expand

_UNDERSTOOD = (
    *(tirx.BufferStore, tirx.Bind, tirx.Evaluate, tirx.AllocBuffer, tirx.DeclBuffer),
    *(tirx.SeqStmt, tirx.IfThenElse, tirx.For, tirx.AttrStmt, s_tir.SBlock, s_tir.SBlockRealize),
)
_UNBOUNDED = 2**30
"""A bound that is this large comes from the type of an index, and not from its value."""


@dataclass(frozen=True)
class _Access:
    buffer: Any
    offset: Any
    indices: list[Any]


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
        offset, *axes = (expand(each, values) for each in (views.offset(buffer, indices), *map(views.value, indices)))
        return _Access(buffer, offset, axes)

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

    analyzer, lanes = views.analyzer([write.offset, other.offset]), int(loop.extent)
    lane, apart = (tirx.Var(name, loop.loop_var.ty) for name in ("lane", "apart"))
    this_lane, other_lane = ({identity(loop.loop_var): views.value(loop.min) + each} for each in (lane, lane + apart))
    for inner in inner_loops:
        trip = other_lane[identity(inner.loop_var)] = tirx.Var("trip", inner.loop_var.ty)
        if (trips := constant_range(inner)) is not None:
            analyzer.bind(trip, trips)

    def distance(start: Any, end: Any) -> Any:
        return analyzer.simplify(substitute(end, other_lane) - substitute(start, this_lane))

    unit_bits = gcd(element_bits(write.buffer), element_bits(other.buffer))
    write_size, other_size = (element_bits(each.buffer) // unit_bits for each in (write, other))
    distances = [(distance(write.offset * write_size, other.offset * other_size), write_size, other_size)]
    # With a symbolic stride the offsets prove nothing. But two elements of a dense buffer differ if one index does.
    if write.buffer.same_as(other.buffer) and views.is_dense(write.buffer):
        if not (_overruns_a_row(analyzer, write) or _overruns_a_row(analyzer, other)):
            distances += [(distance(*pair), 1, 1) for pair in zip(write.indices, other.indices, strict=True)]

    def misses(lanes_apart: int) -> bool:
        first, count, step = (
            tirx.const(each, str(lane.ty.dtype))
            for each in (max(0, -lanes_apart), lanes - abs(lanes_apart), lanes_apart)
        )
        # Only these lanes have another at that distance.
        values = {identity(lane): first + (writer := tirx.Var("writer", lane.ty)), identity(apart): step}
        analyzer.bind(writer, tvm.ir.Range(count))
        return any(_lies_outside(analyzer, substitute(gap, values), *sizes) for gap, *sizes in distances)

    return all(misses(each) and misses(-each) for each in range(1, lanes))


def _lies_outside(analyzer: tvm.sym.Analyzer, distance: Any, first_size: int, second_size: int) -> bool:
    """Whether two pieces cannot overlap, if the second starts that far after the first."""
    gap = analyzer.simplify(distance)
    bound, residues = analyzer.const_int_bound(gap), analyzer.modular_set(gap)
    is_beyond = bound.min_value >= first_size or bound.max_value <= -second_size
    return bool(is_beyond or first_size <= residues.base <= residues.coeff - second_size)


def _overruns_a_row(analyzer: tvm.sym.Analyzer, access: _Access) -> bool:
    """Whether the known range of an inner index leaves its axis. An index of unknown range is trusted to stay in it."""
    for index, extent in list(zip(access.indices, access.buffer.shape, strict=True))[1:]:
        bound, most = analyzer.const_int_bound(index), analyzer.const_int_bound(extent).max_value
        if -_UNBOUNDED < bound.min_value < 0 or most <= bound.max_value < _UNBOUNDED:
            return True
    return False


def lane_stride(offset: Any, lane: Any, extent: int) -> Any:
    """The distance between the offsets of neighbours among lanes 0 to `extent`; None unless it is the same for all."""
    if dtype_of(offset).lanes > 1:
        return None
    analyzer = tvm.sym.Analyzer()
    analyzer.bind(lane, tvm.ir.Range(tirx.const(extent, str(lane.ty.dtype))))
    first, second = (_at_lane(offset, lane, number) for number in (0, 1))
    stride = analyzer.simplify(second - first)
    return stride if analyzer.can_prove_equal(offset, first + lane * stride) else None


def consecutive_alignment(offset: Any, lane: Any, extent: int) -> int | None:
    """If lanes 0 to `extent` have consecutive offsets, the `known_divisor` of the first; else None."""
    if not mentions(offset, {identity(lane)}) or dtype_of(offset).lanes > 1:
        return None
    analyzer = tvm.sym.Analyzer()
    analyzer.bind(lane, tvm.ir.Range(tirx.const(extent, str(lane.ty.dtype))))
    start = analyzer.simplify(_at_lane(offset, lane, 0))
    return known_divisor(analyzer, start) if analyzer.can_prove_equal(offset, start + lane) else None


def _at_lane(offset: Any, lane: Any, number: int) -> Any:
    return substitute(offset, {identity(lane): tirx.const(number, str(lane.ty.dtype))})
