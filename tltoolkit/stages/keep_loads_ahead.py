"""Keep ptxas from moving a kernel's early loads down to where they are used."""

# %% [markdown]
# # Loads that run ahead
#
# A load from global memory takes hundreds of cycles. Where `cp.async` cannot be used, as on Volta (sm_70) and Turing
# (sm_75), our kernels hide that wait by loading early. Each step along K first starts to load the *next* step's tiles
# into registers, and multiplies the current ones while those loads are in flight.
#
# The compiler can undo this. TVM [marks every kernel as free of aliasing][noalias], and so [declares all its pointers
# `__restrict__`][restrict]. Loads of A and B then become `ld.global.nc`, which promises that no store can change what
# they read. That leaves ptxas free to move them, and to save registers it moves them down to their use: past the
# barrier and past the multiplies. The kernel is still right, but now waits for memory in every step.
#
# [noalias]: tvm:src/tirx/transform/split_host_device.cc#L255 "kNoAlias, true"
# [restrict]: tvm:src/target/source/codegen_c.cc#L118 "PrintRestrict(v, os)"
#
# `KeepLoadsAhead` takes `__restrict__` off the pointers of such a kernel.

# %% [markdown]
# ## Before and after
#
# This is a 4096x4096x4096 GEMM for Turing, built with and without our passes. The last listings summarise the machine
# code of its main loop. They count, in order, the loads from global memory (`LDG`), the barriers (`BAR`) and the
# multiplies (`HMMA`).

# %% tags=["fold"]
if __name__ == "__main__":
    import re
    from itertools import groupby

    from tltoolkit.compiler.demonstration import both_builds, show
    from tltoolkit.compiler.generate import generate
    from tltoolkit.gemm import Gemm
    from tltoolkit.isa.archs import parse_arch
    from tltoolkit.isa.instructions import TensorPath
    from tltoolkit.stages.selection import plan

    example = generate(plan(Gemm.parse("4096"), parse_arch("sm_75"), TensorPath.MMA))
    kernels = both_builds(example, "sm_75")
    for built, kernel in kernels.items():
        show(f"CUDA parameters, {built}", re.findall(r"gemm_kernel\((.*)\) \{", kernel.cuda)[0])
    for built, kernel in kernels.items():
        # The main loop runs from a label to the first branch back to it.
        _, main_loop = re.findall(r"^(\.L\w+):(.*?)BRA `\(\1\)", kernel.sass, re.MULTILINE | re.DOTALL)[0]
        runs = groupby(re.findall(r"\b(?:LDG|BAR|HMMA)\b", main_loop))
        show(f"the main loop, {built}", ", ".join(f"{len(list(run))} {name}" for name, run in runs))

# %% [markdown]
# Look at where `LDG` stands. From TVM alone, the loads come after nearly all the multiplies, so there is no work left
# to hide them behind. Without `__restrict__` they come first, as the schedule meant them to.
#
# ## The proof
#
# With the pass, the kernel's loads are ordinary ones, which ptxas may not move across a barrier:
#
# ```claim
# arch = "sm_75"
# path = "mma"
# shape = "4096"
# expect = ["ld.global"]
# forbid = ["ld.global.nc"]
# ```
#
# A GEMM of a single step has nothing to load ahead, and keeps its `ld.global.nc`:
#
# ```claim
# arch = "sm_75"
# path = "mma"
# expect = ["ld.global.nc"]
# ```
#
# ## The code
#
# Our schedule marks the loop that loads ahead. The pass looks for that mark, and removes the function's attribute
# `tirx.noalias`.
#
# It does the same for one other kind of kernel: one that starts before the previous kernel has finished, and waits for
# it with `griddepcontrol.wait`. There the danger is a load that moves *up*, above the wait, and reads what the previous
# kernel has not yet written.

# %%
from typing import Any

import tvm
from tvm import tirx

from tltoolkit.kernels.schedule import LOADS_AHEAD_PRAGMA
from tltoolkit.tir.ir import collect, op_name


# %%
def drop_restrict(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    is_marked = any(each.attr_key == LOADS_AHEAD_PRAGMA for each in collect(func.body, tirx.AttrStmt))
    waits = any(op_name(each) == "ptx.griddepcontrol" for each in collect(func.body, tvm.ir.Call))
    return func.without_attr("tirx.noalias") if is_marked or waits else func


def KeepLoadsAhead() -> Any:
    """The pass that takes `__restrict__` off the pointers of a kernel that loads ahead into registers."""
    return tirx.transform.prim_func_pass(drop_restrict, opt_level=0, name="tltoolkit.KeepLoadsAhead")


# %% [markdown]
# ## Limits
#
# The attribute belongs to the whole function, so every pointer loses `__restrict__`, not only those that are loaded
# ahead. A schedule of your own is changed only if it carries our mark.
