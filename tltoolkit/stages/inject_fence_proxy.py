"""Order ordinary shared-memory writes before asynchronous accesses."""

# %% [markdown]
# # Proxy fences
#
# Hopper's wgmma and TMA reach shared memory by another route than `st.shared` does: the asynchronous proxy.
# A barrier orders threads, not routes. After `st.shared; bar.sync; wgmma` the Tensor Cores may still read the old
# bytes, unless `fence.proxy.async` stands between. TVM never emits it, ptxas does not warn, and the kernel usually
# gives the right answer all the same.
#
# `InjectFenceProxy` accepts any PrimFunc, in TIRx or with schedulable blocks. It does best after lowering, when
# TVM has placed its barriers, and that is where `tltoolkit.pipeline()` runs it.
#
# | Counts as | What |
# | --- | --- |
# | an ordinary write | a store or atomic to shared memory, `stmatrix`, a non-bulk `cp.async` once it is waited for |
# | an asynchronous access | wgmma, dense or sparse; bulk copies and reductions; TMA |
# | an ordinary write, if handed shared memory | any call that we do not know. It is never asynchronous |
#
# Inline assembly in `T.cuda.func_call` is read, so it counts as the instructions that it holds.
#
# What a pointer reaches is decided by where it came from, not by the scope that it declares. The pass follows
# addresses through views, casts, arithmetic, selects, variables, `cvta` and `mapa`. A pointer of unknown origin, such
# as one that is loaded from memory, returned by an extern or passed to a device function, may reach any allocation.

# %%
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.isa.features import Feature
from tltoolkit.tir.addresses import NO_REMOTE_ASYNC, REMOTE, Allocations, may_overlap
from tltoolkit.tir.events import TirEffect
from tltoolkit.tir.flow import Flow, FlowNode, Point
from tltoolkit.tir.ir import may_have, target_of

# %% [markdown]
# ## When a write happens
#
# A store writes where it stands. A `cp.async` writes at the wait that completes it, so a fence right after the
# copy would order nothing. `wait_group N` lets the newest N groups stay pending, so we walk forward from each copy
# and count commits. A copy that signals an mbarrier is complete for whoever waits on that barrier.


# %%
def completions(copy: Point, flow: Flow) -> Iterator[Point]:
    """The waits that can be the first to find `copy` complete."""
    most_left = max((point.event.groups_left or 0 for point in flow.events if point.event), default=0)
    pending, seen = [(copy, 0)], set()
    while pending:
        point, commits = state = pending.pop()
        if state in seen:
            continue
        seen.add(state)
        if point.has(TirEffect.COPY_SIGNAL):
            yield from (each for each in flow.events if each.has(TirEffect.AWAIT))
        elif point.has(TirEffect.COPY_WAIT_ALL):
            yield point
            continue
        elif point.event and point.has(TirEffect.COPY_WAIT_GROUP) and commits > (point.event.groups_left or 0):
            yield point
            if point.event.groups_left is not None:
                continue
        commits = min(commits + point.has(TirEffect.COPY_COMMIT), most_left + 1)
        pending.extend((successor, commits) for successor in point.successors)


def writes(flow: Flow) -> list[tuple[Point, Allocations]]:
    """Each point at which shared memory changes by ordinary means, in program order."""
    found: dict[Point, set[Allocations]] = {point: set() for point in flow.events}
    for point in flow.events:
        if point.event and point.has(TirEffect.WRITE, TirEffect.COPY):
            memory = point.event.memory - REMOTE if point.node.is_under(NO_REMOTE_ASYNC) else point.event.memory
            for landing in completions(point, flow) if point.has(TirEffect.COPY) else [point]:
                found[landing].add(memory)
    return [(point, memory) for point, memories in found.items() for memory in memories]


# %% [markdown]
# ## Which writes need a fence
#
# Those from which an asynchronous access to the same allocation can be reached without passing one. We search
# backwards from the accesses, along branches and loop back edges. A fence anywhere on the way will do, so the
# other order that compilers ship (barrier first, then a fence in the issuing thread) is left alone.
#
# In a warp-specialised kernel no control flow leads from the producer's branch to the consumer's. A barrier of
# any kind does, so the search also steps from a wait to every signal outside its own branch. For a write to
# another block's memory, a branch on the block's index separates the two sides just as well.


# %%
def accesses(point: Point, memory: Allocations) -> bool:
    return point.event is not None and point.has(TirEffect.ASYNC_ACCESS) and may_overlap(point.event.memory, memory)


def can_wake(signal: Point, wait: Point, *, across_blocks: bool) -> bool:
    """Whether `wait` may be waiting for other threads at `signal`. A block barrier that all reach wakes only itself."""
    here, there = (each.node.branches(across_blocks=across_blocks) for each in (wait, signal))
    return bool(here - there) and (
        bool(there - here) or not (signal.has(TirEffect.BARRIER) or wait.has(TirEffect.BARRIER))
    )


def exposed_points(flow: Flow, memory: Allocations, added_fences: Collection[Point] = ()) -> set[Point]:
    """The points from which an asynchronous access to `memory` is reached with no fence on the way."""
    signals = [point for point in flow.events if point.has(TirEffect.SIGNAL, TirEffect.BARRIER)]
    is_remote = memory >= REMOTE
    pending, exposed = [point for point in flow.events if accesses(point, memory)], set()
    while pending:
        point = pending.pop()
        if point in exposed or point in added_fences or point.has(TirEffect.PROXY_FENCE):
            continue
        exposed.add(point)
        pending.extend(point.predecessors)
        if point.has(TirEffect.AWAIT, TirEffect.BARRIER) and point.node.branches(across_blocks=is_remote):
            pending.extend(signal for signal in signals if can_wake(signal, point, across_blocks=is_remote))
    return exposed


# %% [markdown]
# ## Where the fence goes
#
# Each writing thread must fence before the barrier that publishes its write. Within that bound, later is better:
# one fence then serves a whole loop of stores. So the fence sinks from the write, out of loops and branches, until
# the next statement holds a barrier or the access itself. It never sinks into a statement, which keeps it out of
# any loop that the write is not in. If the barrier comes round by a back edge, the fence ends the loop's body.


# %%
def is_deadline(point: Point, memory: Allocations) -> bool:
    return point.has(TirEffect.BARRIER, TirEffect.SIGNAL) or accesses(point, memory)


def holds_deadline(node: FlowNode, memory: Allocations) -> bool:
    return any(is_deadline(point, memory) for point in node.events)


def can_jump_over_fence(node: FlowNode, memory: Allocations) -> bool:
    """Whether `node` can break out of or continue a loop whose fence would stand later in the body."""
    loop = node.parent.enclosing_loop() if node.parent else None
    jumps = (each for each in node.descendants() if each.jump in ("break", "continue"))
    return loop is not None and any(jump.enclosing_loop() is loop for jump in jumps) and holds_deadline(loop, memory)


def fence_position(write: Point, memory: Allocations) -> Point:
    for node in write.node.ancestors():
        for later in node.siblings[node.index + 1 :]:
            if holds_deadline(later, memory) or can_jump_over_fence(later, memory):
                return later.entry
        if node.parent and node.parent.is_loop and holds_deadline(node.parent, memory):
            return node.siblings[-1].exit
    return write.node.exit


def missed_deadlines(write: Point, memory: Allocations, is_fence: Callable[[Point], bool]) -> Iterator[Point]:
    """The deadlines that a path from `write` reaches before any fence."""
    pending, seen = list(write.successors), set()
    while pending:
        point = pending.pop()
        if point in seen or is_fence(point):
            continue
        seen.add(point)
        if is_deadline(point, memory):
            yield point
        else:
            pending.extend(point.successors)


def place_fences(flow: Flow) -> set[Point]:
    """Later writes are served first, because their fences often serve the earlier ones too."""
    exposed = cache(lambda memory: exposed_points(flow, memory))
    fences: set[Point] = set()

    def is_fence(point: Point) -> bool:
        return point in fences or point.has(TirEffect.PROXY_FENCE)

    for write, memory in reversed(writes(flow)):
        if write in exposed(memory) and any(missed_deadlines(write, memory, is_fence)):
            fences.add(fence_position(write, memory))
    return fences


# %% [markdown]
# ## Writes to another block
#
# `fence.proxy.async.shared::cta` covers only the memory of the block that executes it. After a write to another's,
# the writer's fence has to say `shared::cluster`. Such a write is one through a `mapa` pointer, any `st`, `red` or
# `atom` that says `shared::cluster`, and any in inline code that holds `mapa` or `map_shared_rank`. ptxas puts a
# GPU-wide memory barrier in that fence, so we use it only where the receiving block passes no fence of its own between
# the barrier and the access.
#
# If the receiver only ever reads those bytes with ordinary loads, and gives TMA other bytes of the same allocation,
# the pass cannot see that. Say so with `with T.attr({"tltoolkit.no_remote_async": True}):` around the stores, as our
# split-K kernel does. They then count as writes to the block's own memory. The pass does not check that promise.


# %%
def place_cluster_fences(flow: Flow, block_fences: set[Point]) -> set[Point]:
    fences: set[Point] = set()

    def is_fence(point: Point) -> bool:
        return point in fences or bool(point.event and point.has(TirEffect.PROXY_FENCE) and point.event.memory)

    for write, memory in reversed(writes(flow)):
        if memory >= REMOTE and exposed_points(flow, memory, block_fences) & {
            *missed_deadlines(write, memory, is_fence)
        }:
            fences.add(fence_position(write, memory))
    return fences


# %% [markdown]
# ## The pass
#
# The fences that a run adds are existing fences to the next, so a second run changes nothing.


# %%
def has_async_proxy(func: tirx.PrimFunc) -> bool:
    """False only if the target is known and is not a CUDA architecture that has one."""
    target = target_of(func)
    return target is None or (target.kind.name == "cuda" and may_have(target, Feature.ASYNC_PROXY))


def inject_fences(func: tirx.PrimFunc, mod: Any, _context: Any) -> tirx.PrimFunc:
    if not has_async_proxy(func):
        return func
    flow = Flow(func, mod)
    block_fences = place_fences(flow)
    spaces = dict.fromkeys(block_fences, "cta") | dict.fromkeys(place_cluster_fences(flow, block_fences), "cluster")
    fences = {point: [tirx.Evaluate(T.ptx[f"fence.proxy.async.shared::{space}"]())] for point, space in spaces.items()}
    return func.with_body(flow.rebuild(lambda point: fences.get(point, []))) if fences else func


def InjectFenceProxy() -> Any:
    """The pass that puts `fence.proxy.async` between ordinary shared writes and later wgmma, bulk copies and TMA."""
    return tirx.transform.prim_func_pass(inject_fences, opt_level=0, name="tltoolkit.InjectFenceProxy")


# %% [markdown]
# ## Before and after
#
# All threads fill a tile, and one hands it to a bulk copy. The fence lands after the loop of stores and before
# the barrier, where every writer executes it.

# %%
if __name__ == "__main__":
    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_pass, show_ptx

    @T.prim_func
    def example(out: T.handle) -> None:
        Out = T.match_buffer(out, (512,), "float32")
        T.device_entry()
        _block = T.cta_id([1])
        thread = T.thread_id([128])
        tile = T.alloc_buffer((512,), "float32", scope="shared")
        for i in range(4):
            tile[i * 128 + thread] = T.cast(i, "float32")
        T.cuda.cta_sync()
        if thread == 0:
            T.ptx["cp.async.bulk.global.shared::cta.bulk_group"](Out.ptr_to([0]), tile.ptr_to([0]), T.uint32(2048))
            T.ptx["cp.async.bulk.commit_group"]()
            T.ptx["cp.async.bulk.wait_group"](0)

    show_pass(example, InjectFenceProxy())
    show_ptx(build(example, "sm_90").ptx, "st.shared", "fence", "bar", "cp.async.bulk")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_90"
# path = "wgmma"
# order = ["st.shared", "fence.proxy.async", "bar.sync", "wgmma.mma_async"]
# ```
#
# ```claim
# arch = "sm_90a"
# source = "../../mre/proxy_fence.py:subject"
# pipeline = "s_tir"
# expect = ["wgmma.mma_async"]
# forbid = ["fence.proxy.async"]
# ```
#
# ## Limits
#
# The pass errs towards a needless fence. It tells allocations apart but not ranges within one, and all dynamic
# shared memory is one allocation. An address plus a number is taken to stay in its allocation. It does not compare
# conditions, so a fence under `if thread == 0` does not excuse a store under another `if thread == 0`.
# It cannot see a write or an access inside an extern function that is handed no shared memory. Before TIRx's
# tile primitives are lowered, it knows only which buffers they touch.
