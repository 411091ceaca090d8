"""Give each lane of a vectorised loop its own variables."""

# %% [markdown]
# # Variables in vectorised loops
#
# Marking a loop `T.vectorized` asks TVM to run its iterations, the *lanes*, at once, as operations on a vector type
# such as `int4`. A variable that is declared in the loop's body should then become a vector too, with one value for
# each lane. TVM [leaves it as it is][allocation]. All lanes write the one variable, and the last of them wins. So
# `value = A[i]; B[i] = value` fills B with the last element of A, and nothing warns of it.
#
# [allocation]: tvm:src/tirx/transform/vectorize_loop.cc#L975 "const AllocBufferNode* op"
#
# `WidenLaneVariables` gives such a variable, a scalar or a small local array, one more axis with an element for each
# lane.

# %% [markdown]
# ## Before and after
#
# One thread copies four integers by way of a variable. We run the kernel on the CPU, with 10, 20, 30 and 40 as its
# input.

# %% tags=["fold"]
if __name__ == "__main__":
    import numpy as np
    from tvm.script import tirx as T

    from tltoolkit.compiler.demonstration import both_builds, show, show_change
    from tltoolkit.stages import widen_lane_variables as stage

    @T.prim_func(s_tir=True)
    def example(source: T.handle, target: T.handle) -> None:
        Source = T.match_buffer(source, (4,), "int32")
        Target = T.match_buffer(target, (4,), "int32")
        _thread = T.launch_thread("threadIdx.x", 1)
        for i in T.vectorized(4):
            value: T.int32 = Source[i]
            Target[i] = value

    show_change(example, stage.WidenLaneVariables())
    for built, kernel in both_builds(example, "sm_89").items():
        run = kernel.simulate(np.array([10, 20, 30, 40], np.int32), np.zeros(4, np.int32))
        show(f"the copy, {built}", str(run.buffers[1]))

# %% [markdown]
# `value` is now an array of four, declared before the loop and indexed by the lane. The loop is still vectorised, and
# now copies all four numbers.
#
# ## The proof
#
# With the pass, such a copy loads all four elements, as one vector:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/variables.py:copy_through_variable"
# count = { "ld.global" = 1, "ld.global.v4" = 1, "st.global.v4" = 1 }
# ```
#
# From TVM's own pipeline it stores four elements, but loads only one:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/variables.py:copy_through_variable"
# pipeline = "s_tir"
# count = { "ld.global" = 1, "st.global.v4" = 1 }
# forbid = ["ld.global.v4"]
# ```
#
# ## The code
#
# The pass accepts any TVM function (a PrimFunc) before lowering. To TVM a scalar variable is a buffer of one element.
# So the pass finds each buffer that is allocated anywhere in the loop's body, allocates a wider one before the loop,
# and adds the lane's number to the indices of every load and store.

# %%
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.tir.ir import bodies_of, collect, identity, op_name, sequence, statements, with_bodies

_MOST_ELEMENTS = 16
"""The largest array that we widen. Every lane's copy is live at once, and all have to fit in registers."""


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
# ## Limits
#
# A loop's variables are widened only if the number of lanes is a constant, each variable has at most 16 elements, and
# the loop takes no address and holds no schedulable block. Otherwise [the loop becomes
# serial](serialize_unsafe_loops.md). So does a loop whose lanes share a variable that is declared outside it.
