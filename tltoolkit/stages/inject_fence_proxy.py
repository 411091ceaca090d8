"""Order ordinary shared-memory writes before asynchronous accesses."""

# %% [markdown]
# # Proxy fences
#
# In CUDA you hand data to other threads through shared memory with a store, a `__syncthreads()` and a load. On Hopper
# (sm_90) that is not enough when the reader is `wgmma`, the Tensor Core instruction that takes its operands straight
# from shared memory, or TMA, the engine that copies whole tiles.
#
# These two do not reach shared memory the way a thread's loads and stores do. PTX calls each way of reaching memory a
# *proxy*. `st.shared` and `ld.shared` use the *generic proxy*, and wgmma and TMA use the *async proxy*. A write through
# one proxy need not be visible through the other until a *proxy fence*, `fence.proxy.async`, has run between them.
#
# <!-- generated: figure: two routes -->
#
# Without that fence a wgmma may multiply whatever was in shared memory before the stores. TVM's pipelines do not add
# the fence, ptxas does not warn, and the kernel usually gives the right answer all the same, so its tests pass.
# `InjectFenceProxy` is a pass that finds where the fence is needed and adds it.

# %% [markdown]
# ## Before and after
#
# In this kernel 128 threads fill a tile of shared memory and meet at a barrier: `T.cuda.cta_sync()` is TVM's spelling
# of `__syncthreads()`. Then one wgmma multiplies the tile. Look at the one line that the pass adds, marked `+`.

# %% tags=["fold"]
if __name__ == "__main__":
    from typing import Any

    from tvm.script import tirx as T

    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_change, show_ptx
    from tltoolkit.isa.descriptors import descriptor_layout_bits
    from tltoolkit.kernels.wgmma import descriptor
    from tltoolkit.stages import inject_fence_proxy as stage

    def square(tile: Any, sums: Any) -> Any:
        """A wgmma whose A is the 64x16 tile, and whose B is the tile's first 8 rows."""
        layout = T.uint64(descriptor_layout_bits(leading_bytes=1024, stride_bytes=128, swizzle_bytes=0))
        operand = descriptor(T.cuda.cvta_generic_to_shared(tile.ptr_to([0])), layout)
        multiply = T.ptx["wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"]
        return multiply(sums[0], sums[1], sums[2], sums[3], operand, operand, False, 1, 1, 0, 0)

    def example(*, has_barrier: bool) -> Any:
        @T.prim_func
        def fill_and_multiply(out: T.handle) -> None:
            Out = T.match_buffer(out, (128, 4), "float32")
            T.device_entry()
            _block = T.cta_id([1])
            thread = T.thread_id([128])
            tile = T.alloc_buffer((1024,), "float16", scope="shared")
            sums = T.alloc_buffer((4,), "float32", scope="local")
            for i in T.vectorized(8):
                tile[thread * 8 + i] = T.float16(1)
            if has_barrier:
                T.cuda.cta_sync()
            T.ptx["wgmma.fence.sync.aligned"]()
            square(tile, sums)
            T.ptx["wgmma.commit_group.sync.aligned"]()
            T.ptx["wgmma.wait_group.sync.aligned"](0)
            for i in range(4):
                Out[thread, i] = sums[i]

        return fill_and_multiply

    show_change(example(has_barrier=True), stage.InjectFenceProxy())
    fenced = build(example(has_barrier=True), "sm_90")
    show_ptx(fenced.ptx, "st.shared", "fence", "bar", "wgmma", title="PTX after the pass (excerpt)")

# %% [markdown]
# The order to remember is **store, proxy fence, barrier, wgmma**. The `wgmma.fence` that the kernel already had is no
# help, despite its name: it orders accesses to the accumulator's registers, not to shared memory. (The `"p6"` in the
# TIR only marks [an operand of the wgmma](tensorize_wgmma.md#the-operands-of-the-multiply) as a predicate.)
#
# ## Why it takes both a fence and a barrier
#
# Suppose that thread 64 stores a value, and the wgmma that thread 0 issues reads it. The value has two gaps to cross:
# from one thread to another, and from one proxy to another. Each instruction closes only one of them.
#
# - **The barrier**, `bar.sync`, promises that every thread has done its stores, and that ordinary loads by any thread
#   will see them.
# - **The fence**, `fence.proxy.async`, promises that the stores which are already ordered before it, such as this
#   thread's own, will be seen through the async proxy.
#
# **A barrier cannot replace the fence**, because it orders threads and not proxies. In the PTX memory model, a barrier
# puts a write before a read, but [that order makes the write visible][causality] only if both use the same proxy.
# [Across proxies][proxies] it takes a proxy fence. This is so even within one thread: a wgmma may miss a store that its
# own thread has just made, and no number of barriers changes that.
#
# **The fence cannot replace the barrier**, because it waits for no other thread. Thread 0 can store, fence and issue
# its wgmma while thread 64 has not yet stored anything.
#
# <!-- generated: figure: fence timeline -->
#
# Our [executor](../sim.md) runs PTX on the CPU and tracks both kinds of order. Here is what it says of the example with
# only the barrier, with only the fence, and with both. The line numbers are those of the whole PTX.
#
# [causality]: https://docs.nvidia.com/cuda/parallel-thread-execution/#causality-order
# [proxies]: https://docs.nvidia.com/cuda/parallel-thread-execution/#proxies

# %% tags=["fold"]
if __name__ == "__main__":
    import numpy as np

    from tltoolkit.compiler.demonstration import show_findings

    for title, kernel in (
        ("only the barrier", build(example(has_barrier=True), "sm_90", tir_pipeline="tirx")),
        ("only the fence", build(example(has_barrier=False), "sm_90")),
        ("the fence, then the barrier", fenced),
    ):
        show_findings(title, kernel, np.zeros((128, 4), np.float32))

# %% [markdown]
# ### Two correct orders
#
# The fence may stand on either side of the barrier, but the side decides which threads must run it. Either of these is
# enough:
#
# - **Every writer runs the fence before the barrier.** Each fence covers its own thread's stores. Our pass uses this
#   order, and it is the one to remember.
# - **Every thread that issues the wgmma runs it after the barrier.** By then the barrier has ordered all threads'
#   stores before the fence, so the fence covers them all.
#
# Suppose instead that only thread 0 fences, and does so before the barrier. That is neither order, and no fence covers
# the store of thread 64. To look for such faults in a kernel from any compiler, use [the `proxy-fence`
# rule](../hazards/proxy_fence.md).
#
# ## The proof
#
# Our own wgmma kernel has the four instructions in the right order:
#
# ```claim
# arch = "sm_90"
# path = "wgmma"
# order = ["st.shared", "fence.proxy.async", "bar.sync", "wgmma.mma_async"]
# ```
#
# Lowered by TVM's own pipeline, such a kernel gets the barrier but no proxy fence:
#
# ```claim
# arch = "sm_90a"
# source = "../../mre/proxy_fence.py:subject"
# pipeline = "s_tir"
# order = ["st.shared", "bar.sync", "wgmma.mma_async"]
# forbid = ["fence.proxy.async"]
# ```
#
# A kernel that stores to shared memory and then calls a function that the pass does not know gets no needless fence:
#
# ```claim
# arch = "sm_90"
# source = "../../mre/extern_fence.py:subject"
# expect = ["st.shared", "nanosleep"]
# forbid = ["fence.proxy.async"]
# ```
#
# ## The code
#
# The rest of this page is how the pass works. It is optional: a newcomer has all that the later pages need, and can
# stop here.
#
# The pass takes its name and its idea from [TileLang's `InjectFenceProxy`][tilelang]. That pass once took every unknown
# call for an asynchronous one, and so added fences that nothing needed. TileLang's [pull request 1068][fix], which
# fixes its [issue 1002][issue], made such calls ordinary, and we follow that rule.
#
# [tilelang]: https://github.com/tile-ai/tilelang/pull/977
# [fix]: https://github.com/tile-ai/tilelang/pull/1068
# [issue]: https://github.com/tile-ai/tilelang/issues/1002
#
# `InjectFenceProxy` accepts any TVM function (a PrimFunc), whether written thread by thread in TIRx or with schedulable
# blocks. It does best after lowering, when TVM has [placed its barriers][sync], and that is where
# `tltoolkit.pipeline()` runs it. It builds the function's control-flow graph, `Flow`, and sorts what each statement
# does to shared memory:
#
# [sync]: tvm:python/tvm/s_tir/pipeline.py#L98 "ThreadSync("
#
# | Statement | Counts as |
# | --- | --- |
# | A store or an atomic to shared memory, or `stmatrix`, which is `ldmatrix` in reverse | An ordinary write |
# | A plain `cp.async`, with which one thread copies up to 16 bytes | An ordinary write, once it is waited for |
# | wgmma, dense or sparse | An asynchronous access |
# | TMA: the *bulk* copies and reductions, `cp.async.bulk` and `cp.reduce.async.bulk` | An asynchronous access |
# | A call that we do not know | An ordinary write if it is handed shared memory. Never an asynchronous access |
# | Inline assembly in `T.cuda.func_call` | The instructions that it holds |
#
# To tell which allocation a pointer reaches, the pass asks where the pointer came from, and ignores the scope that it
# declares. It follows addresses through views, casts, arithmetic, selects, variables and two PTX instructions: `cvta`,
# which converts between a generic pointer and an address in shared memory, and `mapa`, which gives the address of the
# same place in another block's shared memory. A pointer of unknown origin may reach any allocation: one that is loaded
# from memory, returned by an extern function or passed to a device function.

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
# ### When a write happens
#
# A store writes at the place where it stands. A `cp.async` does not: it only starts a copy, and the bytes are known to
# have arrived at the wait that completes it. A fence right after the copy would therefore order nothing, and we treat
# the wait as the write.
#
# Which wait is that? Copies are committed in groups, and `wait_group N` lets the newest N groups stay pending. So we
# walk forward from each copy and count the commits, until a wait no longer lets its group stay pending. A copy that
# signals an mbarrier, a barrier object in shared memory, is complete for whoever waits on that barrier.


# %%
def completions(copy: Point, flow: Flow) -> Iterator[Point]:
    """The waits at which the data of the `cp.async` at `copy` is first known to have arrived."""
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
# ### Which writes need a fence
#
# A write needs one if some path leads from it to an asynchronous access of the same allocation without passing a fence.
# We search backwards from the accesses, through branches and around loops, and call every point that we reach
# *exposed*. A fence anywhere on the way ends the search, so a kernel that already has [the second correct
# order](#two-correct-orders), with the fence after the barrier, is left alone.
#
# In a warp-specialised kernel, some warps produce tiles in one branch of an `if`, and others consume them in the other
# branch. No control flow leads from the one to the other, but a barrier does. So the search also steps from each wait
# to every signal outside the wait's own branch. For a write to another block's memory, a branch on the block's index
# separates producer from consumer in the same way.


# %%
def accesses(point: Point, memory: Allocations) -> bool:
    return point.event is not None and point.has(TirEffect.ASYNC_ACCESS) and may_overlap(point.event.memory, memory)


def can_wake(signal: Point, wait: Point, *, across_blocks: bool) -> bool:
    """Whether threads at `wait` may be waiting for other threads, in another branch, to reach `signal`.

    A block barrier that every thread reaches pairs only with itself.
    """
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
# ### Where the fence goes
#
# The pass uses the first of [the two correct orders](#two-correct-orders). So it has each writing thread fence before
# the barrier that hands its write to the others, or before the asynchronous access if that comes first. The code calls
# that point the write's *deadline*. Any place between the write and its deadline is correct, and a later one is
# cheaper, because one fence then serves a whole loop of stores.
#
# So we move the fence forward from the write, out of loops and branches, until the next statement contains the
# deadline. We never move it into a statement, which keeps it out of any loop that the write is not in. If the deadline
# comes only in the next trip of a loop, the fence goes at the end of the loop's body.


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
    """Where to add fences. We start with the last write, because its fence often covers earlier writes too."""
    exposed = cache(lambda memory: exposed_points(flow, memory))
    fences: set[Point] = set()

    def is_fence(point: Point) -> bool:
        return point in fences or point.has(TirEffect.PROXY_FENCE)

    for write, memory in reversed(writes(flow)):
        if write in exposed(memory) and any(missed_deadlines(write, memory, is_fence)):
            fences.add(fence_position(write, memory))
    return fences


# %% [markdown]
# ### Writes to another block
#
# A *cluster* is a group of thread blocks that run at the same time. They can write to each other's shared memory, but
# `fence.proxy.async.shared::cta` covers only the memory of the block that executes it. After a write to another block,
# the writer's fence has to say `shared::cluster`. We count as such a write any that goes through a `mapa` pointer, any
# store (`st`) or atomic (`atom`, or `red` if it returns nothing) that says `shared::cluster`, and any in inline code
# that holds `mapa` or its CUDA C++ form, `map_shared_rank`. The wider fence is costly, because ptxas puts a GPU-wide
# memory barrier in it. So we add it only if the receiving block passes no fence of its own between the barrier and the
# access.
#
# Sometimes the receiver reads those bytes only with ordinary loads, and gives TMA other bytes of the same allocation.
# No fence is then needed, but the pass cannot see that. Tell it by putting
# `with T.attr({"tltoolkit.no_remote_async": True}):` around the stores. They then count as writes to the block's own
# memory. The pass does not check that promise. Our pipelined kernel makes it when it [splits
# K](../lessons/hopper.md#split-k): the blocks of a cluster each sum a part of K, and send each other their partial
# sums.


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
# ### The pass
#
# It skips targets that have no async proxy. It also respects the fences that are already there, its own included, so
# running it twice changes nothing.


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
# ## Limits
#
# When in doubt, the pass adds a fence that may not be needed:
#
# - It tells allocations apart, but not ranges within one, and all dynamic shared memory is one allocation.
# - It does not compare conditions. A fence under `if thread == 0` does not count for a store under a second
#   `if thread == 0`.
# - Before TIRx's tile primitives are lowered, it knows only which buffers they touch.
#
# It can also miss a fence. It takes an address plus a number to stay within its allocation, and it cannot see a write
# or an access inside an extern function that is handed no shared memory. It never adds a barrier.
