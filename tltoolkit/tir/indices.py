"""Reason about a user's index expressions: give them one type, simplify them, and invert a transpose or a reshape."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, permutations
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import as_type_of, collect, identity, provably_equal, substitute
from tltoolkit.tir.storage import flat_offset
from tltoolkit.tir.stores import Store

_INDEX_TYPES = {"int32", "int64"}
_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max)
_MOST_ORDERS = 120
_MOST_PADDING = 256


def index_type_for(func: tirx.PrimFunc) -> str:
    """The function's own, or int64 if an offset into a matrix padded to whole tiles could overflow that."""
    shapes = [each.shape for each in func.params if tirx.is_buffer_var(each)]
    sizes = [*(size for shape in shapes for size in shape), *(loop.extent for loop in collect(func.body, tirx.For))]
    known = ([int(size) for size in shape if isinstance(size, tirx.IntImm)] for shape in shapes)
    largest = max(prod(each[:-2]) * prod(size + _MOST_PADDING for size in each[-2:]) for each in known)
    return "int64" if largest >= 2**31 or any(str(size.ty.dtype) == "int64" for size in sizes) else "int32"


def widened(index: Any, dtype: str) -> Any:
    """With all its arithmetic in `dtype`. TVM proves little across a cast."""
    if isinstance(index, _ARITHMETIC) and str(index.ty.dtype) in _INDEX_TYPES:
        return type(index)(widened(index.a, dtype), widened(index.b, dtype))
    if isinstance(index, tirx.Cast) and {str(each.ty.dtype) for each in (index, index.value)} <= _INDEX_TYPES:
        return widened(index.value, dtype)
    return as_type_of(tirx.const(0, dtype), index)


def with_index_type(store: Store, dtype: str) -> Store:
    """With new loop variables, and all indices, in `dtype`."""
    loops = tuple(
        tirx.For(
            tirx.Var(loop.loop_var.name, dtype),
            *(widened(each, dtype) for each in (loop.min, loop.extent)),
            tirx.ForKind.SERIAL,
            tirx.Evaluate(0),
        )
        for loop in store.loops
    )
    twins = {
        identity(old.loop_var): as_type_of(old.loop_var, new.loop_var)
        for old, new in zip(store.loops, loops, strict=True)
    }

    def load(node: Any) -> Any:
        return tirx.BufferLoad(node.source, [widened(each, dtype) for each in node.indices])

    stmt = tvm_ffi.structural_map(substitute(store.stmt, twins), (tvm.ir.TensorLoad, load))
    indices = [widened(each, dtype) for each in stmt.indices]
    return replace(store, stmt=tirx.BufferStore(stmt.buffer, stmt.value, indices), loops=loops)


class Indices:
    """Simplifies the indices within some loops, which are evaluated only while each of the loops has a step."""

    def __init__(self, loops: Any) -> None:
        self._analyzer = tvm.sym.Analyzer()
        for size in {identity(each): each for loop in loops for each in collect(loop.extent, tvm.ir.Var)}.values():
            is_an_extent = any(size.same_as(loop.extent) for loop in loops)
            self._analyzer.update(size, tvm.sym.ConstIntBound(int(is_an_extent), 2**31 - 1))
        for loop in loops:
            self._analyzer.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent))

    def _is_below(self, value: Any, bound: Any) -> bool:
        if isinstance(value, tirx.FloorDiv):
            return self._is_below(value.a, bound * value.b)
        return bool(self._analyzer.can_prove(value < bound, tvm.sym.ProofStrength.SYMBOLIC_BOUND))

    def simplified(self, index: Any) -> Any:
        """A reshape takes each index modulo its extent, and TVM drops that only where the extent is a constant."""

        def without_modulo(node: Any) -> Any:
            return node.a if self._analyzer.can_prove(node.a >= 0) and self._is_below(node.a, node.b) else node

        simplify = self._analyzer.simplify
        return simplify(tvm_ffi.structural_map(simplify(index), (tirx.FloorMod, without_modulo)))


def inverses(read: Any, loops: list[Any], written: Any, shape: list[Any]) -> Iterator[dict[int, Any]]:
    """Values for the loops at which the indices `read` are `written`, if the loops read each element of `shape` once.

    That covers a transpose, a reshape, and a transpose on either side of a reshape.
    """
    indices, variables = Indices(loops), [loop.loop_var for loop in loops]
    found = {identity(loop.loop_var): loop.min for loop in loops if provably_equal(loop.extent, 1)}
    long = {identity(loop.loop_var): loop for loop in loops if identity(loop.loop_var) not in found}
    axes = [axis for axis, size in enumerate(shape) if not provably_equal(size, 1)]
    read = list(map(indices.simplified, read))
    if sorted(identity(read[axis]) for axis in axes) == sorted(long):
        if all(provably_equal(long[identity(read[axis])].extent, shape[axis]) for axis in axes):
            yield found | {identity(read[axis]): written[axis] for axis in axes}
    for order in islice(permutations(axes), _MOST_ORDERS):
        offset, position = (flat_offset([(each[axis], shape[axis]) for axis in order]) for each in (read, written))
        *strides, start = tvm.sym.detect_linear_equation(indices.simplified(offset), variables) or [1]
        digits = {identity(each): stride for each, stride in zip(variables, strides, strict=False)}
        # The loops must be the digits of the offset, from the one with the least stride up.
        values, place, left = dict(found), as_type_of(position, 1), dict(long)
        while key := next((key for key in left if key in digits and provably_equal(digits[key], place)), None):
            extent = left.pop(key).extent
            values[key], place = position // place % extent, indices.simplified(place * extent)
        if not left and provably_equal(start, 0) and provably_equal(place, prod(shape)):
            yield values
