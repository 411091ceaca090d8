"""Make arithmetic on 8-bit and 16-bit integers wrap in CUDA as it does on other targets."""

# %% [markdown]
# # Narrow integers in C++
#
# In TVM's intermediate language, TIR, the difference of two int8 values is an int8. It wraps round, so `100 - (-100)`
# is -56. C++ has another rule: it promotes both operands to `int`, and gets 200.
#
# TVM [prints the subtraction as a plain `a - b`][print], so the CUDA follows the rule of C++. If the result is stored
# at once, the store cuts it back to 8 bits and no harm is done. But a cast, a comparison or a division sees the 200. In
# a vectorised loop TVM [stores the result of each operation][vector], which does wrap. So one loop gives different
# values with and without `T.vectorized`.
#
# [print]: tvm:src/target/source/codegen_c.cc#L588 "const SubNode* op"
# [vector]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L688 "PrintVecElemStore("
#
# `WrapNarrowIntegers` casts the result of each 8-bit or 16-bit scalar operation that can overflow back to its own type.
# This matters to us because our other passes turn some vectorised loops into scalar ones, and must not change their
# values.

# %% [markdown]
# ## Before and after
#
# One thread subtracts two int8 values, and converts the difference to int32. We run it on the CPU with 100 and -100.

# %% tags=["fold"]
if __name__ == "__main__":
    import numpy as np
    from tvm.script import tirx as T

    from tltoolkit.compiler.demonstration import both_builds, show, show_cuda

    @T.prim_func(s_tir=True)
    def example(source: T.handle, target: T.handle) -> None:
        Source = T.match_buffer(source, (2,), "int8")
        Target = T.match_buffer(target, (1,), "int32")
        for _thread in T.thread_binding(1, "threadIdx.x"):
            Target[0] = T.cast(Source[0] - Source[1], "int32")

    for built, kernel in both_builds(example, "sm_89").items():
        show_cuda(kernel.cuda, "Target_ptr[0]", title=f"CUDA {built} (excerpt)")
        run = kernel.simulate(np.array([100, -100], np.int8), np.zeros(1, np.int32))
        show(f"the result, {built}", str(run.buffers[1][0]))

# %% [markdown]
# The only change is the `static_cast<signed char>` around the subtraction, and it changes the result.
#
# ## The proof
#
# With the pass, the kernel subtracts first, and then extends the sign of the 8-bit difference:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:narrow_difference"
# order = ["sub", "cvt.s32.s8", "st.global"]
# ```
#
# From TVM's own pipeline it extends the operands first, and subtracts in 32 bits:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:narrow_difference"
# pipeline = "s_tir"
# order = ["cvt.s32.s8", "sub.s32", "st.global"]
# ```
#
# ## The code
#
# The pass accepts a lowered function. It cannot use TIR's own cast, because to TVM the value already is an int8, and [a
# cast to the same type is not printed][cast]. So it writes the cast as a call of an external function named
# `static_cast<signed char>`, which TVM prints as it stands.
#
# [cast]: tvm:src/target/source/codegen_c.cc#L457 "if (from == target) return value"

# %%
from typing import Any

import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import may_be_cuda

# %%
_NARROW = {"int8": "signed char", "uint8": "unsigned char", "int16": "short", "uint16": "unsigned short"}
_MAY_OVERFLOW = (tirx.Add, tirx.Sub, tirx.Mul, tirx.LShift, tirx.BitwiseNot)


def wrapped(step: Any) -> Any:
    dtype = str(step.ty.dtype)
    return tirx.call_pure_extern(dtype, f"static_cast<{_NARROW[dtype]}>", step) if dtype in _NARROW else step


def wrap_narrow_integers(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    if not may_be_cuda(func):
        return func
    return func.with_body(tvm_ffi.structural_map(func.body, (_MAY_OVERFLOW, wrapped)))


def WrapNarrowIntegers() -> Any:
    """The pass that keeps C++ from widening the results of 8-bit and 16-bit arithmetic."""
    return tirx.transform.prim_func_pass(wrap_narrow_integers, opt_level=0, name="tltoolkit.WrapNarrowIntegers")


# %% [markdown]
# ## Limits
#
# It wraps addition, subtraction, multiplication, left shift and bitwise not. It does not wrap the one division that
# overflows, of the most negative value by -1. Targets other than CUDA are left unchanged.
