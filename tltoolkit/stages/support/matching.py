"""Recognise a plain matmul in a user's function, whatever its names, loop order and operand order."""

from dataclasses import dataclass
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm, Shape
from tltoolkit.isa.dtypes import ACCUMULATOR_TYPES, INPUT_TYPES, OUTPUT_TYPES, DType
from tltoolkit.isa.layouts import Layout
from tltoolkit.stages.support.ir import collect, identity, statements, substitute
from tltoolkit.stages.support.vectors import is_zero


class NotAMatmulError(InputError):
    def __str__(self) -> str:
        return f"this is not a plain matmul: {self.args[0]}"


@dataclass(frozen=True)
class Matmul:
    gemm: Gemm
    operands: tuple[Any, Any, Any]
    """The parameters that are A, B and C."""


@dataclass(frozen=True)
class _Store:
    """A store in terms of loop variables, and the loops around it."""

    stmt: Any
    loops: tuple[Any, ...]
    is_init: bool = False

    def covers(self, buffer: Any, indices: Any) -> bool:
        """Whether the indices are distinct loop variables that run over the whole buffer."""
        extents = {identity(loop.loop_var): int(loop.extent) for loop in self.loops}
        distinct = len({identity(index) for index in indices}) == len(indices)
        return distinct and [extents.get(identity(index)) for index in indices] == _shape(buffer)


def _stores(body: Any, loops: tuple[Any, ...], values: dict[int, Any], is_init: bool = False) -> list[_Store]:
    found = []
    for stmt in statements(body):
        if isinstance(stmt, tirx.For):
            if not (isinstance(stmt.extent, tirx.IntImm) and is_zero(stmt.min)) or stmt.step is not None:
                raise NotAMatmulError(f"the loop over {stmt.loop_var.name} does not run from 0 to a constant")
            found += _stores(stmt.body, (*loops, stmt), values, is_init)
        elif isinstance(stmt, s_tir.SBlockRealize) and isinstance(stmt.predicate, tirx.IntImm):
            pairs = zip(stmt.block.iter_vars, stmt.iter_values, strict=True)
            inner = values | {identity(axis.var): substitute(value, values) for axis, value in pairs}
            found += _stores(stmt.block.init, loops, inner, True) + _stores(stmt.block.body, loops, inner, is_init)
        elif isinstance(stmt, tirx.BufferStore):
            found.append(_Store(substitute(stmt, values), loops, is_init))
        elif not isinstance(stmt, tirx.AllocBuffer):
            raise NotAMatmulError(
                f"it holds `{stmt.script().strip().splitlines()[-1].strip()[:60]}`, not only loops and stores"
            )
    return found


def _shape(buffer: Any) -> list[int]:
    if not all(isinstance(extent, tirx.IntImm) for extent in buffer.shape):
        raise NotAMatmulError(f"the shape of {buffer.name} is not constant; specialise the function first")
    return [int(extent) for extent in buffer.shape]


def _uncast(value: Any) -> Any:
    return value.value if isinstance(value, tirx.Cast) else value


def _same(left: Any, right: Any) -> bool:
    return list(map(identity, left)) == list(map(identity, right))


def _is_load(value: Any, buffer: Any, indices: Any) -> bool:
    return isinstance(value, tvm.ir.TensorLoad) and value.source.same_as(buffer) and _same(value.indices, indices)


def _factors(store: Any) -> list[Any] | None:
    """The two loads of `C[...] = C[...] + X[...] * Y[...]`."""
    if isinstance(store.value, tirx.Add):
        for total, term in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
            if _is_load(total, store.buffer, store.indices) and isinstance(product := _uncast(term), tirx.Mul):
                loads = [_uncast(product.a), _uncast(product.b)]
                return loads if all(isinstance(load, tvm.ir.TensorLoad) for load in loads) else None
    return None


def _dtype(buffer: Any, choices: tuple[DType, ...], role: str) -> DType:
    for dtype in choices:
        if dtype.storage == str(buffer.dtype):
            return dtype
    names = ", ".join(each.storage for each in choices)
    raise InputError(f"no Tensor Core instruction has {buffer.dtype} {role}, as {buffer.name} is; use one of {names}")


def _match_product(update: _Store) -> tuple[Any, Any, Layout]:
    total, loads = update.stmt.buffer, _factors(update.stmt) or []
    # Tensor Cores multiply exactly. A narrower product, or a cast to anything but the sum's type, is another function.
    for node in collect(update.stmt.value, (tirx.Mul, tirx.Cast)):
        if collect(node, tvm.ir.TensorLoad) and str(node.ty.dtype) != str(total.dtype):
            raise NotAMatmulError(f"it computes in {node.ty.dtype}; cast each factor to {total.dtype}, then multiply")
    for buffer, indices in ((total, update.stmt.indices), *((load.source, load.indices) for load in loads)):
        if len(indices) != 2:
            raise NotAMatmulError(f"{buffer.name} has {len(indices)} dimensions, not 2; batches are not covered")
        if not update.covers(buffer, indices):
            raise NotAMatmulError(f"{buffer.name} is not indexed by two loop variables that cover it exactly")
    i, j = update.stmt.indices
    others = [loop.loop_var for loop in update.loops if identity(loop.loop_var) not in (identity(i), identity(j))]
    for a, b in (loads, loads[::-1]) if len(others) == 1 else ():
        for layout in Layout:
            a_indices, b_indices = [i, *others], [j, *others]
            if _same(a.indices, a_indices[:: 1 if layout.a_k_major else -1]):
                if _same(b.indices, b_indices[:: 1 if layout.b_k_major else -1]):
                    return a.source, b.source, layout
    raise NotAMatmulError("the factors do not share exactly one summed index, with one index of the result each")


def match_matmul(func: tirx.PrimFunc) -> Matmul:
    """Accepts a zeroed sum of products, optionally followed by a cast. Says what it could not match otherwise."""
    stores = _stores(func.body, (), {})
    updates = [store for store in stores if _factors(store.stmt)]
    if len(updates) != 1:
        raise NotAMatmulError(f"it has {len(updates)} statements of the form C[i, j] += A[i, k] * B[k, j], not one")
    (update,) = updates
    a, b, layout = _match_product(update)
    total, position = update.stmt.buffer, stores.index(update)
    before, after = stores[:position], stores[position + 1 :]

    if not (len(before) == 1 and _zeroes(before[0], update)):
        raise NotAMatmulError(f"{total.name} must be set to zero once before the sum, and nothing else done there")
    result = after[0].stmt.buffer if after else total
    if after and not (len(after) == 1 and _copies_out(after[0], update)):
        raise NotAMatmulError(f"what it does to {after[-1].stmt.buffer.name} after the sum is more than a cast")
    operands = (a, b, result)
    if sorted(map(identity, operands)) != sorted(map(identity, func.params)):
        raise NotAMatmulError("its parameters must be the two factors and the result, each once")
    if any(each.strides or not is_zero(each.elem_offset) or each.scope() != "global" for each in operands):
        raise NotAMatmulError("its buffers must be dense and in global memory, with no strides or offset")
    if a.dtype != b.dtype:
        raise NotAMatmulError(f"{a.name} is {a.dtype} and {b.name} is {b.dtype}; the factors must have one type")

    m, n = _shape(total)
    shape = Shape(m, n, _shape(a)[layout.a_k_major])
    types = (
        _dtype(a, INPUT_TYPES, "inputs"),
        _dtype(total, ACCUMULATOR_TYPES, "sums"),
        _dtype(result, OUTPUT_TYPES, "results"),
    )
    return Matmul(Gemm(shape, *types, layout), operands)


def _outside_the_sum(store: _Store, update: _Store) -> bool:
    """Whether every loop that the two stores share is one that indexes both their buffers alike."""
    shared = [loop.loop_var for loop in store.loops if any(loop.same_as(other) for other in update.loops)]
    pairs = list(zip(store.stmt.indices, update.stmt.indices, strict=False))
    return all(any(_same(pair, [variable] * 2) for pair in pairs) for variable in shared)


def _zeroes(store: _Store, update: _Store) -> bool:
    total, stmt = update.stmt.buffer, store.stmt
    if not (stmt.buffer.same_as(total) and is_zero(_uncast(stmt.value)) and store.covers(total, stmt.indices)):
        return False
    return _same(stmt.indices, update.stmt.indices) if store.is_init else _outside_the_sum(store, update)


def _copies_out(store: _Store, update: _Store) -> bool:
    stmt, total = store.stmt, update.stmt.buffer
    whole = store.covers(stmt.buffer, stmt.indices) and _shape(stmt.buffer) == _shape(total)
    return whole and _is_load(_uncast(stmt.value), total, stmt.indices) and _outside_the_sum(store, update)
