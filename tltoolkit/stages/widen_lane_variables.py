"""Give each lane of a vectorised loop its own variables."""

# %% [markdown]
# # Variables in vectorised loops
#
# TVM's vectoriser turns each statement of a loop into one statement on vectors. A variable of the loop's body is not
# widened with them, so all lanes share it and the last one wins: `v = A[i]; B[i] = v` fills B with A's last element.
# Nothing warns of it.
#
# `WidenLaneVariables` accepts any PrimFunc before lowering. It gives such a variable, a scalar or a small local array,
# one more axis, with an element for each lane.

# %%
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.tir.ir import bodies_of, collect, identity, op_name, sequence, statements, with_bodies

_MOST_ELEMENTS = 16
"""Of one lane's array. Every lane's copy is live at once, and has to fit in registers."""

# %% [markdown]
# ## The pass
#
# A variable can be widened if it is declared anywhere in the loop's body, the loop takes no address and holds no block,
# and the number of lanes is a constant. Otherwise [the loop becomes serial](serialize_unsafe_loops.md). So does a loop
# whose lanes share a variable that is declared outside it.


# %%
def is_small_variable(buffer: Any) -> bool:
    is_constant = all(isinstance(extent, tirx.IntImm) for extent in buffer.shape)
    return is_constant and prod(map(int, buffer.shape)) <= _MOST_ELEMENTS and buffer.scope() == "local"


def without_allocations(body: list[Any]) -> list[Any]:
    return [
        with_bodies(stmt, [without_allocations(each) for each in bodies]) if (bodies := bodies_of(stmt)) else stmt
        for stmt in body
        if not isinstance(stmt, tirx.AllocBuffer)
    ]


def per_lane(loop: Any) -> Any:
    if loop.kind != tirx.ForKind.VECTORIZED or not isinstance(loop.extent, tirx.IntImm):
        return loop
    declared = [each.buffer for each in collect(loop, tirx.AllocBuffer)]
    handed_out = any(op_name(call) in ("buffer_data", "address_of") for call in collect(loop, tvm.ir.Call))
    if not declared or not all(map(is_small_variable, declared)) or handed_out or collect(loop, s_tir.SBlock):
        return loop

    def long_axes(buffer: Any, values: Any) -> list[Any]:
        return [value for extent, value in zip(buffer.shape, values, strict=True) if int(extent) != 1]

    wide = {
        identity(old): tirx.decl_buffer((*long_axes(old, old.shape), loop.extent), old.dtype, old.name, scope="local")
        for old in declared
    }
    lane = loop.loop_var - loop.min

    def load(old: Any) -> Any:
        new = wide.get(identity(old.source))
        return old if new is None else tirx.BufferLoad(new, [*long_axes(old.source, old.indices), lane])

    def store(old: Any) -> Any:
        new = wide.get(identity(old.buffer))
        return old if new is None else tirx.BufferStore(new, old.value, [*long_axes(old.buffer, old.indices), lane])

    body = sequence(without_allocations(statements(loop.body)))
    widened = tvm_ffi.structural_map(body, [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store)])
    return tirx.SeqStmt([*map(tirx.AllocBuffer, wide.values()), with_bodies(loop, [statements(widened)])])


def WidenLaneVariables() -> Any:
    """TVM's vectoriser lets all lanes share a variable, so the last one wins. Give each lane its own."""

    def run(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
        if all(loop.kind != tirx.ForKind.VECTORIZED for loop in collect(func.body, tirx.For)):
            return func
        return func.with_body(tvm_ffi.structural_map(func.body, (tirx.For, per_lane)))

    return tirx.transform.prim_func_pass(run, opt_level=0, name="tltoolkit.WidenLaneVariables")


# %% [markdown]
# ## Before and after

# %%
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.demonstration import show_pass

    @T.prim_func
    def example(source: T.handle, target: T.handle) -> None:
        Source = T.match_buffer(source, (4,), "int32")
        Target = T.match_buffer(target, (4,), "int32")
        for i in T.vectorized(4):
            value: T.int32 = Source[i]
            Target[i] = value

    show_pass(example, WidenLaneVariables())
