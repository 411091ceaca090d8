"""A scalar variable with an initial value, for TVMScript."""

# %% [markdown]
# # Scalar variables
#
# In CUDA a running total is `float total = bias[row];`. In TVMScript, the Python syntax in which TVM's functions are
# written, it is harder than it should be. TVM offers two ways, and each has a catch.
#
# - A buffer in the scope `local.var` is printed as an array that nothing initialises.
# - `total: T.float32 = x` [declares a scalar][scalar], and works in TIRx, where you write each thread's code yourself.
#   But inside a `T.sblock`, the unit that a schedule works on, it is refused as ill-formed. TVM lists the buffers that
#   each block reads and writes, and the list then names a buffer that exists only inside the block.
#
# [scalar]: tvm:python/tvm/tirx/script/parser/parser.py#L832 "T.local_scalar("
#
# `alloc_var(dtype, init=x)` works in both places. `x` is a number or any scalar expression, and is cast to `dtype`. You
# then read and assign the variable like TVM's own: `total = total + 1`.
#
# This has nothing to do with the Tensor Core instructions themselves, and our GEMM kernels do not use it. It is in the
# toolkit for the code that you write around a multiply, which often needs such a variable: the running maximum of a
# softmax, say, or a sum that starts from a bias.

# %% [markdown]
# ## Before and after
#
# Each thread sums two rows, and each row's total starts from that row's bias. Look at the line that declares `total`.

# %%
if __name__ == "__main__":
    from tvm.script import tirx as T

    import tltoolkit

    @T.prim_func(s_tir=True)
    def example(rows: T.handle, bias: T.handle, totals: T.handle) -> None:
        Rows = T.match_buffer(rows, (64, 8), "float32")
        Bias = T.match_buffer(bias, (64,), "float16")
        Totals = T.match_buffer(totals, (64,), "float32")
        for thread in T.thread_binding(32, "threadIdx.x"):
            for trip in range(2):
                with T.sblock("row"):
                    row = T.axis.spatial(64, trip * 32 + thread)
                    total = tltoolkit.alloc_var("float32", init=Bias[row])
                    for k in range(8):
                        total += Rows[row, k]
                    Totals[row] = total


# %% [markdown]
# Here is what TVM makes of that line, and then the CUDA.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.compiler.build import as_module, lower
    from tltoolkit.compiler.demonstration import script, show, show_cuda
    from tltoolkit.compiler.outline import outline

    show("TIR, as TVM parses it (shortened)", outline(script(example)))
    show_cuda(lower(as_module(example), "sm_89").cuda, title="CUDA, after lowering")

# %% [markdown]
# The variable is a buffer of one element, and its initial value is an ordinary store. In the CUDA the declaration of
# `total_ptr` has moved out of the loop over `trip`, but the store has stayed inside, so the second row starts afresh.
#
# ## The proof
#
# With `init=7`, the CUDA sets the variable to 7, and the variable stays in a register: nothing is stored to local
# memory.
#
# ```claim
# arch = "sm_89"
# source = "../../mre/alloc_var.py:subject"
# expect_cuda = ["total_ptr[0] = 7;"]
# forbid = ["st.local"]
# ```
#
# In `local.var` scope, TVM declares an array, and the first thing that it stores there is a sum that reads it:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/variables.py:uninitialised_total"
# pipeline = "s_tir"
# expect_cuda = ["int total_ptr[1];", "total_ptr[0] = (total_ptr[0] + "]
# ```
#
# TVM's own scalar is refused inside a block:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/variables.py:scalar_in_block"
# pipeline = "s_tir"
# rejected = "ill-formed"
# ```
#
# ## The code
#
# The name and the signature are TileLang's, whose [pull request 1092][tilelang] gave its `alloc_var` an initial value.
#
# [tilelang]: https://github.com/tile-ai/tilelang/pull/1092

# %%
from typing import Any

import numpy as np
import tvm
from tvm import tirx
from tvm.script import tirx as T
from tvm.script.ir_builder import IRBuilder
from tvm.tirx.script.builder import frame

from tltoolkit.errors import InputError

# %% [markdown]
# ### The initial value is a store
#
# That pull request attaches the value to the allocation, as an annotation for the code generator to print. Every pass
# that moves or merges allocations then has to carry it along. A pass that [reuses storage][reuse] could otherwise give
# two variables one slot and one initial value. And an allocation that is moved out of a loop, as in the example, would
# be set once instead of on every trip.
#
# An ordinary store has none of these problems. Every pass already respects it, and it runs each time control reaches
# it. So this stage needs no pass, only a function that turns `init` into a value of the right type.
#
# [reuse]: tvm:src/tirx/transform/storage_rewrite.cc#L1050 "FindAlloc("


# %%
def initial_value(dtype: str, init: Any) -> Any:
    """`init` as an expression of type `dtype`. A literal converts as a run-time value would."""
    if isinstance(init, np.generic):
        init = init.item()
    if isinstance(init, bool | int | float):
        if dtype == "bool" or "float" in dtype:
            return tirx.const(bool(init) if dtype == "bool" else float(init), dtype)
        if not np.isfinite(float(init)):
            raise InputError(f"alloc_var cannot cast {init} to {dtype}; use T.max_value or T.min_value")
        return tirx.const(int(np.uint64(int(init) % 2**64).astype(dtype)), dtype)
    if isinstance(init, T.scalar_wrapper):
        init = init.scalar
    init = init.asobject() if hasattr(init, "asobject") else init  # the result of `==` or `!=`
    if not tvm.ir.is_prim_expr(init) or isinstance(init, tvm.ir.StringImm) or not is_scalar(str(init.ty.dtype)):
        raise InputError(f"alloc_var needs one number or scalar expression as init, not {init!r}; index a buffer first")
    return T.cast(init, dtype)


def is_scalar(dtype: str) -> bool:
    try:
        return tvm.DataType(dtype).lanes == 1 and dtype not in ("handle", "void", "")
    except ValueError:
        return False


# %% [markdown]
# ### Where it is allocated
#
# Inside a block, we make the block itself own the buffer. That keeps it out of the block's lists of reads and writes,
# and TVM [later moves the allocation][locate] to the innermost loop that holds all its uses. Anywhere else a plain
# allocation in place is right. That includes the inside of `T.launch_thread`, which starts a kernel: a block further
# out would be on the host.
#
# [locate]: tvm:python/tvm/s_tir/transform/transform.py#L69 "def PlanAndUpdateBufferAllocationLocation("


# %%
def is_inside_block() -> bool:
    for enclosing in reversed(list(IRBuilder.current().frames)):
        if isinstance(enclosing, frame.SBlockFrame | frame.LaunchThreadFrame):
            return isinstance(enclosing, frame.SBlockFrame)
    return False


def alloc_var(dtype: str, init: Any = 0) -> Any:
    """Declare a per-thread scalar in TVMScript, set to `init` each time the declaration is reached."""
    if not IRBuilder.is_in_scope():
        raise InputError("alloc_var was called outside TVMScript; call it inside a @T.prim_func")
    name = str(dtype) if isinstance(dtype, str | tvm.DataType) else ""
    if not is_scalar(name):
        raise InputError(f"alloc_var needs the name of a scalar type first, such as 'float32', not {dtype!r}")
    value = initial_value(name, init)
    allocate = T.sblock_alloc_buffer if is_inside_block() else T.alloc_buffer
    buffer = allocate((1,), name, scope="local")
    T.buffer_store(buffer, value, [0])
    return T.scalar_wrapper(buffer[0])


# %% [markdown]
# ## Limits
#
# `init` must be one scalar. A buffer, a vector or a string is an error. So is a variable that is declared on the host
# and used in a kernel, since it could mean one value or one per thread; our pipeline refuses it.
#
# In a vectorised loop, TVM's own pipelines let all lanes share any scalar variable, this one too, and compute wrong
# values. Ours [gives each lane its own](widen_lane_variables.md), on every target.
