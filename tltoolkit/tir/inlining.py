"""Fold a function's elementwise stores into its one sum and its one result.

What is left is two statements that read only parameters, and the sum:

    total[i, j] = total[i, j] + (what came before, inlined)
    result[...] = (what came after, inlined)
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.declarations import thread_tag
from tltoolkit.tir.expressions import size_of
from tltoolkit.tir.ir import as_type_of, collect, identity, mentions, one_line, provably_equal, substitute
from tltoolkit.tir.stores import UNSCHEDULED, NotAMatmulError, Store, read_by, read_stores
from tltoolkit.tir.vectors import is_zero

_MOST_NODES = 3000
"""Inlining repeats a value for each of its uses, so a long chain of stores grows exponentially."""


@dataclass(frozen=True)
class Inlined:
    update: Store
    """The sum. Its buffer is a new one, that starts at zero."""
    result: Store


def inline_around_sum(func: tirx.PrimFunc) -> Inlined:
    """Raises NotAMatmulError, naming the statement that is neither elementwise nor the sum."""
    stores = read_stores(func)
    update, memory = _only_sum(stores), _Memory(func, stores)
    for store in stores:
        if store is update:
            inlined = memory.add_up(update)
        else:
            memory.define(_outside_the_sum(store, update))
    results = [memory.contents[identity(each)] for each in func.params if identity(each) in memory.contents]
    if len(results) != 1:
        names = " and ".join(each.stmt.buffer.name for each in results) or "none of its parameters"
        raise NotAMatmulError(f"it writes {names}, and a kernel has one result")
    return Inlined(inlined, results[0])


def _only_sum(stores: list[Store]) -> Store:
    sums = [each for each in stores if identity(each.stmt.buffer) in read_by(each.stmt) and each.repeating_loops]
    if not sums or (len(sums) > 1 and not any(map(_has_product, sums))):
        raise NotAMatmulError("it has no sum of the form C[i, j] += A[i, k] * B[k, j]")
    if len(sums) > 1:
        names = ", ".join(each.stmt.buffer.name for each in sums)
        raise NotAMatmulError(f"it has {len(sums)} reductions ({names}); give each a function of its own")
    if sums[0].when_zero:
        raise NotAMatmulError("no unconditional statement is of the form C[i, j] += A[i, k] * B[k, j]")
    return sums[0]


def _has_product(store: Store) -> bool:
    return any(read_by(each.a) and read_by(each.b) for each in collect(store.stmt.value, tirx.Mul))


def _outside_the_sum(store: Store, update: Store) -> Store:
    """A store on the sum's first step is as good as one before its loops."""
    if not store.when_zero:
        return store
    summed = {identity(loop.loop_var) for loop in update.repeating_loops}
    if set(map(identity, store.when_zero)) != summed or len(store.shared_loops(update)) != len(update.loops):
        raise NotAMatmulError(f"{store.stmt.buffer.name} must be set to zero once before the sum")
    first_step = {identity(each): as_type_of(each, 0) for each in store.when_zero}
    loops = tuple(loop for loop in store.loops if identity(loop.loop_var) not in summed)
    return Store(substitute(store.stmt, first_step), loops, is_init=store.is_init)


class _Memory:
    """What each buffer holds after the stores so far, as one store that fills it."""

    def __init__(self, func: tirx.PrimFunc, stores: list[Store]) -> None:
        self.contents: dict[int, Store] = {}
        self._inputs = set(map(identity, func.params)) - {identity(each.stmt.buffer) for each in stores}
        self._readers: defaultdict[int, list[tuple[Store, Any]]] = defaultdict(list)

    def define(self, store: Store) -> None:
        stmt, repeating = store.stmt, store.repeating_loops
        always_runs = all(isinstance(loop.extent, tirx.IntImm) and loop.extent.value > 0 for loop in repeating)
        if not always_runs or mentions(stmt.value, {identity(loop.loop_var) for loop in repeating}):
            raise NotAMatmulError(f"`{one_line(stmt)}` stores to an element more than once, and is not the sum")
        self._write(store, self._resolved(stmt.value, store))

    def add_up(self, update: Store) -> Store:
        """Afterwards its buffer holds the new sum, plus what it started from."""
        stmt, start = update.stmt, self.contents.get(identity(update.stmt.buffer))
        if start is None or not _meet_in_order(start, start.stmt.indices, update, stmt.indices):
            raise NotAMatmulError(f"{stmt.buffer.name} must be set to zero once before the sum")
        _require_ordered_steps(update, start)
        total = tirx.decl_buffer(stmt.buffer.shape, stmt.buffer.dtype, stmt.buffer.name)
        self._inputs.add(identity(total))
        value = self._resolved(substitute(stmt.value, {identity(stmt.buffer): total}), update)
        summed, first = tirx.BufferLoad(total, stmt.indices), _element(start, stmt.indices)
        self._write(update, summed if _is_zero_of_any_type(first) else tirx.Add(first, summed))
        return replace(update, stmt=tirx.BufferStore(total, value, stmt.indices))

    def _resolved(self, value: Any, reader: Store) -> Any:
        def resolve(load: Any) -> Any:
            key, name = identity(load.source), load.source.name
            if key in self._inputs:
                return load
            if (writer := self.contents.get(key)) is None:
                raise NotAMatmulError(f"`{one_line(reader.stmt)}` reads {name} before the function has written it")
            if not _meet_in_order(writer, writer.stmt.indices, reader, load.indices):
                raise NotAMatmulError(f"`{one_line(reader.stmt)}` reads {name} while its loops are still writing it")
            self._readers[key].append((reader, load.indices))
            return _element(writer, load.indices)

        resolved = tvm_ffi.structural_map(value, (tvm.ir.TensorLoad, resolve))
        if size_of(resolved) > _MOST_NODES:
            raise NotAMatmulError(f"with all before it inlined, `{one_line(reader.stmt)}` has over {_MOST_NODES} terms")
        return resolved

    def _write(self, store: Store, value: Any) -> None:
        stmt, key = store.stmt, identity(store.stmt.buffer)
        if not store.fills_its_buffer:
            problem = f"{stmt.buffer.name} is not indexed by loop variables that cover it exactly"
            raise NotAMatmulError(f"in `{one_line(stmt)}`, {problem}; {UNSCHEDULED}")
        earlier = [(each, each.stmt.indices) for each in [self.contents.get(key)] if each] + self._readers[key]
        if not all(_meet_in_order(*each, store, stmt.indices) for each in earlier):
            raise NotAMatmulError(f"`{one_line(stmt)}` overwrites elements that its loops still use")
        self.contents[key] = replace(store, stmt=tirx.BufferStore(stmt.buffer, value, stmt.indices))


def _element(definition: Store, indices: Any) -> Any:
    pairs = zip(definition.stmt.indices, indices, strict=True)
    return substitute(definition.stmt.value, {identity(own): as_type_of(own, index) for own, index in pairs})


def _is_zero_of_any_type(value: Any) -> bool:
    return _is_zero_of_any_type(value.value) if isinstance(value, tirx.Cast) else is_zero(value)


def _meet_in_order(first: Store, first_indices: Any, second: Store, second_indices: Any) -> bool:
    """Whether two accesses reach an element only in the same step of each loop that they share."""
    pairs = list(zip(first_indices, second_indices, strict=True))
    return all(
        any(one.same_as(loop.loop_var) and other.same_as(loop.loop_var) for one, other in pairs)
        or provably_equal(loop.extent, 1)
        for loop in first.shared_loops(second)
    )


def _require_ordered_steps(update: Store, start: Store) -> None:
    """Steps that run at once lose each other's terms, unless they are `threadIdx` and an `init` tells TVM."""
    for loop in update.repeating_loops:
        is_reduced_by_tvm = (thread_tag(loop) or "").startswith("threadIdx.") and start.is_init
        if loop.kind not in (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED) and not is_reduced_by_tvm:
            raise NotAMatmulError(f"the steps of the sum over {loop.loop_var.name} run at once; make that loop serial")
