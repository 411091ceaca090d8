"""Recognise a matmul in a user's function, whatever its names, loops, axes and surrounding elementwise work."""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.errors import InputError
from tltoolkit.isa.dtypes import ACCUMULATOR_TYPES, BF16, E4M3, E5M2, F16, INPUT_TYPES, S8, TF32, DType
from tltoolkit.isa.instructions import UNTABLED_TYPES
from tltoolkit.tir.contractions import NO_MATMULS, sides_of
from tltoolkit.tir.declarations import require_known_declarations
from tltoolkit.tir.expressions import with_functions_in_f32
from tltoolkit.tir.fusing import Fusing
from tltoolkit.tir.indices import index_type_for, inverses, widened, with_index_type
from tltoolkit.tir.inlining import inline_around_sum
from tltoolkit.tir.ir import collect, identity, mentions, one_line, provably_equal, substitute
from tltoolkit.tir.matmul import Matmul, Sides, is_epilogue
from tltoolkit.tir.storage import is_static, is_transposed
from tltoolkit.tir.stores import NotAMatmulError, Store
from tltoolkit.tir.tensor_cores import multiplies

_NARROW = ("int8", "uint8", "bool", "int4", "uint4", E4M3.storage, E5M2.storage)
_HOLDS = {
    S8.storage: ("bool", "int4", "uint4"),
    F16.storage: _NARROW,
    BF16.storage: _NARROW,
    TF32.storage: (*_NARROW, F16.storage, BF16.storage),
    "int16": ("int8", "uint8"),
    "int32": ("int8", "uint8", "int16", "bool", "int4", "uint4"),
    "float64": (*_NARROW, F16.storage, BF16.storage, TF32.storage),
}
"""The other types whose every value a type holds exactly."""


def match_matmul(func: tirx.PrimFunc) -> Matmul:
    """Accepts one sum of products, with elementwise work around it. Otherwise raises InputError, saying why."""
    if multiplies(func):
        raise InputError("the function is already tensorized; build it as it is")
    inlined = inline_around_sum(func)
    index_type, total = index_type_for(func), inlined.update.stmt.buffer
    update = with_index_type(inlined.update, index_type)
    if any(provably_equal(loop.extent, 0) for loop in update.loops):
        raise NotAMatmulError("one of its extents is 0")
    left, right = _factors(update)
    by_loop = _sides_by_loop(left, right, update)
    result = _by_element_of_sum(with_index_type(inlined.result, index_type), update, index_type)
    left, right, sides = _oriented(left, right, by_loop, update, result)
    dtype, a, b = _in_one_type(left, right, str(total.dtype))
    sums = _sum_type(total)
    require_known_declarations(func)

    stand_in = tirx.Var("total", str(total.dtype))
    rule = (tvm.ir.TensorLoad, lambda load: stand_in if load.source.same_as(total) else load)
    result = tirx.BufferStore(result.buffer, tvm_ffi.structural_map(result.value, rule), result.indices)
    is_plain = not is_epilogue(result, stand_in, sums) and _is_plain(a, b, result, sides)
    fusing = Fusing(func, sides, index_type, is_plain=is_plain)
    a, b, result = (with_functions_in_f32(fusing.rewritten(each)) for each in (a, b, result))
    params, views = tuple(fusing.params.values()), tuple(fusing.views.values())
    return Matmul(params, views, fusing.axes, fusing.extents, a, b, dtype, stand_in, sums, result)


def _exact_factors(store: Any) -> tuple[Any, Any] | None:
    """`x` and `y`, if the store is no more than `total[...] += x * y`, perhaps with a cast of the product."""
    own, value = tirx.BufferLoad(store.buffer, store.indices), store.value
    for total, term in ((value.a, value.b), (value.b, value.a)) if isinstance(value, tirx.Add) else ():
        term = term.value if isinstance(term, tirx.Cast) else term
        if tvm_ffi.structural_equal(total, own) and isinstance(term, tirx.Mul):
            return None if mentions(term, {identity(store.buffer)}) else (term.a, term.b)
    return None


def _factors(update: Store) -> tuple[Any, Any]:
    stmt = update.stmt
    if (factors := _exact_factors(stmt)) is None:
        raise NotAMatmulError(f"`{one_line(stmt)}` is not of the form C[i, j] += A[i, k] * B[k, j]")
    # Tensor Cores multiply exactly. A narrower product is another function.
    if str(factors[0].ty.dtype) != str(stmt.buffer.dtype):
        remedy = f"cast each factor to {stmt.buffer.dtype}, then multiply"
        raise NotAMatmulError(f"it computes in {factors[0].ty.dtype}; {remedy}")
    return factors


def _by_element_of_sum(result: Store, update: Store, index_type: str) -> Any:
    """The store of the result, turned around: in terms of the sum's loops, it says where each element goes."""
    total, stmt = update.stmt.buffer, result.stmt
    loads = [each for each in collect(stmt.value, tvm.ir.TensorLoad) if each.source.same_as(total)]
    if loads and all(tvm_ffi.structural_equal(each, loads[0]) for each in loads):
        loops = [loop for loop in result.loops if mentions(stmt.indices, {identity(loop.loop_var)})]
        shape = [widened(size, index_type) for size in total.shape]
        for values in inverses(loads[0].indices, loops, update.stmt.indices, shape):
            return substitute(stmt, values)
    raise NotAMatmulError(
        f"{stmt.buffer.name} does not take each element of the sum exactly once, in any order or shape; "
        "give what follows the sum a function of its own"
    )


def _loops_in(root: Any, update: Store) -> list[int]:
    """The `identity` of each of the sum's loop variables, in the order of their first use."""
    variables = {identity(loop.loop_var) for loop in update.loops}
    return list(dict.fromkeys(key for key in map(identity, collect(root, tvm.ir.Var)) if key in variables))


def _sides_by_loop(left: Any, right: Any, update: Store) -> dict[int, str]:
    in_total, in_left, in_right = (_loops_in(each, update) for each in (update.stmt.indices, left, right))
    summed = {identity(loop.loop_var) for loop in update.repeating_loops}
    sides = sides_of(in_total, in_left, in_right, summed)
    if "K" not in sides.values() or (summed - sides.keys()) & {*in_left, *in_right}:
        raise NotAMatmulError("the factors do not share every summed index")
    # TVM writes 0 for the index of an axis of one, as of a single row.
    units = {identity(loop.loop_var) for loop in update.loops if provably_equal(loop.extent, 1)}
    unused = [key for key in in_total if key in units and key not in sides]
    for side in (each for each in "NM" if each not in sides.values() and unused):
        sides[unused.pop()] = side
    if (matrices := len({"M", "N"} & {*sides.values()})) < 2:
        raise NotAMatmulError(_why_no_matrices(left, right, update) or f"its sum is {NO_MATMULS[matrices]}")
    return dict.fromkeys(in_total, "batch") | dict.fromkeys(summed, "K") | sides


def _why_no_matrices(left: Any, right: Any, update: Store) -> str | None:
    """For the two kinds of sum that only look like products with a vector."""
    summed, in_total = (
        {identity(loop.loop_var) for loop in update.repeating_loops},
        _loops_in(update.stmt.indices, update),
    )
    for factor, other in ((left, right), (right, left)):
        if isinstance(inner := _narrowed(factor), tirx.Mul):
            inner_sides = sides_of(in_total, _loops_in(inner.a, update), _loops_in(inner.b, update), summed)
            if {"M", "N", "K"} <= {*inner_sides.values()}:
                return "it sums products of more than two factors; first multiply one of the matrices by the rest"
        groups = [each.a for each in collect(factor, tirx.FloorDiv) if identity(each.a) in in_total]
        if any(mentions(other, {identity(each)}) for each in groups):
            return "its factors meet only in groups of channels, as in a grouped convolution"
    return None


def _oriented(left: Any, right: Any, sides: dict[int, str], update: Store, result: Any) -> tuple[Any, Any, Sides]:
    """A, B, and the loops of each side. N has the result's contiguous axis, so that rows of C are stored whole."""
    loops = {identity(loop.loop_var): loop for loop in update.loops}
    written = _loops_in(list(result.indices)[:: -1 if is_transposed(result.buffer) else 1], update)
    by_result = [*(key for key in loops if key not in written), *written]
    if next(sides[key] for key in reversed(by_result) if sides[key] in ("M", "N")) == "M":
        left, right, sides = right, left, {key: {"M": "N", "N": "M"}.get(side, side) for key, side in sides.items()}
    # The order in which A's largest load has its axes is the one in which they are most likely to be one stride.
    loads = sorted(collect(left, tvm.ir.TensorLoad), key=lambda load: -len(_loops_in(load, update)))
    by_a = list(dict.fromkeys([*_loops_in([load.indices for load in loads], update), *loops]))
    orders = {"batch": by_result, "M": by_a, "N": by_result, "K": by_a}
    return left, right, Sides(*([loops[key] for key in order if sides[key] == side] for side, order in orders.items()))


def _narrowed(factor: Any) -> Any:
    """Without the casts that change no value."""
    if isinstance(factor, tirx.Cast):
        source, target = str(factor.value.ty.dtype), str(factor.ty.dtype)
        if source == target or source in _HOLDS.get(target, ()):
            return _narrowed(factor.value)
    return factor


def _in_one_type(left: Any, right: Any, sum_type: str) -> tuple[DType, Any, Any]:
    """The narrowest input type that holds both factors exactly."""
    a, b = _narrowed(left), _narrowed(right)
    given = [str(each.ty.dtype) for each in (a, b)]
    for dtype in sorted(INPUT_TYPES, key=lambda each: each.bits):
        holds_both = all(each == dtype.storage or each in _HOLDS.get(dtype.storage, ()) for each in given)
        if holds_both and dtype.is_integer == ("int" in sum_type):
            a, b = (each if str(each.ty.dtype) == dtype.storage else tirx.Cast(dtype.storage, each) for each in (a, b))
            return dtype, a, b
    odd = next((each for each in (a, b) if all(str(each.ty.dtype) != known.storage for known in INPUT_TYPES)), a)
    who = "tltoolkit has no kernel that" if str(odd.ty.dtype) in UNTABLED_TYPES else "no Tensor Core instruction"
    what = odd.source.name if isinstance(odd, tvm.ir.TensorLoad) else f"`{one_line(odd)}`"
    names = ", ".join(each.storage for each in INPUT_TYPES)
    raise InputError(f"{who} multiplies {odd.ty.dtype}, the type of {what}; use one of {names}")


def _sum_type(total: Any) -> DType:
    choices = (*ACCUMULATOR_TYPES, BF16)
    for dtype in (each for each in choices if each.storage == str(total.dtype)):
        return dtype
    names = ", ".join(each.storage for each in choices)
    raise InputError(f"no Tensor Core instruction sums in {total.dtype}, the type of {total.name}; use one of {names}")


def _is_plain(a: Any, b: Any, result: Any, sides: Sides) -> bool:
    """Whether it is three loops over three row-major matrices, which need no views."""
    loads = all(isinstance(each, tvm.ir.TensorLoad) for each in (a, b))
    if not (loads and list(map(len, sides)) == [0, 1, 1, 1]):
        return False
    extents = {identity(loop.loop_var): loop.extent for side in sides for loop in side}
    return all(
        is_static(buffer)
        and not is_transposed(buffer)
        and len(indices) == 2
        and all(
            provably_equal(extents.get(identity(i), 0), size) for i, size in zip(indices, buffer.shape, strict=True)
        )
        for buffer, indices in ((a.source, a.indices), (b.source, b.indices), (result.buffer, result.indices))
    )
