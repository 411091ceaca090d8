"""Write vectors of 8-bit zeros as plain words."""

# %% [markdown]
# # Zeros in vectors of bytes
#
# Where a tile hangs over the edge of a matrix, the copy to shared memory pads it with zeros. The copy moves 16 bytes at
# a time, so for int8 or fp8 it needs a vector of 16 zeros. TVM's CUDA code generator has two faults there.
#
# - It cannot print more than four 8-bit zeros in a vector, whether [of int8][int8] or [of fp8][fp8].
# - It makes fp8 zeros by [converting floats at run time][convert]. Assembled by ptxas 12.9 for sm_90, that code left
#   NaNs in the padding of our kernels, though the driver's own compiler got the sm_89 PTX right.
#
# [int8]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1766 "lanes == 4"
# [fp8]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1819 "lanes == 1 || lanes == 2 || lanes == 4"
# [convert]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1823 "make_float"
#
# Zero is all zero bits in every one of these types, so the type does not matter. `ZeroFillAsWords` makes such a copy
# move unsigned words instead, much as you would cast the pointers to `uint4*` in CUDA.

# %% [markdown]
# ## Before and after
#
# Twenty rows of 16 fp8 values are padded to 32 rows, with one thread to a row. In the listing, `T.Ramp(start, 1, 16)`
# is a vector of 16 consecutive indices, and `T.Broadcast(x, 16)` is 16 copies of `x`.

# %% tags=["fold"]
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_change, show_ptx, show_refusal, stock_kernel
    from tltoolkit.stages import zero_fill_as_words as stage

    @T.prim_func(s_tir=True)
    def example(source: T.handle, target: T.handle) -> None:
        Source = T.match_buffer(source, (20, 16), "float8_e4m3fn")
        Target = T.match_buffer(target, (32, 16), "float8_e4m3fn")
        for thread in T.thread_binding(32, "threadIdx.x"):
            for i in T.vectorized(16):
                Target[thread, i] = T.if_then_else(thread < 20, Source[thread, i], T.float8_e4m3fn(0))

    show_refusal(example, "sm_89")
    show_change(stock_kernel(example, "sm_89"), stage.ZeroFillAsWords(), context=2)
    show_ptx(build(example, "sm_89").ptx, "ld.global", "st.global", title="PTX after the pass (loads and stores only)")

# %% [markdown]
# The two `_words` buffers are *views*: the same memory, seen as groups of four 32-bit words. The 16 fp8 zeros have
# become four integer zeros, and each row is one load and one store.
#
# ## The proof
#
# A padded fp8 GEMM writes its tiles with vector stores, and converts nothing to fp8:
#
# ```claim
# arch = "sm_89"
# path = "mma"
# dtype = "e5m2"
# expect = ["st.shared.v4"]
# forbid = ["cvt.e5m2x2"]
# ```
#
# ## The code
#
# The pass accepts a lowered function. It rewrites a store of 2, 4, 8 or 16 consecutive bytes if its value is zero, or a
# load padded with zero. A word must be aligned, so it first proves that each address is a multiple of the store's size.

# %%
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import collect, identity, may_be_cuda
from tltoolkit.tir.vectors import dtype_of, first_lane, is_zero, known_divisor, zero_filled

_WORDS = {2: "uint16", 4: "uint32", 8: "uint32x2", 16: "uint32x4"}


# %%
def word_view(buffer: Any, index: Any, lanes: int, analyzer: Any) -> tuple[Any, Any] | None:
    """The declaration of a view in words of `lanes` bytes, and the index into it; None if the access is unaligned."""
    start, held = first_lane(index), tvm.DataType(str(buffer.dtype)).lanes
    if start is None or len(buffer.shape) != 1 or known_divisor(analyzer, start * held) % lanes:
        return None
    shape = (analyzer.simplify(tirx.ceildiv(buffer.shape[0] * held, lanes)),)
    view = tirx.decl_buffer(shape, _WORDS[lanes], f"{buffer.name}_words", scope=buffer.scope(), layout=None)
    return tirx.DeclBuffer(view, data=buffer.data), analyzer.simplify(start * held // lanes)


def as_word_copy(store: Any, analyzer: Any) -> Any:
    dtype, (source, inside) = dtype_of(store.value), zero_filled(store.value)
    is_load = isinstance(source, tvm.ir.TensorLoad)
    if dtype.bits != 8 or dtype.lanes not in _WORDS or not (is_load or is_zero(source)) or "bool" in str(dtype):
        return store
    if is_load and inside is None:
        return store
    accesses = [(store.buffer, store.indices[0]), *([(source.source, source.indices[0])] if is_load else [])]
    views = [view for access in accesses if (view := word_view(*access, dtype.lanes, analyzer))]
    if len(views) < len(accesses):
        return store
    (target, target_index), (origin, origin_index) = views[0], views[-1]
    zero = tirx.const(0, _WORDS[dtype.lanes].partition("x")[0])
    zero = tirx.Broadcast(zero, dtype.lanes // 4) if dtype.lanes > 4 else zero
    value = origin.buffer[origin_index] if is_load else zero
    if inside is not None:
        value = tirx.if_then_else(inside, value, zero)
    return tirx.SeqStmt(
        [*(declaration for declaration, _ in views), tirx.BufferStore(target.buffer, value, [target_index])]
    )


def copy_as_words(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    if not may_be_cuda(func) or all(dtype_of(each.value).bits != 8 for each in collect(func.body, tirx.BufferStore)):
        return func
    # Common-subexpression elimination has hidden the factors of each index behind variables.
    analyzer, bindings = tvm.sym.Analyzer(), {identity(each.var): each for each in collect(func.body, tirx.Bind)}
    for binding in bindings.values():
        if binding.var.name.startswith("cse_") and str(getattr(binding.var.ty, "dtype", "")) in ("int32", "int64"):
            analyzer.update(binding.var, analyzer.modular_set(binding.value))
    rewrite = (tirx.BufferStore, lambda store: as_word_copy(store, analyzer))
    return func.with_body(tvm_ffi.structural_map(func.body, rewrite))


def ZeroFillAsWords() -> Any:
    """The pass that lets vectors of int8 and fp8 be zeroed, or padded with zeros."""
    return tirx.transform.prim_func_pass(copy_as_words, opt_level=0, name="tltoolkit.ZeroFillAsWords")


# %% [markdown]
# ## Limits
#
# A store whose alignment we cannot prove is left as it is, and so is padding with any value but zero. Targets other
# than CUDA are left unchanged.
