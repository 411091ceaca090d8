"""Make serial each vectorised loop that TVM would get wrong."""

# %% [markdown]
# # Loops that cannot be vectorised
#
# Marking a loop `T.vectorized` asks TVM to run its iterations, the *lanes*, at once, as operations on a vector type
# such as `float4`. A C compiler would first check that this computes the same as the loop. [TVM does not
# check][vectorize]. It turns each statement into one statement on vectors, whatever the lanes do to each other. So
# `Sum[0] = Sum[0] + A[i]` adds only the last lane, and nothing warns of it.
#
# [vectorize]: tvm:src/tirx/transform/vectorize_loop.cc#L1125 "return Vectorizer("
#
# `SerializeUnsafeLoops` makes the check. A loop stays vectorised only if we can prove that it then computes what the
# plain, serial loop computes. Any other becomes serial, which is slower but right.

# %% [markdown]
# ## Before and after
#
# In the first loop, each lane doubles its own element. The second is a running sum, in which each lane reads what the
# lane before it wrote. We run the kernel on the CPU, with both rows of `Values` set to ones.

# %% tags=["fold"]
if __name__ == "__main__":
    import numpy as np
    from tvm.script import tirx as T

    from tltoolkit.compiler.demonstration import both_builds, show, show_change
    from tltoolkit.stages import serialize_unsafe_loops as stage

    @T.prim_func(s_tir=True)
    def example(values: T.handle) -> None:
        Values = T.match_buffer(values, (2, 8), "int32")
        for _thread in T.thread_binding(1, "threadIdx.x"):
            for i in T.vectorized(4):
                Values[0, i] = Values[0, i] * 2
            for j in T.vectorized(4):
                Values[1, j + 4] = Values[1, j + 4] + Values[1, j + 3]

    show_change(example, stage.SerializeUnsafeLoops())
    for built, kernel in both_builds(example, "sm_89").items():
        show(f"the second row, {built}", str(kernel.simulate(np.ones((2, 8), np.int32)).buffers[0][1]))

# %% [markdown]
# The pass leaves the first loop alone, and makes the second a plain `range`. As a vector, all four lanes read the old
# ones before any lane writes, so each gets 2. The serial loop counts up, as the source says.
#
# ## The proof
#
# Another unsafe loop stores four floats at an address that is 4 bytes past a multiple of 16. With the pass they are
# four separate stores:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:unaligned_store"
# count = { "st.global" = 4 }
# forbid = ["st.global.v4"]
# ```
#
# TVM's own pipeline stores them as one vector, which needs an aligned address:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:unaligned_store"
# pipeline = "s_tir"
# expect = ["st.global.v4"]
# ```
#
# ## The code
#
# The pass accepts any TVM function (a PrimFunc) before lowering. It runs after
# [`WidenLaneVariables`](widen_lane_variables.md) and [`DecoupleTypeCast`](decouple_type_cast.md), which rewrite some
# unsafe loops so that they can stay vectorised.

# %%
from collections import Counter
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.stages.decouple_type_cast import cuda_can_print
from tltoolkit.tir.ir import collect, identity, may_be_cuda, mentions, op_name
from tltoolkit.tir.lanes import consecutive_alignment, lane_stride, lanes_are_independent
from tltoolkit.tir.vectors import is_zero
from tltoolkit.tir.views import Views, bindings_in, expand

_MOST_INDEX_LANES = 4
"""CUDA computes with vectors of indices up to this long."""
_MOST_STRIDED_LANES = 8

# %% [markdown]
# ### What is unsafe on every target
#
# No lane may touch what another writes, through any view of that memory. `lanes_are_independent` in `tir/lanes.py`
# tries to prove that. It gives up on a call with effects, and on an update at an index that is itself loaded from
# memory.
#
# Even a loop with independent lanes can go wrong, through two faults of TVM's vectoriser.
#
# - It [leaves an allocation in the loop as it is][allocation], so all lanes share one copy of that buffer. The same
#   happens to a buffer that a block further out owns, if only the loop uses it: lowering [moves it into the
#   loop][locate], and [shrinks it to one lane's part][compact].
# - A statement that has no vector form, such as an `if` on the lane's number, is [put in a serial loop of its
#   own][scalar]. There it loses the variables that the vectorised loop bound before it.
#
# [allocation]: tvm:src/tirx/transform/vectorize_loop.cc#L975 "const AllocBufferNode* op"
# [locate]: tvm:python/tvm/s_tir/transform/transform.py#L69 "def PlanAndUpdateBufferAllocationLocation("
# [compact]: tvm:python/tvm/s_tir/transform/transform.py#L106 "def CompactBufferAllocation("
# [scalar]: tvm:src/tirx/transform/vectorize_loop.cc#L978 "Stmt Scalarize("


# %%
def uses_of_buffers(root: Any) -> Counter[int]:
    used = [store.buffer for store in collect(root, tirx.BufferStore)]
    used += [load.source for load in collect(root, tvm.ir.TensorLoad)]
    used += [view.source.source for block in collect(root, s_tir.SBlock) for view in block.match_buffers]
    used += [call.args[0] for call in collect(root, tvm.ir.Call) if op_name(call) == "buffer_data"]
    return Counter(map(identity, used))


def will_hold_an_allocation(loop: Any, owned_by_blocks: Counter[int]) -> bool:
    """`owned_by_blocks` counts the uses, in the whole function, of each buffer that a block allocates."""
    has_all_uses = any(owned_by_blocks[key] == count for key, count in uses_of_buffers(loop).items())
    return has_all_uses or bool(collect(loop, tirx.AllocBuffer))


def loses_a_binding(loop: Any) -> bool:
    values, lane = bindings_in(loop), {identity(loop.loop_var)}
    if not mentions(expand([each.value for each in collect(loop, tirx.Bind)], values), lane):
        return False
    # TVM has a vector form for none of these.
    scalar_only = [each.condition for each in collect(loop, tirx.IfThenElse)]
    scalar_only += [each.predicate for each in collect(loop, s_tir.SBlockRealize)]
    scalar_only += [each.extent for each in collect(loop, tirx.For)]
    for call in collect(loop, tvm.ir.Call):
        if op_name(call) == "if_then_else":
            scalar_only.append(call.args[0])
        elif not (op_name(call) and call.op.get_attr("TVectorizable")):
            scalar_only.append(call)
    return mentions(expand(scalar_only, values), lane)


# %% [markdown]
# ### What is unsafe on CUDA
#
# A vector access must be aligned to its size, or the kernel traps. TVM's code generator [checks that for a load][load],
# but [not for a store][store].
#
# CUDA also has vectors of only some types and lengths. That matters for indices too, because unless the lanes'
# addresses are consecutive and aligned, TVM [keeps their indices in a vector][indices]. So it can gather or scatter
# only four lanes, or store eight at a fixed stride.
#
# [load]: tvm:src/target/source/codegen_c.cc#L982 "modular_set(ramp->base)"
# [store]: tvm:src/target/source/codegen_c.cc#L1047 "PrintVecStore("
# [indices]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1727 "const RampNode* op"


# %%
def can_load(offset: Any, lane: Any, lanes: int) -> bool:
    if lanes <= _MOST_INDEX_LANES or not mentions(offset, {identity(lane)}):
        return True
    alignment = consecutive_alignment(offset, lane, lanes)
    return alignment is not None and alignment % lanes == 0


def can_store(offset: Any, lane: Any, lanes: int) -> bool:
    if (alignment := consecutive_alignment(offset, lane, lanes)) is not None:
        return alignment % lanes == 0
    if lanes <= _MOST_INDEX_LANES:
        return True
    stride = lane_stride(offset, lane, lanes)
    return lanes <= _MOST_STRIDED_LANES and stride is not None and not is_zero(stride)


def suits_cuda(loop: Any, views: Views) -> bool:
    if not isinstance(loop.extent, tirx.IntImm):
        return False
    lanes, lane, analyzer = int(loop.extent), tirx.Var("lane", loop.loop_var.ty), tvm.sym.Analyzer()
    analyzer.bind(lane, tvm.ir.Range(loop.extent))
    values = bindings_in(loop) | {identity(loop.loop_var): loop.min + lane}
    stores, loads = collect(loop, tirx.BufferStore), collect(loop, tvm.ir.TensorLoad)
    # A binding that loads stays a variable, and codegen does not look into it.
    kept = {identity(each.var) for each in collect(loop, tirx.Bind) if collect(each.value, tvm.ir.TensorLoad)}
    inlined = {key: value for key, value in values.items() if key not in kept}
    vectors = {key for key in kept if mentions(expand(values[key], values), {identity(lane)})}
    if lanes > _MOST_INDEX_LANES and mentions(expand([each.indices for each in (*stores, *loads)], inlined), vectors):
        return False

    def simplified(load: Any) -> Any:
        return tirx.BufferLoad(load.source, [analyzer.simplify(index) for index in load.indices])

    for store in stores:
        value = tvm_ffi.structural_map(expand(store.value, values), (tvm.ir.TensorLoad, simplified))
        if not (
            can_store(expand(views.store_offset(store), values), lane, lanes) and cuda_can_print(value, lane, lanes)
        ):
            return False
    return all(can_load(analyzer.simplify(expand(views.load_offset(each), inlined)), lane, lanes) for each in loads)


# %% [markdown]
# ### The pass
#
# It changes nothing but the kind of each loop that fails a check.


# %%
def serialize_unsafe_loops(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    if all(loop.kind != tirx.ForKind.VECTORIZED for loop in collect(func.body, tirx.For)):
        return func
    views, uses = Views(func), uses_of_buffers(func.body)
    owned = [identity(each) for block in collect(func.body, s_tir.SBlock) for each in block.alloc_buffers]
    owned_by_blocks = Counter({key: uses[key] for key in owned})

    def is_safe(loop: Any) -> bool:
        if will_hold_an_allocation(loop, owned_by_blocks) or loses_a_binding(loop):
            return False
        return lanes_are_independent(loop, views) and (not may_be_cuda(func) or suits_cuda(loop, views))

    def checked(loop: Any) -> Any:
        if loop.kind != tirx.ForKind.VECTORIZED or is_safe(loop):
            return loop
        header = (loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL)
        return tirx.For(*header, loop.body, None, loop.annotations, loop.step, loop.span)

    return func.with_body(tvm_ffi.structural_map(func.body, (tirx.For, checked)))


def SerializeUnsafeLoops() -> Any:
    """The pass that makes a vectorised loop serial, unless its vector form provably computes the same."""
    return tirx.transform.prim_func_pass(serialize_unsafe_loops, opt_level=0, name="tltoolkit.SerializeUnsafeLoops")


# %% [markdown]
# ## Limits
#
# - Two parameters count as different memory, even if the caller passes one array for both.
# - An index whose range is unknown is taken to stay within its axis.
# - Alignment is judged by a buffer's declared shape, before lowering trims it to the part that is used.
# - A loop becomes serial with no warning. [`tltoolkit trace`](../trace.md) shows it as a change made by this pass.
