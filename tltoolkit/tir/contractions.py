"""Recognise sums of products, and the side that each of their variables belongs to.

`find_contractions` finds them in any function, scheduled or not, so that a diagnosis can speak of them. `matching`
decides whether a kernel can replace a function. It sorts the variables with the same `sides_of`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, permutations, product
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.tir.ir import collect, identity, mentions, one_line, op_name, substitute

NO_MATMULS = {0: "a dot product or a sum of squares", 1: "a matrix-vector product"}
"""What a sum of products is, by how many of its factors have an index of the result that the other lacks."""


@dataclass(frozen=True)
class Factor:
    name: str
    dtype: str
    scope: str
    contiguous: str | None
    """The side that runs through neighbouring elements, "M", "N", "K" or "batch"; None if none does."""
    mixed_index: str | None
    """An index that adds a summed variable to another kind, as a convolution's do."""


@dataclass(frozen=True)
class Contraction:
    """`total[M, N] += a[M, K] * b[K, N]`, where each side may be any number of variables."""

    total: str
    acc: str
    a: Factor
    b: Factor
    sides: dict[str, int | None]
    """The extents of M, N and K; None where one is not a constant."""
    matrices: int
    """How many factors have an index of the result that the other lacks: 2 in a matmul, 0 in a dot product."""

    def __str__(self) -> str:
        shape = "x".join(str(extent or "?") for extent in self.sides.values())
        return f"{self.total} += {self.a.name} * {self.b.name} ({shape}, {self.a.dtype} into {self.acc})"


@dataclass(frozen=True)
class _Axes:
    """What a function says about its variables, by their `identity`."""

    extents: dict[int, Any]
    reduced: set[int]
    parameters: set[int]


def _variables(indices: Any) -> list[Any]:
    return [variable for index in indices for variable in collect(index, tvm.ir.Var)]


def _unwrapped(value: Any) -> list[Any]:
    """What is left without casts, or of each side of a condition, as padding has one."""
    if isinstance(value, tirx.Cast):
        return _unwrapped(value.value)
    if isinstance(value, tirx.Select):
        return _unwrapped(value.true_value) + _unwrapped(value.false_value)
    if op_name(value) == "if_then_else":
        return _unwrapped(value.args[1]) + _unwrapped(value.args[2])
    return [value]


def _terms(value: Any) -> Iterator[Any]:
    for each in _unwrapped(value):
        if isinstance(each, tirx.Add | tirx.Sub):
            yield from (*_terms(each.a), *_terms(each.b))
        elif "fma" in op_name(each):
            yield from (tirx.Mul(each.args[0], each.args[1]), *_terms(each.args[2]))
        else:
            yield each


def _multiplied(term: Any) -> Iterator[Any]:
    """The factors of a term. A divisor comes as its reciprocal."""
    for each in _unwrapped(term):
        if isinstance(each, tirx.Mul):
            yield from (*_multiplied(each.a), *_multiplied(each.b))
        elif isinstance(each, tirx.Div):
            yield from (*_multiplied(each.a), tirx.Div(tirx.const(1, str(each.ty.dtype)), each.b))
        else:
            yield each


def _products(store: Any) -> list[list[Any]]:
    """The factors of each term that a store adds to its own buffer, which it may scale first."""

    def is_total(factor: Any) -> bool:
        return isinstance(factor, tvm.ir.TensorLoad) and factor.source.same_as(store.buffer)

    terms = [list(_multiplied(term)) for term in _terms(store.value)]
    added = [factors for factors in terms if not any(map(is_total, factors))]
    return added if len(added) < len(terms) else []


def sides_of(in_total: list[int], in_a: list[int], in_b: list[int], summed: set[int]) -> dict[int, str]:
    """ "M", "N", "K" or "batch" for each variable, by its `identity`. One that only one factor sums over has none."""
    sides = {key: side for side, keys in (("M", in_a), ("N", in_b)) for key in keys if key not in summed}
    return sides | {key: "batch" if key in in_total else "K" for key in in_a if key in in_b}


def _pairs(factors: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Loads from two of the factors. A factor may hold several, as one that is decoded does. A divisor only scales."""
    multiplied = [factor for factor in factors if not isinstance(factor, tirx.Div)]
    loads = [[load for load in collect(factor, tvm.ir.TensorLoad) if load.indices] for factor in multiplied]
    for lefts, rights in combinations(loads, 2):
        yield from product(lefts, rights)


def _factor(load: Any, sides: dict[int, str]) -> Factor:
    buffer, last, analyzer = load.source, load.indices[-1], tvm.sym.Analyzer()
    stride = buffer.strides[-1] if buffer.strides else 1
    contiguous = None
    for variable in _variables([last]):
        step = analyzer.simplify((substitute(last, {identity(variable): variable + 1}) - last) * stride)
        if not isinstance(step, tirx.IntImm) or step.value == 1:
            contiguous = sides.get(identity(variable), contiguous)
    summed = {key for key, side in sides.items() if side == "K"}
    mixed = [index for index in load.indices if mentions(index, summed) and mentions(index, sides.keys() - summed)]
    mixed_index = one_line(mixed[0]) if mixed and len(load.indices) > 1 else None
    return Factor(buffer.name, str(buffer.dtype), str(buffer.scope()), contiguous, mixed_index)


def _contraction(store: Any, a: Any, b: Any, factors: list[Any], axes: _Axes) -> Contraction | None:
    in_total, in_a, in_b = ([identity(each) for each in _variables(node.indices)] for node in (store, a, b))
    own = [key for key in in_total if (key in in_a) != (key in in_b)]
    if own and own[0] in in_b:
        a, b, in_a, in_b = b, a, in_b, in_a
    # A total in a register may not show the indices of the result. A parameter does.
    summed = axes.reduced | ({*in_a, *in_b} - {*in_total} if identity(store.buffer) in axes.parameters else set())
    sides = sides_of(in_total, in_a, in_b, summed)
    m, n, k = ({key for key in sides if sides[key] == side} for side in "MNK")
    # Such a factor, as in a distance (x[i, k] - y[j, k]) ** 2, belongs to neither matrix.
    if not k or any(all(mentions(factor, side) for side in (m, n, k)) for factor in factors):
        return None

    def extent(side: set[int]) -> int | None:
        found: list[Any] = [axes.extents.get(key) for key in side]
        return prod(map(int, found)) if all(isinstance(each, tirx.IntImm) for each in found) else None

    total, shape = store.buffer, {"M": extent(m), "N": extent(n), "K": extent(k)}
    return Contraction(total.name, str(total.dtype), _factor(a, sides), _factor(b, sides), shape, bool(m) + bool(n))


def _unfused(store: Any) -> Any:
    """With a row and a column in place of `f // n` and `f % n`, where they index different buffers."""
    loads = [each for each in collect(store.value, tvm.ir.TensorLoad) if not each.source.same_as(store.buffer)]
    for left, right in permutations(loads, 2):
        for row, column in product(collect(left, tirx.FloorDiv), collect(right, tirx.FloorMod)):
            is_split = tvm_ffi.structural_equal([row.a, row.b], [column.a, column.b])
            if is_split and not collect(left, tirx.FloorMod) and not collect(right, tirx.FloorDiv):
                i, j = tirx.Var("row", row.ty), tirx.Var("column", row.ty)
                return _replaced(_replaced(store, row, i), column, j)
    return store


def _replaced(root: Any, old: Any, new: Any) -> Any:
    return tvm_ffi.structural_map(root, (type(old), lambda each: new if tvm_ffi.structural_equal(each, old) else each))


def find_contractions(root: Any) -> list[Contraction]:
    """In a function or statement. A block's axes keep the problem's extents, however its loops were split."""
    block_axes = [axis for block in collect(root, s_tir.SBlock) for axis in block.iter_vars]
    extents = {identity(loop.loop_var): loop.extent for loop in collect(root, tirx.For)}
    extents |= {identity(axis.var): axis.dom.extent for axis in block_axes}
    reduced = {identity(axis.var) for axis in block_axes if axis.iter_type == tirx.IterVar.CommReduce}
    axes = _Axes(extents, reduced, set(map(identity, getattr(root, "params", ()))))
    values: dict[int, Any] = {}
    for bind in collect(root, tirx.Bind):
        values[identity(bind.var)] = substitute(bind.value, values)
    found: list[Contraction] = []
    for store in (substitute(each, values) for each in collect(root, tirx.BufferStore)):
        candidates = [
            _contraction(form, a, b, factors, axes)
            for form in (store, _unfused(store))
            for factors in _products(form)
            for a, b in _pairs(factors)
        ]
        best = max(filter(None, candidates), key=lambda each: each.matrices, default=None)
        if best and best not in found:
            found.append(best)
    return found
