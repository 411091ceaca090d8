"""Make arithmetic on 8-bit and 16-bit integers wrap in CUDA as it does on other targets."""

# %% [markdown]
# # Narrow integers in C++
#
# In TIR the difference of two int8 values is an int8, so `100 - (-100)` is -56. TVM prints it as `a - b`, which C++
# computes as an `int`: 200. A store cuts that back to 8 bits, but a cast, a comparison or a division sees all of it.
# In a vector TVM stores each step, so one loop gives different values with and without `T.vectorized`.
#
# `WrapNarrowIntegers` accepts a lowered function. It casts the result of each scalar step that can overflow back to its
# type, so a loop that our passes take apart keeps its values. The cast is a call, which TVM cannot see through: a cast
# to the type that a value already has would not be printed.

# %%
from typing import Any

import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import may_be_cuda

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
# ## Before and after

# %%
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.demonstration import show_pass

    @T.prim_func
    def example(source: T.handle, target: T.handle) -> None:
        Source = T.match_buffer(source, (2,), "int8")
        Target = T.match_buffer(target, (1,), "float32")
        Target[0] = T.cast(Source[0] - Source[1], "float32")

    show_pass(example, WrapNarrowIntegers())

# %% [markdown]
# ## The proof
#
# The difference of two int8 values is cast to int32. We extend its sign from 8 bits; stock TVM extends the operands'.
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:narrow_difference"
# order = ["sub", "cvt.s32.s8", "st.global"]
# ```
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:narrow_difference"
# pipeline = "s_tir"
# order = ["cvt.s32.s8", "sub.s32", "st.global"]
# ```
