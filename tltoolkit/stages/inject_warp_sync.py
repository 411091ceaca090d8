"""Synchronise the lanes of a warp between the steps of a reduction."""

# %% [markdown]
# # Masked warp sync
#
# TVM reduces across threads with shuffles when it can. For bf16, int16 and int8, and for thread counts that do not
# divide into warps, it goes through shared memory instead. The last steps involve one warp:
#
# ```
# if thread < 16:
#     w = buffer[thread] + buffer[thread + 16];  sync("warp");  buffer[thread] = w;  sync("warp")
#     w = buffer[thread] + buffer[thread + 8];   sync("warp");  buffer[thread] = w;  sync("warp")
# ```
#
# CUDA codegen prints nothing for `tvm_storage_sync("warp")`. That was enough while the lanes of a warp ran in
# lockstep, but since Volta they need not, and `volatile` orders nothing between them. Lane 8 may store before lane 0
# has loaded. `__syncthreads` is no cure: threads from 16 up never enter the branch, so it is undefined there.
#
# `InjectWarpSync` accepts a function after TVM's LowerThreadAllreduce, and turns each of these syncs into
# `__syncwarp(mask)`, where the mask names exactly the lanes that come this way. For a `rocm` target it turns
# them into `llvm.amdgcn.wave.barrier`.

# %%
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.errors import InputError
from tltoolkit.tir.ir import (
    bodies_of,
    collect,
    identity,
    is_pure,
    jump_kind,
    may_be_cuda,
    op_name,
    sequence,
    statements,
    target_of,
    with_bodies,
)
from tltoolkit.tir.uniformity import Uniformity

_ALL_LANES = 0xFFFFFFFF

# %% [markdown]
# ## Which syncs
#
# TVM also puts warp syncs around buffers in `warp` scope. Those become registers and need none, so in a function
# that has such buffers only the syncs of reductions change.


# %%
def is_warp_sync(stmt: Any) -> bool:
    call = stmt.value if isinstance(stmt, tirx.Evaluate) else None
    return call is not None and op_name(call) == "tvm_storage_sync" and bool(call.args[0].value == "warp")


def reductions(func: tirx.PrimFunc) -> list[Any]:
    return [each for each in collect(func.body, tirx.AttrStmt) if each.attr_key == "reduce_scope"]


def syncs_to_lower(func: tirx.PrimFunc) -> set[int]:
    has_warp_buffers = any(each.buffer.scope() == "warp" for each in collect(func.body, tirx.AllocBuffer))
    region = reductions(func) if has_warp_buffers else func.body
    return {identity(each) for each in collect(region, tirx.Evaluate) if is_warp_sync(each)}


# %% [markdown]
# ## The mask
#
# It has to be taken before the branch, by a ballot on the branch's condition. `__activemask()` inside the branch
# would name the lanes that happen to be running together, which is the very thing that is not guaranteed.
#
# Each nested branch narrows the mask with a ballot among the lanes of the one before. A loop whose trip count differs
# between lanes is a branch too, taken again on every trip. Lanes that have returned, or that a small block lacks,
# may stay in a mask: no warp instruction waits for them.


# %%
def ballot(mask: Any, condition: Any) -> Any:
    return T.cuda.ballot_sync(mask, condition)


@dataclass
class Masker:
    syncs: set[int]
    uniform: Uniformity

    def body(self, body: list[Any], mask: Any) -> list[Any]:
        return [each for stmt in body for each in self.statement(stmt, mask)]

    def statement(self, stmt: Any, mask: Any) -> list[Any]:
        self.uniform.learn(stmt)
        if identity(stmt) in self.syncs:
            return [tirx.Evaluate(T.call_extern("int32", "__syncwarp", mask))]
        if not self.holds_sync(stmt):
            return [stmt]
        if isinstance(stmt, tirx.IfThenElse) and not self.uniform.holds(stmt.condition):
            return self.branch(stmt, mask)
        if isinstance(stmt, tirx.For | tirx.While):
            return self.loop(stmt, mask)
        return [with_bodies(stmt, [self.body(body, mask) for body in bodies_of(stmt)])]

    def holds_sync(self, root: Any) -> bool:
        return any(identity(each) in self.syncs for each in collect(root, tirx.Evaluate))

    def branch(self, stmt: Any, mask: Any) -> list[Any]:
        taken = tirx.Var("taken", "bool")  # the condition may have effects, so it is evaluated once
        before, arms = [tirx.Bind(taken, stmt.condition)], []
        for condition, arm in zip((taken, tirx.Not(taken)), bodies_of(stmt), strict=True):
            lanes = tirx.Var("lanes", "uint32")
            if self.holds_sync(arm):
                before.append(tirx.Bind(lanes, ballot(mask, condition)))
            arms.append(self.body(arm, lanes))
        return [*before, tirx.IfThenElse(taken, sequence(arms[0]), sequence(arms[1]) if arms[1] else None)]

    def loop(self, stmt: Any, mask: Any) -> list[Any]:
        (body,) = bodies_of(stmt)
        is_for = isinstance(stmt, tirx.For)
        same_trips = self.uniform.holds([stmt.extent, stmt.step] if is_for else stmt.condition)
        if same_trips:
            rewritten = [with_bodies(stmt, [self.body(body, mask)])]
        else:
            step = stmt.step if is_for and stmt.step is not None else 1
            first = stmt.extent > 0 if is_for else stmt.condition
            again = stmt.loop_var + step < stmt.min + stmt.extent if is_for else stmt.condition
            lanes = tirx.decl_buffer((1,), "uint32", "lanes", scope="local", layout=None)
            trip = [*self.body(body, lanes[0]), tirx.BufferStore(lanes, ballot(lanes[0], again), [0])]
            rewritten = [
                tirx.AllocBuffer(lanes),
                tirx.BufferStore(lanes, ballot(mask, first), [0]),
                with_bodies(stmt, [trip]),
            ]
            if not all(map(is_pure, collect(again, tvm.ir.Call))):
                raise InputError(
                    "a warp sync lies in a loop whose condition has effects; keep the condition in a variable"
                )
        # A `continue` would skip the ballot at the end of a trip, even if all lanes take it.
        jumps = [jump for each in body for jump in self.jumps(each, divergent=False)]
        if any(divergent or (kind == "continue" and not same_trips) for kind, divergent in jumps):
            raise InputError("a warp sync lies in a loop that some lanes break from or continue; use an `if` instead")
        return rewritten

    def jumps(self, stmt: Any, *, divergent: bool) -> Iterator[tuple[str, bool]]:
        """Each `break` and `continue` of the enclosing loop, and whether lanes may disagree on taking it."""
        if (kind := jump_kind(stmt)) in ("break", "continue"):
            yield kind, divergent
        elif not isinstance(stmt, tirx.For | tirx.While):
            divergent = divergent or (isinstance(stmt, tirx.IfThenElse) and not self.uniform.holds(stmt.condition))
            for body in bodies_of(stmt):
                for each in body:
                    yield from self.jumps(each, divergent=divergent)


# %% [markdown]
# ## On AMD
#
# Stock TVM prints nothing for these syncs there either. The lanes of a wave do run in lockstep, so the hardware needs
# no instruction and no mask. The compiler still needs a barrier. It reasons about one lane at a time, and sees that
# `buffer[thread + 8]` is never the address that this lane stores to. So it may load all the partners first and store
# once, and lockstep then faithfully runs the wrong program. In TVM's own reductions only `volatile` on the buffer
# prevents that, and around a sync written by hand nothing does. `llvm.amdgcn.wave.barrier` stops it and emits no code.
#
# TVM takes the size of a wave from the target's `thread_warp_size`, which is 64 unless it is given. From gfx10 on,
# LLVM compiles for waves of 32. A reduction through shared memory survives that, because its in-wave steps use only
# half the lanes. One that shuffles across 64 lanes does not, and we refuse it.


# %%
def wave_size(processor: str, features: Collection[str] = ()) -> int:
    """The lanes of a wave in LLVM's code for a processor such as `gfx942`, given the target's `mattr`."""
    return 32 if processor.startswith("gfx1") and "+wavefrontsize64" not in features else 64


def refuse_steps_across_waves(func: tirx.PrimFunc, target: Any) -> None:
    processor, assumed = str(target.attrs["mcpu"]), int(target.attrs["thread_warp_size"])
    lanes = wave_size(processor, list(target.attrs.get("mattr", ())))
    for reduction in reductions(func):
        shuffles = any(op_name(call).startswith("tvm_warp_shuffle") for call in collect(reduction, tvm.ir.Call))
        if (assumed if shuffles else assumed // 2) > lanes:
            raise InputError(
                f"a reduction counts on waves of {assumed}, and those of {processor} have {lanes} lanes; "
                f"set the target's thread_warp_size to {lanes}"
            )


def inject_wave_barriers(func: tirx.PrimFunc, target: Any) -> tirx.PrimFunc:
    refuse_steps_across_waves(func, target)
    if not (syncs := syncs_to_lower(func)):
        return func
    barrier = tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.amdgcn.wave.barrier"))
    rule = (tirx.Evaluate, lambda stmt: barrier if identity(stmt) in syncs else stmt)
    return func.with_body(tvm_ffi.structural_map(func.body, rule))


# %% [markdown]
# ## The pass
#
# CUDA has no arithmetic on fp8, so a reduction in fp8 cannot compile with or without its syncs. We say so here,
# rather than leave it to a page of C++ errors.


# %%
def refuse_fp8(func: tirx.PrimFunc) -> None:
    for reduction in reductions(func):
        for dtype in (str(each.ty.dtype) for each in reduction.node.result):
            if dtype.startswith("float8"):
                raise InputError(f"CUDA cannot reduce {dtype} across threads; reduce in float16 or float32, then cast")


def inject_syncs(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    if not may_be_cuda(func):
        target = target_of(func)
        return inject_wave_barriers(func, target) if target.kind.name == "rocm" else func
    refuse_fp8(func)
    if not (syncs := syncs_to_lower(func)):
        return func
    masker = Masker(syncs, Uniformity(func))
    return func.with_body(sequence(masker.body(statements(func.body), T.uint32(_ALL_LANES))))


def InjectWarpSync() -> Any:
    """The pass that turns TVM's silent warp syncs into `__syncwarp` with the right mask, or into AMD's wave barrier."""
    return tirx.transform.prim_func_pass(inject_syncs, opt_level=0, name="tltoolkit.InjectWarpSync")


# %% [markdown]
# ## Before and after
#
# Eight threads sum a row of int16. This is the device function as TVM's own pipeline leaves it. Last come the
# same steps for AMD's gfx942.

# %%
if __name__ == "__main__":
    from tltoolkit.compiler.build import as_module, build, lower
    from tltoolkit.compiler.demonstration import show_llvm, show_pass, show_ptx

    @T.prim_func(s_tir=True)
    def example(row: T.handle, total: T.handle) -> None:
        Row = T.match_buffer(row, (8,), "int16")
        Total = T.match_buffer(total, (1,), "int16")
        for _block in T.thread_binding(1, "blockIdx.x"):
            for thread in T.thread_binding(8, "threadIdx.x"):
                with T.sblock("sum"):
                    k = T.axis.reduce(8, thread)
                    with T.init():
                        Total[0] = T.int16(0)
                    Total[0] = Total[0] + Row[k]

    (stock,) = lower(as_module(example), "sm_89", "s_tir").device.functions.values()
    show_pass(stock, InjectWarpSync())
    show_ptx(build(example, "sm_89").ptx, "vote", "ld.shared", "bar.warp", "st.shared")
    show_llvm(example, "gfx942", "load volatile", "store volatile", "call void @llvm.amdgcn")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_89"
# source = "../../mre/warp_sync.py"
# order = ["vote.sync.ballot", "ld.shared", "bar.warp.sync"]
# ```
#
# ```claim
# arch = "sm_89"
# source = "../../mre/warp_sync.py"
# pipeline = "s_tir"
# forbid = ["bar.warp.sync"]
# ```
#
# ```claim
# arch = "gfx942"
# source = "../../mre/wave_sync.py"
# expect_llvm = ["call void @llvm.amdgcn.wave.barrier"]
# ```
#
# ```claim
# arch = "gfx1100"
# source = "../../mre/wave_sync.py"
# expect_llvm = ["call void @llvm.amdgcn.wave.barrier"]
# ```
#
# ```claim
# arch = "gfx942"
# source = "../../mre/wave_sync.py"
# pipeline = "s_tir"
# forbid_llvm = ["llvm.amdgcn.wave.barrier"]
# ```
#
# ## Limits
#
# The pass makes the syncs that TVM asks for; it does not look for missing ones. A sync in a loop that only some lanes
# leave by `break` or `continue` is refused, because no ballot before the loop can say who is left. So is a
# `continue` in a loop whose trip count differs between lanes.
#
# No AMD card has run this code: the evidence is the LLVM IR alone. LLVM's guide to AMDGPU says that barriers order
# execution and not memory, so its memory model asks for a wavefront-scope `fence` on each side. TIR cannot express
# one, and TVM's own `s.barrier` has none either. We rely on the optimiser moving no access across the intrinsic,
# which a test holds for the LLVM that TVM ships. Without an AMD card TVM warns that it cannot detect the ROCm
# version or the maximum number of threads. It asks the device for both, whatever the target says.
#
# Targets other than CUDA and ROCm are left unchanged.
