"""Recognise a plain matmul in a user's function, whatever its names, loop order and operand order."""

from dataclasses import dataclass, replace
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.compiler.declarations import require_known_declarations, thread_tag
from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm, Shape
from tltoolkit.isa.dtypes import ACCUMULATOR_TYPES, INPUT_TYPES, OUTPUT_TYPES, DType
from tltoolkit.isa.instructions import UNTABLED_TYPES
from tltoolkit.isa.layouts import Layout
from tltoolkit.tir.ir import collect, identity, one_line, statements, substitute
from tltoolkit.tir.storage import is_transposed
from tltoolkit.tir.tensor_cores import multiplies
from tltoolkit.tir.vectors import is_zero

_UNSCHEDULED = "pass the function as it was before any split or fuse"


class NotAMatmulError(InputError):
    def __str__(self) -> str:
        return f"this is not a plain matmul: {self.args[0]}"


@dataclass(frozen=True)
class Matmul:
    gemm: Gemm
    operands: tuple[Any, Any, Any]
    """The parameters that are A, B and C. The GEMM is about their memory, in which one may lie transposed."""


@dataclass(frozen=True)
class _Store:
    """A store in terms of loop variables, and the loops around it."""

    stmt: Any
    loops: tuple[Any, ...]
    when_zero: tuple[Any, ...] = ()
    """It runs only while all of these are 0, as a block's `init` does, or a store under `if k == 0`."""
    is_init: bool = False

    def covers(self, buffer: Any, indices: Any) -> bool:
        """Whether the indices are distinct loop variables that run over the whole buffer."""
        extents = {identity(loop.loop_var): int(loop.extent) for loop in self.loops}
        distinct = len({identity(index) for index in indices}) == len(indices)
        return distinct and [extents.get(identity(index)) for index in indices] == _shape(buffer)


def _stores(body: Any, loops: tuple[Any, ...], values: dict[int, Any], when_zero: tuple[Any, ...] = ()) -> list[_Store]:
    found = []
    for stmt in statements(body):
        if isinstance(stmt, tirx.For):
            steps_by_one = stmt.step is None or (isinstance(stmt.step, tirx.IntImm) and stmt.step.value == 1)
            if not (isinstance(stmt.extent, tirx.IntImm) and is_zero(stmt.min) and steps_by_one):
                raise NotAMatmulError(f"the loop over {stmt.loop_var.name} does not count from 0 to a constant")
            found += _stores(stmt.body, (*loops, stmt), values, when_zero)
        elif isinstance(stmt, s_tir.SBlockRealize):
            block = stmt.block
            pairs = list(zip(block.iter_vars, (substitute(each, values) for each in stmt.iter_values), strict=True))
            _require_plain_block(stmt, pairs, loops)
            inner = values | {identity(axis.var): value for axis, value in pairs}
            summed = (value for axis, value in pairs if axis.iter_type == tirx.IterVar.CommReduce)
            found += [replace(each, is_init=True) for each in _stores(block.init, loops, inner, (*when_zero, *summed))]
            found += _stores(block.body, loops, inner, when_zero)
        elif isinstance(stmt, tirx.IfThenElse):
            test = substitute(stmt.condition, values)
            if not (isinstance(test, tirx.EQ) and is_zero(test.b) and stmt.else_case is None):
                raise NotAMatmulError(f"it branches on `{one_line(stmt.condition)}`")
            found += _stores(stmt.then_case, loops, values, (*when_zero, test.a))
        elif isinstance(stmt, tirx.BufferStore):
            found.append(_Store(substitute(stmt, values), loops, when_zero))
        elif isinstance(stmt, tirx.Bind) and not _written(body) & _read(stmt.value):
            values = values | {identity(stmt.var): substitute(stmt.value, values)}
        elif not isinstance(stmt, tirx.AllocBuffer):
            raise NotAMatmulError(f"it holds {type(stmt).__name__} statements, not only loops and stores")
    return found


def _require_plain_block(realize: Any, axes_and_values: list[tuple[Any, Any]], loops: tuple[Any, ...]) -> None:
    name = f"block {realize.block.name_hint}"
    if not (isinstance(realize.predicate, tirx.IntImm) and realize.predicate.value):
        raise NotAMatmulError(f"{name} has a predicate; {_UNSCHEDULED}")
    for match in realize.block.match_buffers:
        raise NotAMatmulError(f"{name} makes {match.buffer.name} a view of {match.source.source.name}; use that itself")
    analyzer = tvm.sym.Analyzer()
    for loop in loops:
        analyzer.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent))
    # TVM simplifies by an axis's domain, and runs an `init` where the summed axes are at its start.
    for axis, value in axes_and_values:
        if not (is_zero(axis.dom.min) and analyzer.can_prove(value < axis.dom.extent)):
            raise NotAMatmulError(f"the domain of {axis.var.name} in {name} must start at 0 and hold all its values")


def _written(root: Any) -> set[int]:
    return {identity(store.buffer) for store in collect(root, tirx.BufferStore)}


def _read(root: Any) -> set[int]:
    return {identity(load.source) for load in collect(root, tvm.ir.TensorLoad)}


def _shape(buffer: Any) -> list[int]:
    if not all(isinstance(extent, tirx.IntImm) for extent in buffer.shape):
        raise NotAMatmulError(f"the shape of {buffer.name} is not constant; specialise the function first")
    return [int(extent) for extent in buffer.shape]


def _uncast(value: Any) -> Any:
    return _uncast(value.value) if isinstance(value, tirx.Cast) else value


def _same(left: Any, right: Any) -> bool:
    return list(map(identity, left)) == list(map(identity, right))


def _is_load(value: Any, buffer: Any, indices: Any) -> bool:
    if not (isinstance(value, tvm.ir.TensorLoad) and value.source.same_as(buffer)):
        return False
    return all(tvm_ffi.structural_equal(*pair) for pair in zip(value.indices, indices, strict=True))


def _factors(store: Any) -> list[Any] | None:
    """The two loads of `C[...] = C[...] + X[...] * Y[...]`."""
    if isinstance(store.value, tirx.Add):
        for total, term in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
            if _is_load(total, store.buffer, store.indices) and isinstance(product := _uncast(term), tirx.Mul):
                loads = [_uncast(product.a), _uncast(product.b)]
                return loads if all(isinstance(load, tvm.ir.TensorLoad) for load in loads) else None
    return None


def _dtype(buffer: Any, choices: tuple[DType, ...], verb: str) -> DType:
    for dtype in choices:
        if dtype.storage == str(buffer.dtype):
            return dtype
    ours = choices is OUTPUT_TYPES or str(buffer.dtype) in UNTABLED_TYPES
    who = f"tltoolkit has no kernel that {verb}" if ours else f"no Tensor Core instruction {verb}"
    names = ", ".join(each.storage for each in choices)
    raise InputError(f"{who} {buffer.dtype}, the type of {buffer.name}; use one of {names}")


def _with_loads(root: Any, buffer: Any, value_at: Any) -> Any:
    """Replace each load of a buffer by `value_at(indices)`."""
    rule = (tvm.ir.TensorLoad, lambda load: value_at(load.indices) if load.source.same_as(buffer) else load)
    return tvm_ffi.structural_map(root, rule)


def _inline_copy(copy: _Store, update: _Store, params: set[int]) -> _Store | None:
    """The update, reading through a cast or transpose that has loops of its own. None if `copy` is anything else."""
    stmt, source = copy.stmt, _uncast(copy.stmt.value)
    if not (isinstance(source, tvm.ir.TensorLoad) and identity(source.source) in params):
        return None
    if identity(stmt.buffer) in params or copy.when_zero or _shared_loops(copy, update):
        return None
    if len(copy.loops) != len(stmt.indices) or not copy.covers(stmt.buffer, stmt.indices):
        return None

    def value_at(indices: Any) -> Any:
        return substitute(stmt.value, dict(zip(map(identity, stmt.indices), indices, strict=True)))

    return replace(update, stmt=_with_loads(update.stmt, stmt.buffer, value_at))


def _spread_scalar_sum(stores: list[_Store], params: set[int]) -> list[_Store]:
    """Turn `s = 0; for k: s += ...; C[i, j] = s` into the same with an element of `s` for each of C."""
    if len(stores) < 3 or identity(total := stores[-2].stmt.buffer) in params or _shape(total) not in ([], [1]):
        return stores
    *_, zero, update, out = stores
    if not (_same(zero.loops, out.loops) and _same(update.loops[:-1], out.loops)):
        return stores
    spread, indices = tirx.decl_buffer(out.stmt.buffer.shape, total.dtype, total.name), out.stmt.indices

    def rewritten(stmt: Any) -> Any:
        value = _with_loads(stmt.value, total, lambda _: spread[tuple(indices)])
        if stmt.buffer.same_as(total):
            return tirx.BufferStore(spread, value, indices)
        return tirx.BufferStore(stmt.buffer, value, stmt.indices)

    return [*stores[:-3], *(replace(each, stmt=rewritten(each.stmt)) for each in (zero, update, out))]


def _match_product(update: _Store) -> tuple[Any, Any, Layout]:
    total, loads = update.stmt.buffer, _factors(update.stmt) or []
    # Tensor Cores multiply exactly. A narrower product, or a cast to anything but the sum's type, is another function.
    for node in collect(update.stmt.value, (tirx.Mul, tirx.Cast)):
        if collect(node, tvm.ir.TensorLoad) and str(node.ty.dtype) != str(total.dtype):
            raise NotAMatmulError(f"it computes in {node.ty.dtype}; cast each factor to {total.dtype}, then multiply")
    for buffer, indices in ((total, update.stmt.indices), *((load.source, load.indices) for load in loads)):
        if len(indices) != 2:
            remedy = "batches are not covered" if len(indices) > 2 else "give it rows and columns"
            raise NotAMatmulError(f"{buffer.name} is {len(indices)}-D, not 2-D; {remedy}")
        if not update.covers(buffer, indices):
            remedy = f"; {_UNSCHEDULED}" if len(update.loops) != 3 else ""
            raise NotAMatmulError(f"{buffer.name} is not indexed by two loop variables that cover it exactly{remedy}")
    i, j = update.stmt.indices
    others = [loop.loop_var for loop in update.loops if identity(loop.loop_var) not in (identity(i), identity(j))]
    for a, b in (loads, loads[::-1]) if len(others) == 1 else ():
        for layout in Layout:
            a_indices, b_indices = [i, *others], [j, *others]
            if _same(a.indices, a_indices[:: 1 if layout.a_k_major else -1]):
                if _same(b.indices, b_indices[:: 1 if layout.b_k_major else -1]):
                    return a.source, b.source, layout
    raise NotAMatmulError("the factors do not share exactly one summed index, with one index of the result each")


def _only_update(stores: list[_Store]) -> _Store:
    updates = [store for store in stores if _factors(store.stmt)]
    if len(updates) > 1:
        raise NotAMatmulError(f"it has {len(updates)} sums of products; give each a function of its own")
    if not updates or updates[0].when_zero:
        near = [store.stmt for store in stores if identity(store.stmt.buffer) in _read(store.stmt.value)]
        subject = f"`{one_line(near[0])}` is not" if near and not updates else "no unconditional statement is"
        raise NotAMatmulError(f"{subject} of the form C[i, j] += A[i, k] * B[k, j]")
    return updates[0]


def match_matmul(func: tirx.PrimFunc) -> Matmul:
    """Accepts a zeroed sum of products, with casts and transposes before it and a cast after it.

    Says what it could not match otherwise.
    """
    if multiplies(func):
        raise InputError("the function is already tensorized; build it as it is")
    for buffer in (store.buffer for store in collect(func, tirx.BufferStore)):
        _shape(buffer)  # a dynamic shape is the cause that a loop's extent would only hint at
    params = set(map(identity, func.params))
    stores = _spread_scalar_sum(_stores(func.body, (), {}), params)
    position = stores.index(update := _only_update(stores))
    total, before, after = update.stmt.buffer, [], stores[position + 1 :]
    for store in reversed(stores[:position]):
        written_once = sum(each.stmt.buffer.same_as(store.stmt.buffer) for each in stores) == 1
        if written_once and (inlined := _inline_copy(store, update, params)):
            update = inlined
        else:
            before.append(store)
    a, b, layout = _match_product(update)

    for stmt in (each.stmt for each in before if not each.stmt.buffer.same_as(total)):
        raise NotAMatmulError(f"`{one_line(stmt)}` precedes the sum, and is no cast or transpose of a parameter")
    if not (len(before) == 1 and _zeroes(before[0], update)):
        raise NotAMatmulError(f"{total.name} must be set to zero once before the sum")
    result = after[0].stmt.buffer if after else total
    for index, store in enumerate(after):
        if index or not _copies_out(store, update):
            raise NotAMatmulError(
                f"`{one_line(store.stmt)}` follows the sum, where only one cast may; give it a function of its own"
            )
    operands = (a, b, result)
    if sorted(map(identity, operands)) != sorted(map(identity, func.params)):
        raise NotAMatmulError("its parameters must be the two factors and the result, each once")
    if identity(total) in params and not total.same_as(result):
        raise NotAMatmulError(f"it sums into {total.name}, which is also a factor")
    _require_ordered_sum(update, before[0])
    if a.dtype != b.dtype:
        raise NotAMatmulError(f"{a.name} is {a.dtype} and {b.name} is {b.dtype}; the factors must have one type")

    m, n = _shape(total)
    shape = Shape(m, n, _shape(a)[layout.a_k_major])
    types = (
        _dtype(a, INPUT_TYPES, "multiplies"),
        _dtype(total, ACCUMULATOR_TYPES, "sums in"),
        _dtype(result, OUTPUT_TYPES, "stores"),
    )
    require_known_declarations(func)
    return _as_stored(Matmul(Gemm(shape, *types, layout), operands))


def _as_stored(matmul: Matmul) -> Matmul:
    """A column-major factor is a transposed one. A column-major result is the product of both transposes, swapped."""
    (a, b, result), gemm = matmul.operands, matmul.gemm
    a_k_major, b_k_major = gemm.layout.a_k_major != is_transposed(a), gemm.layout.b_k_major != is_transposed(b)
    if not is_transposed(result):
        return Matmul(replace(gemm, layout=Layout.of(a_k_major, b_k_major)), (a, b, result))
    m, n, k = gemm.shape
    return Matmul(replace(gemm, shape=Shape(n, m, k), layout=Layout.of(b_k_major, a_k_major)), (b, a, result))


def _summed_loops(update: _Store) -> list[Any]:
    return [loop for loop in update.loops if not any(loop.loop_var.same_as(i) for i in update.stmt.indices)]


def _require_ordered_sum(update: _Store, zero: _Store) -> None:
    """Steps that run at once lose each other's terms, unless they are `threadIdx` and an `init` tells TVM."""
    for loop in _summed_loops(update):
        is_reduced_by_tvm = (thread_tag(loop) or "").startswith("threadIdx.") and zero.is_init
        if loop.kind not in (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED) and not is_reduced_by_tvm:
            raise NotAMatmulError(f"the steps of the sum over {loop.loop_var.name} run at once; make that loop serial")


def _shared_loops(store: _Store, update: _Store) -> list[Any]:
    return [loop.loop_var for loop in store.loops if any(loop.same_as(other) for other in update.loops)]


def _outside_the_sum(store: _Store, update: _Store) -> bool:
    """Whether every loop that the two stores share is one that indexes both their buffers alike."""
    pairs = list(zip(store.stmt.indices, update.stmt.indices, strict=False))
    alike = all(any(_same(pair, [variable] * 2) for pair in pairs) for variable in _shared_loops(store, update))
    return alike and not store.when_zero and all(int(loop.extent) > 0 for loop in store.loops)


def _zeroes(store: _Store, update: _Store) -> bool:
    total, stmt = update.stmt.buffer, store.stmt
    if not (is_zero(_uncast(stmt.value)) and store.covers(total, stmt.indices)):
        return False
    summed = [loop.loop_var for loop in _summed_loops(update)]
    on_first_step = _same(store.when_zero, summed) and _same(store.loops, update.loops)
    return (on_first_step and _same(stmt.indices, update.stmt.indices)) or _outside_the_sum(store, update)


def _copies_out(store: _Store, update: _Store) -> bool:
    stmt, total = store.stmt, update.stmt.buffer
    whole = store.covers(stmt.buffer, stmt.indices) and _shape(stmt.buffer) == _shape(total)
    value = stmt.value.value if isinstance(stmt.value, tirx.Cast) else stmt.value  # a second cast would round twice
    return whole and _is_load(value, total, stmt.indices) and _outside_the_sum(store, update)
