"""Turn the copies of a software pipeline into cp.async."""

# %% [markdown]
# # Asynchronous copies
#
# TVM's InjectSoftwarePipeline moves the copies of later steps ahead, and marks them with `async_scope`. Its
# InjectPTXAsyncCopy should then make them `cp.async`, but it runs only under an option of the PassContext, which a
# schedule cannot set, and it pads with zeros only for floats.
#
# `LowerAsyncCopy` accepts a lowered function. It touches only loops that our schedules have marked, and in them
# only copies of 4, 8 or 16 bytes from global to shared memory. Any other store stays as it is, which is slower
# and still right: a store has landed long before the wait that was meant for it.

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
# ## One copy
#
# At the edge of a matrix the copy reads `if inside then A[...] else 0`. `cp.async` has an operand for that: the
# number of bytes to read, with zeros for the rest. Its address is then never used.
#
# A 16-byte copy may bypass L1 (`.cg`), where a tile that is read once is only in the way. That pays where a warp
# writes whole lines of shared memory. Into padded rows or wgmma's strips it is up to three times slower than `.ca`.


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
# ## In the PTX
#
# Two steps are fetched before the loop starts. Each step then fetches one more, and waits for all but the newest two.

# %%
if __name__ == "__main__":
    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_ptx
    from tltoolkit.compiler.generate import generate
    from tltoolkit.gemm import Gemm
    from tltoolkit.isa.archs import parse_arch
    from tltoolkit.isa.instructions import TensorPath
    from tltoolkit.stages.selection import plan

    pipelined = generate(plan(Gemm.parse("32x32x1000"), parse_arch("sm_80"), TensorPath.MMA))
    show_ptx(build(pipelined, "sm_80").ptx, "cp.async", "bar")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_80"
# path = "mma"
# shape = "32x32x1000"
# order = ["cp.async.cg", "cp.async.wait_group", "bar.sync", "ldmatrix"]
# ```
