"""Mend pointers into shared storage that TVM has reused for another type."""

# %% [markdown]
# # Pointers into reused storage
#
# Shared memory is scarce, so TVM's pass StorageRewrite [lays a new buffer over one that is no longer needed][reuse],
# even if their types differ. In a WMMA kernel, the f32 tile of C can end up on the f16 tile of A.
#
# Ordinary loads and stores follow that move. But a WMMA call takes a pointer, which TVM writes as
# `tvm_access_ptr(type, buffer, offset, ...)`. After the move, that pointer asks for f32 elements of an f16 buffer, and
# a later pass of TVM's own [refuses the mismatch][refuse]. So a correct kernel fails to compile.
#
# [reuse]: tvm:src/tirx/transform/storage_rewrite.cc#L1050 "FindAlloc("
# [refuse]: tvm:src/tirx/transform/lower_intrin.cc#L104 "element type must match"
#
# `RetypeAccessPointers` gives each such pointer a *view*: a second buffer on the same bytes, of the type that the
# pointer asks for.

# %% [markdown]
# ## Before and after
#
# Like a matmul, this kernel has two shared buffers of f16, `a` and `b`, and one of f32, `c`. It has finished with the
# first two by the time that it passes a pointer into `c` to a function.

# %% tags=["fold"]
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.demonstration import show_change, show_refusal, stock_kernel
    from tltoolkit.stages import retype_access_pointers as stage

    @T.prim_func(s_tir=True)
    def example(values: T.handle) -> None:
        Values = T.match_buffer(values, (32,), "float16")
        thread = T.launch_thread("threadIdx.x", 32)
        a = T.alloc_buffer((32,), "float16", scope="shared.dyn")
        b = T.alloc_buffer((32,), "float16", scope="shared.dyn")
        c = T.alloc_buffer((8,), "float32", scope="shared.dyn")
        a[thread] = Values[thread]
        b[thread] = Values[thread]
        Values[thread] = a[0] * b[1]
        T.call_extern("float32", "atomicExch", c.access_ptr("w"), T.float32(1))

    show_refusal(example, "sm_89")
    show_change(stock_kernel(example, "sm_89"), stage.RetypeAccessPointers(), longest_call=200)

# %% [markdown]
# TVM has done away with `c`. In the line marked `-`, the pointer asks for `float32` but points into `a`. The pass
# declares a view of that buffer as floats, and points there instead.
#
# ## The proof
#
# A WMMA kernel of 256x256x256, whose tile of C lies on that of A, compiles and stores its sums to shared memory:
#
# ```claim
# arch = "sm_89"
# path = "wmma"
# shape = "256"
# expect = ["wmma.store.shared.f32"]
# ```
#
# ## The code
#
# The pass accepts a lowered function. It declares each view just before the statement that uses it. A view owns no
# memory, so the kernel needs no more than it did.

# %%
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import op_name


# %%
def with_typed_views(statement: Any) -> Any:
    views = []

    def retype(call: Any) -> Any:
        if op_name(call) != "tvm_access_ptr" or op_name(call.args[1]) != "buffer_data":
            return call
        buffer, wanted = call.args[1].args[0], tvm.DataType(str(call.args[0].ty.dtype))
        held = tvm.DataType(str(buffer.dtype))
        if str(held).partition("x")[0] == str(wanted).partition("x")[0] or len(buffer.shape) != 1:
            return call
        shape = (tirx.ceildiv(buffer.shape[0] * held.bits * held.lanes, wanted.bits * wanted.lanes),)
        view = tirx.decl_buffer(shape, str(wanted), f"{buffer.name}_view", scope=buffer.scope(), layout=None)
        views.append(tirx.DeclBuffer(view, data=buffer.data))
        return tirx.tvm_access_ptr(call.args[0], view.data, *list(call.args)[2:])

    rewritten = tvm_ffi.structural_map(statement, (tvm.ir.Call, retype))
    return tirx.SeqStmt([*views, rewritten]) if views else statement


def RetypeAccessPointers() -> Any:
    """The pass that points each `tvm_access_ptr` at a buffer of the type that it asks for."""

    def run(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
        return func.with_body(tvm_ffi.structural_map(func.body, (tirx.Evaluate, with_typed_views)))

    return tirx.transform.prim_func_pass(run, opt_level=0, name="tltoolkit.RetypeAccessPointers")


# %% [markdown]
# ## Limits
#
# The pass mends a pointer only in the form that TVM gives it when it [merges several buffers of dynamic shared
# memory][merge] into one allocation, as it does in all our kernels. With static shared memory, or if only one shared
# buffer is left after the reuse, the function is still refused.
#
# Only buffers of one dimension are mended. TVM [flattens every buffer][flatten] during lowering, so by then that is all
# of them.
#
# [merge]: tvm:python/tvm/s_tir/pipeline.py#L111 "MergeSharedMemoryAllocations()"
# [flatten]: tvm:python/tvm/s_tir/pipeline.py#L54 "FlattenBuffer()"
