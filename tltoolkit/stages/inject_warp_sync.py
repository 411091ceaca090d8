"""Synchronise the lanes of a warp between the steps of a reduction."""

# %% [markdown]
# # Masked warp sync
#
# To sum a value across threads, TVM uses warp shuffles [when it can][shuffle]. For bf16, int16 and int8, and for some
# thread counts that do not divide into warps, it uses the classic tree in shared memory instead. In each step half the
# threads add a partner's value to their own, and the last steps all happen within one warp:
#
# ```cuda
# if (thread < 2) {
#     sum = buffer[thread] + buffer[thread + 2];  /* sync */  buffer[thread] = sum;  /* sync */
#     sum = buffer[thread] + buffer[thread + 1];  /* sync */  buffer[thread] = sum;  /* sync */
# }
# ```
#
# TVM [asks for a warp sync][ask] at each of those comments, but its CUDA code generator [prints nothing for
# it][nothing]. That was enough while the threads of a warp, its *lanes*, ran in lockstep. Since Volta (sm_70) they need
# not, and `volatile` orders nothing between them. Lane 0 may read `buffer[1]` before lane 1 has stored its first sum
# there, and the total is then wrong.
#
# `__syncthreads()` is no cure, because the other threads never enter the branch, and its behaviour there is undefined.
# What is needed is `__syncwarp(mask)`, with a mask that names exactly the lanes that take the branch. `InjectWarpSync`
# computes that mask and makes each sync real.
#
# [shuffle]: tvm:src/s_tir/transform/lower_thread_allreduce.cc#L775 "bool IsWarpReduction("
# [ask]: tvm:src/s_tir/transform/lower_thread_allreduce.cc#L697 "SyncThread("
# [nothing]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L812 "DO nothing"

# %% [markdown]
# ## Before and after
#
# Four threads sum a row of int16. This is the part of the kernel that the pass changes, starting from what TVM's own
# pipeline makes. `red_buf0` is the buffer in shared memory.

# %% tags=["fold"]
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_change, show_ptx, stock_kernel
    from tltoolkit.stages import inject_warp_sync as stage

    @T.prim_func(s_tir=True)
    def example(row: T.handle, total: T.handle) -> None:
        Row = T.match_buffer(row, (4,), "int16")
        Total = T.match_buffer(total, (1,), "int16")
        for _block in T.thread_binding(1, "blockIdx.x"):
            for thread in T.thread_binding(4, "threadIdx.x"):
                with T.sblock("sum"):
                    k = T.axis.reduce(4, thread)
                    with T.init():
                        Total[0] = T.int16(0)
                    Total[0] = Total[0] + Row[k]

    show_change(stock_kernel(example, "sm_89"), stage.InjectWarpSync(), context=1)
    ptx = build(example, "sm_89").ptx
    show_ptx(ptx, "vote", "ld.shared", "bar.warp", "st.shared", title="PTX after the pass (excerpt)")

# %% [markdown]
# Before the branch, a ballot asks every lane whether it will take it. The answer, `lanes`, is the mask of each
# `__syncwarp` inside. In the PTX these are `vote.sync.ballot` and `bar.warp.sync`, and a sync now stands between each
# step's loads and its store, and after the store.
#
# ## The proof
#
# With the pass, the reduction takes a ballot, and synchronises after it loads:
#
# ```claim
# arch = "sm_89"
# source = "../../mre/warp_sync.py"
# order = ["vote.sync.ballot", "ld.shared", "bar.warp.sync"]
# ```
#
# From TVM's own pipeline, the same reduction has no warp sync at all:
#
# ```claim
# arch = "sm_89"
# source = "../../mre/warp_sync.py"
# pipeline = "s_tir"
# forbid = ["bar.warp.sync"]
# ```
#
# [On AMD's GPUs](#on-amd) the pass emits a wave barrier instead. Here it is for waves of 64 lanes:
#
# ```claim
# arch = "gfx942"
# source = "../../mre/wave_sync.py"
# expect_llvm = ["call void @llvm.amdgcn.wave.barrier"]
# ```
#
# And for waves of 32:
#
# ```claim
# arch = "gfx1100"
# source = "../../mre/wave_sync.py"
# expect_llvm = ["call void @llvm.amdgcn.wave.barrier"]
# ```
#
# TVM's own pipeline emits none there either:
#
# ```claim
# arch = "gfx942"
# source = "../../mre/wave_sync.py"
# pipeline = "s_tir"
# forbid_llvm = ["llvm.amdgcn.wave.barrier"]
# ```
#
# ## The code
#
# The idea is TileLang's. Its [pull request 2865][cuda] put a masked warp sync into its own copy of TVM's reduction
# pass, and [2872][hip] added the barrier for AMD. Ours is a separate pass, which runs after TVM's
# [LowerThreadAllreduce][lower] has written the reduction.
#
# [cuda]: https://github.com/tile-ai/tilelang/pull/2865
# [hip]: https://github.com/tile-ai/tilelang/pull/2872
# [lower]: tvm:python/tvm/s_tir/pipeline.py#L102 "LowerThreadAllreduce()"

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
# ### Which syncs change
#
# TVM also [puts warp syncs around buffers in `warp` scope][warp]. Those buffers [become registers and
# shuffles][registers], and need no sync. So in a function that has such a buffer, we change only the syncs inside
# reductions. In any other function we change them all.
#
# [warp]: tvm:python/tvm/s_tir/pipeline.py#L100 "ThreadSync("
# [registers]: tvm:src/tirx/transform/lower_warp_memory.cc#L259 "class WarpAccessRewriter"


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
# ### The mask
#
# The mask has to be taken before the branch, by a ballot on the branch's condition. `__activemask()` inside the branch
# would not do. It names the lanes that happen to be running together at that moment, and that they all do is the very
# thing that is not guaranteed.
#
# A nested branch narrows the mask, by another ballot among the lanes of the outer one. If lanes may leave a loop after
# different numbers of trips, we take a new ballot on every trip. A branch that all lanes take alike needs no ballot.
# Lanes that have returned, or that a small block does not have, may stay in a mask, because no warp instruction waits
# for them.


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
# ### On AMD
#
# AMD's warp is called a *wave*, and TVM [emits nothing for these syncs there either][amd]. The lanes of a wave do run
# in lockstep, so the hardware needs no instruction and no mask. But the compiler still needs a barrier. It reasons
# about one lane at a time, and sees that `buffer[thread + 1]` is never the address that this lane stores to. So it may
# load all the partners first and store only once, which gives a wrong sum even in lockstep.
#
# In TVM's own reductions, only `volatile` on the buffer prevents that, and around a sync written by hand nothing does.
# `llvm.amdgcn.wave.barrier` stops the compiler from moving accesses, and emits no code. Here is the example again, for
# gfx942:
#
# [amd]: tvm:src/backend/rocm/codegen/llvm/codegen_amdgpu.cc#L197 "return nullptr"

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_llvm

    show_llvm(example, "gfx942", "load volatile", "store volatile", "call void @llvm.amdgcn")

# %% [markdown]
# There is a second trap. TVM takes the size of a wave from the target's `thread_warp_size`, which is [64 unless you
# give it][size]. But from gfx10 on, LLVM compiles for waves of 32. A reduction through shared memory survives that,
# because its steps within a wave use only half the lanes. One that shuffles across 64 lanes does not, so we refuse it.
#
# [size]: tvm:src/backend/rocm/codegen/target_kind.cc#L124 "DefaultValue(64)"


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
# ### The pass
#
# CUDA has no arithmetic on fp8, so a reduction in fp8 cannot compile, with or without its syncs. We say so here in one
# line, rather than leave it to a page of C++ errors.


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
# ## Limits
#
# The pass makes real the syncs that TVM asks for, and does not look for missing ones. [The `warp-sync`
# rule](../hazards/warp_sync.md) does that.
#
# It refuses a sync in a loop that only some lanes leave by `break` or `continue`, because no ballot before the loop can
# say which lanes are left. It also refuses a `continue` in such a loop if the number of trips differs between lanes.
#
# No AMD card has run this code: the evidence is the LLVM IR alone. LLVM's guide to AMDGPU says that barriers order
# execution and not memory, so its memory model asks for a wavefront-scope `fence` on each side. TIR cannot express one,
# and [TVM's own block barrier][barrier] has none either. We rely on the optimiser moving no access across the
# intrinsic, and a test checks that for the LLVM that TVM ships.
#
# Without an AMD card, TVM [warns that it cannot detect the ROCm version][warn] or the maximum number of threads. It
# asks the device for both, whatever the target says.
#
# Targets other than CUDA and ROCm are left unchanged.
#
# [barrier]: tvm:src/backend/rocm/codegen/llvm/codegen_amdgpu.cc#L201 "amdgcn_s_barrier"
# [warn]: tvm:src/backend/rocm/codegen/target_kind.cc#L96 "Unable to detect ROCm version"
