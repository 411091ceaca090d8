"""Read the body of a vectorised loop as a flat list of guarded stores."""

from dataclasses import dataclass, field
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.tir.ir import collect, identity, is_pure, mentions, statements, substitute
from tltoolkit.tir.lanes import lanes_are_independent
from tltoolkit.tir.vectors import dtype_of
from tltoolkit.tir.views import Views

# TVM's passes for these annotations look for a block with exactly one store.
_RIGID_ANNOTATIONS = ("auto_copy", "manifest_shared_memory_local_stage")


class NotPlainError(Exception):
    """The loop does something other than bind, branch and store, or its lanes depend on each other."""


@dataclass(frozen=True)
class GuardedStore:
    guards: tuple[Any, ...]
    """Outermost first. Each may be evaluated only if those before it hold."""
    store: Any


@dataclass
class VectorLoop:
    """Bindings are substituted, and blocks dissolved, so that each store can move into loops of its own."""

    lane: Any
    extent: int
    views: Views
    stores: list[GuardedStore] = field(default_factory=list)
    registers: list[Any] = field(default_factory=list)
    """The local buffers, one element per lane, that the new loops need."""
    blocks: list[Any] = field(default_factory=list)
    """The blocks that were dissolved."""

    missing_types: tuple[str, ...] = ()
    """Those that the target lacks."""

    def has_vectors_of(self, dtype: str) -> bool:
        return dtype != "bool" and dtype not in self.missing_types

    def new_register(self, name: str, dtype: str) -> Any:
        self.registers.append(tirx.decl_buffer((self.extent,), dtype, name, scope="local"))
        return self.registers[-1]

    def varies(self, expression: Any) -> bool:
        return mentions(expression, {identity(self.lane)})


def read_vector_loop(loop: Any, enclosing_guards: list[Any], thread_variables: set[int], views: Views) -> VectorLoop:
    """`enclosing_guards` are the conditions of `if` statements that hold nothing but this loop."""
    calls = collect([loop, enclosing_guards], tvm.ir.Call)
    if not isinstance(loop.extent, tirx.IntImm) or loop.step is not None or not all(map(is_pure, calls)):
        raise NotPlainError
    if not lanes_are_independent(loop, views):
        raise NotPlainError
    lane = tirx.Var(loop.loop_var.name, loop.loop_var.ty)
    result = VectorLoop(lane, int(loop.extent), views)
    written = [views.storage(store.buffer) for store in collect(loop, tirx.BufferStore)]

    def may_change(expression: Any) -> bool:
        read = [views.storage(load.source) for load in collect(expression, tvm.ir.TensorLoad)]
        return any(one.may_be(other) for one in read for other in written)

    if may_change([enclosing_guards, loop.min]):
        raise NotPlainError
    values = {identity(loop.loop_var): loop.min + lane}

    def settled(expression: Any, guards: tuple[Any, ...]) -> Any:
        """An expression that can be evaluated again later. If the loop's stores could change it, it is saved now."""
        value = substitute(expression, values)
        if not may_change(value):
            return value
        if not tvm.ir.is_prim_expr(value) or dtype_of(value).lanes > 1:
            raise NotPlainError
        is_bool = str(value.ty.dtype) == "bool"
        saved = result.new_register("saved", "int32" if is_bool else str(value.ty.dtype))
        kept = tirx.Select(value, tirx.const(1), tirx.const(0)) if is_bool else value
        result.stores.append(GuardedStore(guards, tirx.BufferStore(saved, kept, [lane])))
        return tirx.NE(saved[lane], 0) if is_bool else saved[lane]

    def read_block(realize: Any, guards: tuple[Any, ...]) -> None:
        block, pairs = realize.block, list(zip(realize.block.iter_vars, realize.iter_values, strict=True))
        reducing = [(axis, value) for axis, value in pairs if axis.iter_type == tirx.IterVar.CommReduce]
        is_rigid = any(word in str(key) for key in block.annotations for word in _RIGID_ANNOTATIONS)
        if (
            block.alloc_buffers
            or block.match_buffers
            or is_rigid
            or mentions([v for _, v in reducing], thread_variables)
        ):
            raise NotPlainError
        result.blocks.append(block)
        if not (isinstance(realize.predicate, tirx.IntImm) and realize.predicate.value):
            guards = (*guards, settled(realize.predicate, guards))
        values.update({identity(axis.var): settled(value, guards) for axis, value in pairs})
        read(block.init, (*guards, *(tirx.EQ(values[identity(axis.var)], axis.dom.min) for axis, _ in reducing)))
        read(block.body, guards)

    def read(body: Any, guards: tuple[Any, ...]) -> None:
        for stmt in statements(body):
            if isinstance(stmt, tirx.BufferStore) and dtype_of(stmt.value).lanes == 1:
                result.stores.append(GuardedStore(guards, substitute(stmt, values)))
            elif isinstance(stmt, tirx.Bind):
                values[identity(stmt.var)] = settled(stmt.value, guards)
            elif isinstance(stmt, tirx.IfThenElse):
                condition = settled(stmt.condition, guards)
                read(stmt.then_case, (*guards, condition))
                read(stmt.else_case, (*guards, tirx.Not(condition)))
            elif isinstance(stmt, s_tir.SBlockRealize):
                read_block(stmt, guards)
            else:
                raise NotPlainError

    read(loop.body, tuple(enclosing_guards))
    return result
