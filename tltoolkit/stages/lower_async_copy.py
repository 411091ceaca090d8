"""Turn the copies of a software pipeline into cp.async."""

# %% [markdown]
# # Asynchronous copies
#
# From sm_80 on, `cp.async` copies 4, 8 or 16 bytes from global to shared memory without passing through a register, and
# the thread runs on while it does. A matmul uses it to fetch the tiles of later steps while it multiplies the current
# ones. That is called a *software pipeline*.
#
# TVM builds such a pipeline in two passes. InjectSoftwarePipeline moves the copies ahead, and [marks them with
# `async_scope`][mark]. InjectPTXAsyncCopy should then turn them into `cp.async`, but it has two catches. It [runs only
# if the caller of the build sets an option][option], which a schedule cannot do. And where a tile hangs over the edge
# of the matrix, it [pads with zeros only for floats][floats].
#
# [mark]: tvm:src/s_tir/transform/inject_software_pipeline.cc#L955 "attr::async_scope"
# [option]: tvm:python/tvm/s_tir/pipeline.py#L105 "tirx.use_async_copy"
# [floats]: tvm:src/s_tir/transform/inject_ptx_async_copy.cc#L180 "FloatImmNode"
#
# `LowerAsyncCopy` does that second job for our schedules, with no option and for every type.

# %% [markdown]
# ## Before and after
#
# Each of 32 threads copies four floats to shared memory. The source is long enough for only 20 of them, so the others
# write zeros. `T.Ramp(start, 1, 4)` is a vector of four consecutive indices, and the `T.attr` holds the two marks that
# the pass looks for.

# %% tags=["fold"]
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_change, show_ptx
    from tltoolkit.stages import lower_async_copy as stage

    @T.prim_func(s_tir=True)
    def example(source: T.handle) -> None:
        Source = T.match_buffer(source, (80,), "float32")
        thread = T.launch_thread("threadIdx.x", 32)
        tile = T.alloc_buffer((128,), "float32", scope="shared")
        with T.attr({"async_scope": 1, "pragma_tltoolkit_cp_async": 1}):
            tile[T.Ramp(thread * 4, 1, 4)] = T.if_then_else(
                thread < 20, Source[T.Ramp(thread * 4, 1, 4)], T.Broadcast(T.float32(0), 4)
            )

    show_change(example, stage.LowerAsyncCopy())
    show_ptx(build(example, "sm_80").ptx, "setp", "selp", "cp.async", title="PTX after the pass (excerpt)")

# %% [markdown]
# The load and the store have become one `cp.async`, and in the PTX the condition has become its last operand. That
# operand says how many of the 16 bytes to read, here 16 or 0, and the hardware fills the rest with zeros.
#
# ## The proof
#
# In a GEMM with a long K, the copies are `cp.async`, and a wait and a barrier stand between them and the loads of the
# fragments:
#
# ```claim
# arch = "sm_80"
# path = "mma"
# shape = "32x32x1000"
# order = ["cp.async.cg", "cp.async.wait_group", "bar.sync", "ldmatrix"]
# ```
#
# So are those of an integer GEMM whose tiles need padding:
#
# ```claim
# arch = "sm_80"
# path = "mma"
# dtype = "s8"
# shape = "20x20x1008"
# expect = ["cp.async.shared.global"]
# forbid = ["ld.global"]
# ```
#
# ## The code
#
# The pass accepts a lowered function. It touches only the copies that our schedules have marked.

# %%
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.kernels.schedule import CP_ASYNC_PRAGMA
from tltoolkit.tir.ir import collect, is_shared
from tltoolkit.tir.vectors import dtype_of, first_lane, zero_filled

# %% [markdown]
# ### One copy
#
# At the edge of a matrix, a copy reads "if inside, the element, and otherwise zero". `zero_filled` takes that apart
# into the load and the condition. A `cp.async` that reads 0 bytes never uses its address, so the address may lie
# outside the matrix.
#
# A 16-byte copy may bypass the L1 cache (`.cg`), where a tile that is read once is only in the way. That pays if a warp
# writes whole 128-byte lines of shared memory, which the value of our mark tells us. Into padded rows, or wgmma's
# strips, it is up to three times slower than going through L1 (`.ca`).


# %%
def as_cp_async(store: Any, whole_lines: bool) -> Any:
    load, inside = zero_filled(store.value)
    if not (is_shared(store.buffer) and isinstance(load, tvm.ir.TensorLoad) and load.source.scope() == "global"):
        return store
    dtype = dtype_of(load)
    size, target, source = dtype.bits * dtype.lanes // 8, first_lane(store.indices[0]), first_lane(load.indices[0])
    if size not in (4, 8, 16) or target is None or source is None:
        return store
    if inside is not None and collect(source, tvm.ir.TensorLoad):
        return store  # the address is computed even where nothing is read, and that would load beyond the guard
    operands = [T.address_of(store.buffer[target]), T.address_of(load.source[source]), size]
    if inside is not None:
        operands.append(T.Select(inside, T.uint32(size), T.uint32(0)))
    return tirx.Evaluate(T.ptx[f"cp.async.{'cg' if size == 16 and whole_lines else 'ca'}.shared.global"](*operands))


# %% [markdown]
# ### The pass
#
# A store is rewritten only if it stands under both TVM's mark and ours.


# %%
def within(attr_key: str, rewrite: Any) -> Any:
    """A rewrite of the statements under an attribute, which is also given its value."""

    def visit(attr: Any) -> Any:
        return rewrite(attr.body, attr.value) if attr.attr_key == attr_key else attr

    return lambda body: tvm_ffi.structural_map(body, (tirx.AttrStmt, visit))


def lower_copies(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    def copies(body: Any, whole_lines: Any) -> Any:
        return tvm_ffi.structural_map(
            body, (tirx.BufferStore, lambda store: as_cp_async(store, bool(whole_lines.value)))
        )

    marked = within(CP_ASYNC_PRAGMA, copies)
    return func.with_body(within("async_scope", lambda body, _: marked(body))(func.body))


def LowerAsyncCopy() -> Any:
    """The pass that emits cp.async for the pipelined copies of our tensorized kernels."""
    return tirx.transform.prim_func_pass(lower_copies, opt_level=0, name="tltoolkit.LowerAsyncCopy")


# %% [markdown]
# ## Limits
#
# Only a copy of 4, 8 or 16 consecutive bytes from global to shared memory can become a `cp.async`. Any other store
# stays as it is. That is slower but still right, because an ordinary store is complete long before the wait that was
# meant for it.
