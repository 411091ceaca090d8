"""Keep ptxas from undoing a pipeline through registers."""

# %% [markdown]
# # Loads that run ahead
#
# Where `cp.async` cannot be used, as on Volta and Turing, our schedules hide the latency of global memory in another
# way: each step loads the next step's tiles into registers, and multiplies while those loads are in flight.
#
# TVM declares every pointer of a kernel `__restrict__`, which makes these loads `ld.global.nc`. Such a load is known
# not to depend on any store, so ptxas, to save registers, moves it down to its use: past the barriers and past the
# multiply. The kernel is still right, and now waits for memory in every step.
#
# `KeepLoadsAhead` drops the qualifier from functions in which a schedule has marked such a loop. It also does so in a
# kernel that starts early and waits for the one before it by `griddepcontrol.wait`. There a load that moved, up this
# time, would read what the earlier kernel has not yet written.

# %%
from typing import Any

import tvm
from tvm import tirx

from tltoolkit.kernels.schedule import LOADS_AHEAD_PRAGMA
from tltoolkit.tir.ir import collect, op_name


def drop_restrict(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    is_marked = any(each.attr_key == LOADS_AHEAD_PRAGMA for each in collect(func.body, tirx.AttrStmt))
    waits = any(op_name(each) == "ptx.griddepcontrol" for each in collect(func.body, tvm.ir.Call))
    return func.without_attr("tirx.noalias") if is_marked or waits else func


def KeepLoadsAhead() -> Any:
    """The pass that takes `__restrict__` off the pointers of a kernel that loads ahead into registers."""
    return tirx.transform.prim_func_pass(drop_restrict, opt_level=0, name="tltoolkit.KeepLoadsAhead")


# %% [markdown]
# ## With and without

# %%
if __name__ == "__main__":
    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show
    from tltoolkit.compiler.generate import generate
    from tltoolkit.gemm import Gemm
    from tltoolkit.isa.archs import parse_arch
    from tltoolkit.isa.instructions import TensorPath
    from tltoolkit.ptx import find, parse
    from tltoolkit.stages.selection import plan

    example = generate(plan(Gemm.parse("4096"), parse_arch("sm_75"), TensorPath.MMA))
    for title, name in (("with TVM's own pipeline", "s_tir"), ("with ours", None)):
        loads = find(parse(build(example, "sm_75", tir_pipeline=name).ptx), "ld.global")
        show(title, "\n".join(dict.fromkeys(each.opcode for each in loads)))

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_75"
# path = "mma"
# shape = "4096"
# expect = ["ld.global"]
# forbid = ["ld.global.nc"]
# ```
