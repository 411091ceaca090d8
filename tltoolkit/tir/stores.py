"""Read a function of loops and blocks as a flat list of stores, each in terms of the loops around it."""

from dataclasses import dataclass, replace
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.errors import InputError
from tltoolkit.tir.ir import collect, identity, mentions, one_line, provably_equal, statements, substitute
from tltoolkit.tir.vectors import is_zero

UNSCHEDULED = "pass the function as it was before any split or fuse"


class NotAMatmulError(InputError):
    def __str__(self) -> str:
        return f"this is not a matmul that we can take: {self.args[0]}"


@dataclass(frozen=True)
class Store:
    stmt: Any
    loops: tuple[Any, ...]
    when_zero: tuple[Any, ...] = ()
    """It runs only while all of these are 0, as a block's `init` does, or a store under `if k == 0`."""
    is_init: bool = False

    @property
    def fills_its_buffer(self) -> bool:
        """Whether each index is a loop variable of its own that runs over the whole axis, or 0 in an axis of one."""
        extents = {identity(loop.loop_var): loop.extent for loop in self.loops}
        for index, size in zip(self.stmt.indices, self.stmt.buffer.shape, strict=True):
            extent = 1 if is_zero(index) else extents.pop(identity(index), None)
            if extent is None or not provably_equal(extent, size):
                return False
        return True

    @property
    def repeating_loops(self) -> list[Any]:
        """Those whose steps all store to the same element."""
        return [loop for loop in self.loops if not mentions(self.stmt.indices, {identity(loop.loop_var)})]

    def shared_loops(self, other: "Store") -> list[Any]:
        return [loop for loop in self.loops if any(loop.same_as(each) for each in other.loops)]


def read_stores(func: tirx.PrimFunc) -> list[Store]:
    """In program order. Raises NotAMatmulError for anything but loops, blocks, bindings and stores."""
    stores = _stores(tvm_ffi.structural_map(func.body, (tirx.Let, _without_let)), (), {})
    parameters = set(map(identity, func.params))
    for key, buffer in {identity(each.stmt.buffer): each.stmt.buffer for each in stores}.items():
        if key not in parameters and all(provably_equal(size, 1) for size in buffer.shape):
            stores = _spread_scalar(stores, buffer)
    return stores


def _without_let(let: Any) -> Any:
    return substitute(let.body, {identity(let.var): let.value})


def _stores(body: Any, loops: tuple[Any, ...], values: dict[int, Any], when_zero: tuple[Any, ...] = ()) -> list[Store]:
    found = []
    for stmt in statements(body):
        if isinstance(stmt, tirx.For):
            _require_plain_loop(stmt, loops, values)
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
            found.append(Store(substitute(stmt, values), loops, when_zero))
        elif isinstance(stmt, tirx.Bind) and not written_by(body) & read_by(stmt.value):
            values = values | {identity(stmt.var): substitute(stmt.value, values)}
        elif isinstance(stmt, tirx.Bind) and isinstance(stmt.var.ty, tvm.ir.PrimType):
            # What it reads is overwritten in its scope, so it is a variable that holds the value of this moment.
            scalar = tirx.decl_buffer((1,), stmt.var.ty.dtype, stmt.var.name)
            found.append(Store(tirx.BufferStore(scalar, substitute(stmt.value, values), [0]), loops, when_zero))
            values = values | {identity(stmt.var): tirx.BufferLoad(scalar, [0])}
        elif not isinstance(stmt, tirx.AllocBuffer):
            raise NotAMatmulError(f"it holds {type(stmt).__name__} statements, not only loops and stores")
    return found


def _require_plain_loop(loop: Any, outer: tuple[Any, ...], values: dict[int, Any]) -> None:
    steps_by_one = loop.step is None or provably_equal(loop.step, 1)
    varies = read_by(loop.extent) or mentions(loop.extent, {*values, *(identity(each.loop_var) for each in outer)})
    if varies or not (is_zero(loop.min) and steps_by_one):
        raise NotAMatmulError(f"the loop over {loop.loop_var.name} does not count from 0 to a size of the arguments")


def _require_plain_block(realize: Any, axes_and_values: list[tuple[Any, Any]], loops: tuple[Any, ...]) -> None:
    name = f"block {realize.block.name_hint}"
    if not (isinstance(realize.predicate, tirx.IntImm) and realize.predicate.value):
        raise NotAMatmulError(f"{name} has a predicate; {UNSCHEDULED}")
    for match in realize.block.match_buffers:
        raise NotAMatmulError(f"{name} makes {match.buffer.name} a view of {match.source.source.name}; use that itself")
    analyzer, extents = tvm.sym.Analyzer(), {identity(loop.loop_var): loop.extent for loop in loops}
    for loop in loops:
        analyzer.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent))
    # TVM simplifies by an axis's domain, and runs an `init` where the summed axes are at its start.
    for axis, value in axes_and_values:
        end = extents.get(identity(value))
        fits = analyzer.can_prove(value < axis.dom.extent if end is None else end <= axis.dom.extent)
        if not (is_zero(axis.dom.min) and fits):
            raise NotAMatmulError(f"the domain of {axis.var.name} in {name} must start at 0 and hold all its values")


def written_by(root: Any) -> set[int]:
    return {identity(store.buffer) for store in collect(root, tirx.BufferStore)}


def read_by(root: Any) -> set[int]:
    return {identity(load.source) for load in collect(root, tvm.ir.TensorLoad)}


def _spread_scalar(stores: list[Store], scalar: Any) -> list[Store]:
    """Give a variable, such as `s` in `s = 0; for k: s += ...; C[i, j] = s`, an element for each step of its loops."""
    first, *others = (each for each in stores if identity(scalar) in read_by(each.stmt) | written_by(each.stmt))
    loops = [loop for loop in first.loops if not any(loop.loop_var.same_as(each) for each in first.when_zero)]
    if identity(scalar) in read_by(first.stmt) or any(len(each.shared_loops(first)) < len(loops) for each in others):
        return stores
    spread = tirx.decl_buffer([loop.extent for loop in loops], scalar.dtype, scalar.name)
    indices = [loop.loop_var for loop in loops]

    def spread_load(load: Any) -> Any:
        return tirx.BufferLoad(spread, indices) if load.source.same_as(scalar) else load

    def spread_store(store: Any) -> Any:
        return tirx.BufferStore(spread, store.value, indices) if store.buffer.same_as(scalar) else store

    return [
        replace(each, stmt=spread_store(tvm_ffi.structural_map(each.stmt, (tvm.ir.TensorLoad, spread_load))))
        for each in stores
    ]
