"""Find shared memory that is used while an asynchronous copy still has it."""

# %% [markdown]
# # async-wait
#
# **Shared memory may not be read while an asynchronous copy is still filling it, nor overwritten while one is still
# reading it.** This rule finds the accesses that come too early.
#
# An asynchronous copy returns at once and moves its bytes later. Each kind has its own way to learn that it is done,
# and only the threads that wait learn it.
#
# | Copy | Is known to be done | To |
# | --- | --- | --- |
# | `cp.async`, into shared memory | After a `cp.async.wait_group` that covers it | The thread that issued it |
# | A bulk load, as by TMA, or `st.async` | After a wait on its mbarrier | Each thread that waits |
# | A bulk store, out of shared memory | With its source, after `cp.async.bulk.wait_group` | The thread that issued it |
#
# `cp.async.commit_group` gathers a thread's copies since its last commit into a *group*. `cp.async.wait_group N` then
# waits until at most the N newest groups are still in flight.
#
# A barrier does not wait for copies, and one thread's wait tells the other threads nothing. So to read what another
# thread copied with `cp.async`, a kernel needs both, in this order:
#
# ```
# cp.async.cg.shared.global [mine], [source], 16;
# cp.async.commit_group;
# cp.async.wait_group 0;       // my copy has landed
# bar.sync 0;                  // and so has everyone's
# ld.shared.f32 x, [yours];
# ```

# %% [markdown]
# ## An example
#
# This pipeline has a *ring* of two buffers, or *slots*. In each step it starts a copy into one slot and reads the
# other. So only the newest group may still be in flight at the read, and the right wait is `wait_group 1`.
#
# The kernel is compiled twice. With `FIXED = 0` it has `wait_group 2`, and reads a slot that is still filling. The
# names in capitals are [macros](../rules.md#the-macros) for one PTX instruction each.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.hazards.demonstration import show_rule

    example = """
    __global__ void __launch_bounds__(64) total(const float4* in, float* out, int steps) {
      __shared__ float4 ring[2][64];
      COPY16(&ring[0][threadIdx.x], in + threadIdx.x); PTX("cp.async.commit_group");
      for (int i = 0; i < steps; ++i) {
        COPY16(&ring[(i + 1) % 2][threadIdx.x], in + 64 * (i + 1) + threadIdx.x); PTX("cp.async.commit_group");
        if (FIXED) PTX("cp.async.wait_group 1"); else PTX("cp.async.wait_group 2");
        __syncthreads();
        out[threadIdx.x] += ring[i % 2][63 - threadIdx.x].x;
        __syncthreads();
      }
    }"""
    show_rule("async-wait", "sm_80", example)

# %% [markdown]
# The read of line 8 gets two findings: one for the first copy, on line 3, and one for the copies of the loop, on
# line 5. The fix gives the count that the wait needs.
#
# ## What is accepted
#
# - A thread may read its own copy after its wait, with no barrier.
# - A pipeline may read one slot of a ring while copies into the others are in flight. `check` unrolls the loop, so it
#   knows which slot each step reaches, and finds a count that is too high by one.

# %% [markdown]
# ## How the rule works
#
# The rest of this page is the rule's source code. `check` [follows each path](../analysis.md) through the kernel, and
# keeps a list of the operations that still need something. We call those *outstanding*. Here they are the copies whose
# bytes not all threads may use yet. A `cp.async` goes through these states:
#
# 1. It is in flight. We keep the *age* of its group, which is the number of groups committed after it. `wait_group N`
#    completes those of age N and more.
# 2. After its wait, it is visible to the thread that issued it.
# 3. After a `__syncwarp()`, it is visible to that thread's warp.
# 4. After a barrier, it is visible to all, and leaves the list.
#
# A bulk load has only one state: it is outstanding until a wait on an mbarrier.

# %%
from collections.abc import Iterator
from enum import Enum, auto
from typing import TypeAlias

from tltoolkit.findings.reports import Report, doubt
from tltoolkit.hazards.analysis.dataflow import Walk, follow
from tltoolkit.hazards.analysis.events import ACCESSES, COPIES, WAITS, Event, Marker
from tltoolkit.hazards.analysis.footprints import Between, Footprint
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.groups import UNCOMMITTED, GroupAge
from tltoolkit.hazards.analysis.outstanding import Outstanding, OutstandingSet
from tltoolkit.hazards.analysis.threads import ALL_THREADS, NO_THREADS
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.linking import Op


# %%
class VisibleTo(Enum):
    """Who may use the bytes of a copy that no longer depends on a commit group."""

    ISSUING_THREAD = auto()
    ISSUING_WARP = auto()
    MBARRIER_WAITERS = auto()


CopyState: TypeAlias = GroupAge | VisibleTo

TRANSFERS = (*COPIES, Effect.ASYNC_STORE)
MBARRIER_WRITES = (Effect.BULK_LOAD, Effect.ASYNC_STORE)
READS = (Effect.READ, Effect.ATOMIC, Effect.WGMMA, Effect.BULK_STORE)
WRITES = (Effect.WRITE, Effect.ATOMIC, Effect.COPY, *MBARRIER_WRITES)
QUEUE_STEPS = (Effect.COMMIT, *WAITS, Effect.COPY_SIGNAL)
MEETINGS = (Effect.BARRIER, Effect.SIGNAL, Effect.AWAIT)
FOLLOWED = (*ACCESSES, Effect.WGMMA, *QUEUE_STEPS, *MEETINGS, Effect.WARP_BARRIER, Marker.SKIPPED_ITERATIONS)
PIPELINE_WAITS = 9
WAIT_ON_MBARRIER = "wait on the copy's mbarrier before the read"


def check(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each read of what a copy may still be writing, and each write to what one may still be reading."""
    if kernel.code.kinds.isdisjoint(TRANSFERS):
        return
    tracker = CopyTracker(kernel)
    walk: Walk[CopyState] = follow(kernel, FOLLOWED)
    reports = [each for event, outstanding in walk for each in tracker.visit(event, outstanding)]
    if any(each.doubt for each in reports) and (wait := computed_wait(kernel)):
        reports = [each for each in reports if not each.doubt]
        message = f"the count of {wait.name} is chosen at run time, and is taken to be right; `sim` can check it"
        yield Report(wait, None, message, is_note=True)
    yield from reports
    yield from never_awaited(kernel)


def computed_wait(kernel: UnrolledKernel) -> Op | None:
    """`cuda::pipeline` counts its open groups, and branches to one of nine waits. This is one, if all may be taken."""
    waits = {each.groups_left_open: each.op for each in kernel.events() if each.kind is Effect.WAIT}
    return waits[0] if waits.keys() >= set(range(PIPELINE_WAITS)) else None


class CopyTracker:
    """Takes the events of a kernel in order."""

    def __init__(self, kernel: UnrolledKernel) -> None:
        self.kernel = kernel
        self.last_wait: Op | None = None
        """The latest wait, counting from the first that completed a copy."""

    def visit(self, event: Event, outstanding: OutstandingSet[CopyState]) -> Iterator[Report]:
        """Report the copies for which `event` comes too early, and apply it to `outstanding`."""
        for footprint in event.footprints:
            yield from self._conflicts(event, footprint, outstanding)
        if event.kind in TRANSFERS:
            if event.footprint.address.array:
                outstanding.add(event, UNCOMMITTED if event.queue else VisibleTo.MBARRIER_WAITERS)
        elif outstanding and event.kind in QUEUE_STEPS:
            has_completed_a_copy = advance_queue(event, outstanding)
            if has_completed_a_copy or (self.last_wait and event.kind in WAITS):
                self.last_wait = event.op
        elif not event.footprints:
            publish(event, outstanding)

    def _conflicts(
        self, access: Event, footprint: Footprint, outstanding: OutstandingSet[CopyState]
    ) -> Iterator[Report]:
        for copy in outstanding:
            copied = copy.event.footprints[0]
            if copied.low >= footprint.high or footprint.low >= copied.high:
                continue
            if access.kind in (WRITES if copy.event.kind is Effect.BULK_STORE else READS):
                overlap = copied.overlaps(copy.threads, footprint, access.threads)
                if overlap or (overlap is None and self._is_suspect(copy, access)):
                    yield from too_early(copy, access, overlap)
            elif access.kind is Effect.WRITE and self._may_not_have_happened(copy):
                outstanding.resolve(copy)

    def _is_suspect(self, copy: Outstanding[CopyState], read: Event) -> bool:
        """Whether to warn of a read whose address cannot be compared with the copy's.

        A pipeline's reads always lie near copies in flight, so most are let pass. We warn if no wait has completed a
        copy yet, or if the read follows a loop with no further wait while the newest group is still open.
        """
        if copy.event.kind is not Effect.COPY:
            return False
        if copy.state is VisibleTo.ISSUING_THREAD:  # a thread that reads its own copy does so in the same pattern
            return read.footprint.address.per_thread is not copy.event.footprint.address.per_thread
        if self.last_wait is None:
            return True
        in_loops = self.kernel.code.ops_in_loops
        return copy.state == GroupAge(0) and self.last_wait in in_loops and read.op not in in_loops

    def _may_not_have_happened(self, copy: Outstanding[CopyState]) -> bool:
        """Whether to forget a copy whose memory is now given a new use by an ordinary write.

        A pipeline commits in every step, but copies only "if there is a next tile". Where that condition was not
        understood, the walk has one copy more than the real kernel, and nothing ever waits for it.
        """
        if copy.event.kind in MBARRIER_WRITES:
            return True
        is_apart_from_commit = all(each.kind is not Effect.COMMIT for each in self.kernel.nodes[copy.node_index].events)
        return is_apart_from_commit and not copy.is_certain


# %% [markdown]
# The next two functions move a copy through those states. The first applies commits and waits. The second applies
# barriers, which widen the set of threads that can see a copy that has landed.


# %%
def advance_queue(event: Event, outstanding: OutstandingSet[CopyState]) -> bool:
    """Apply a commit, a wait or an mbarrier signal to the copies of its queue. Returns whether any left the queue."""

    def next_state(copy: Outstanding[CopyState]) -> CopyState | None:
        if not isinstance(copy.state, GroupAge) or copy.event.queue is not event.queue:
            return copy.state
        if event.kind is Effect.COPY_SIGNAL:
            return VisibleTo.MBARRIER_WAITERS
        once_complete = VisibleTo.ISSUING_THREAD if copy.event.kind is Effect.COPY else None
        return copy.state.after(event) or once_complete

    return any(not isinstance(state, GroupAge) for state in outstanding.advance(event.threads, next_state))


def publish(event: Event, outstanding: OutstandingSet[CopyState]) -> None:
    """Apply an event at which threads meet, or at which iterations are left out."""
    if event.kind is Effect.WARP_BARRIER:
        outstanding.advance(
            event.threads, lambda copy: VisibleTo.ISSUING_WARP if copy.state is VisibleTo.ISSUING_THREAD else copy.state
        )
    elif event.kind is Marker.SKIPPED_ITERATIONS:  # those iterations waited for the loop's earlier copies
        for copy in outstanding:
            outstanding.resolve(copy, ALL_THREADS if copy.node_index >= event.loop_start else NO_THREADS)
    elif event.kind in MEETINGS:
        in_other_branches = ~outstanding.node.threads  # they may have waited there, before coming to this barrier
        for copy in outstanding:
            has_landed = copy.state in (VisibleTo.ISSUING_THREAD, VisibleTo.ISSUING_WARP)
            is_awaited = copy.state is VisibleTo.MBARRIER_WAITERS and event.kind is Effect.AWAIT
            outstanding.resolve(copy, ALL_THREADS if has_landed or is_awaited else in_other_branches)


# %% [markdown]
# An access to the bytes of an outstanding copy is a fault, unless the copy has landed and the reader is among those who
# can see it. The copy's state tells which step is missing, so the finding can give the exact count for the wait.


# %%
def too_early(copy: Outstanding[CopyState], access: Event, overlap: bool | None) -> Iterator[Report]:
    """The report for an access to bytes of `copy`, or none if its threads can already see them."""
    state, copier = copy.state, copy.event.op.name
    if copy.event.kind is Effect.BULK_STORE:
        message = f"{access.op.name} overwrites what {copier} may still be reading"
        if isinstance(state, GroupAge):
            wait = f"cp.async.bulk.wait_group.read {state.wait_count}"
            fix = f"commit the copy, and put {wait} and a barrier before the write"
        else:
            fix = "wait until the block that receives the copy has waited on its mbarrier, as by a cluster barrier"
    elif isinstance(state, GroupAge):
        message = f"{access.op.name} reads what {copier} copies, and that has not been waited for"
        wait = f"cp.async.wait_group {state.wait_count}" if state.is_committed else "cp.async.wait_all"
        fix = f"put {wait} in the copying threads before the read, then a barrier if other threads read"
    elif state is VisibleTo.MBARRIER_WAITERS:
        message, fix = f"{access.op.name} reads what {copier} copies, with no wait on its mbarrier", WAIT_ON_MBARRIER
    elif overlap is None or reads_from_others(access, copy):
        message = f"{access.op.name} reads what {copier} copied in another thread, with no barrier since the wait"
        fix = "put a barrier between the wait and the read"
    else:
        return
    yield Report(access.op, copy.event.op, message, fix, doubt(overlap, copy.is_certain))


def reads_from_others(read: Event, copy: Outstanding[CopyState]) -> bool:
    """Whether `read`, which overlaps a landed copy, takes bytes from beyond the thread or warp that can see them."""
    is_private = copy.state is VisibleTo.ISSUING_THREAD
    if read.kind in (Effect.WGMMA, Effect.BULK_STORE) or (is_private and read.footprint.is_collective):
        return True
    if read.op.mnemonic == "wmma":  # all its lanes give one address, from which no pair of threads can be told
        return False
    between = Between.THREADS if is_private else Between.WARPS
    return copy.event.footprint.sharing_threads(copy.threads, read.footprint, read.threads, between) is not None


# %% [markdown]
# ## Producers and consumers
#
# In a warp-specialised kernel, some warps only load (the producers) and others only compute (the consumers). They run
# different branches of an `if`, so no path leads from the producer's bulk load to the consumer's read, and the walk
# above cannot pair them.
#
# A second walk finds the plainest fault of such kernels: a consumer that reads a load's bytes before it has waited on
# any mbarrier at all. In this walk the only thing outstanding is the kernel's start, and the first wait on an mbarrier
# clears it.


# %%
def never_awaited(kernel: UnrolledKernel) -> Iterator[Report]:
    """Warn of each read of what another branch loads, if no path to it has an mbarrier wait."""
    first_loads = {
        event.op: (event, node)
        for node in reversed(kernel.nodes)
        for event in node.events
        if event.kind is Effect.BULK_LOAD
    }
    if not first_loads:
        return
    walk: Walk[VisibleTo] = follow(kernel, (Marker.START, Effect.AWAIT, *READS))
    for event, outstanding in walk:
        if event.kind is Marker.START:
            outstanding.add(event, VisibleTo.MBARRIER_WAITERS)
        elif event.kind is Effect.AWAIT and event.uses_mbarrier:
            outstanding.resolve_all()
        elif event.footprints and any(start.is_certain for start in outstanding):
            consumer = outstanding.node
            for load, producer in first_loads.values():
                if producer.is_in_other_branch(consumer) and not producer.threads & consumer.threads:
                    if any(load.footprint.overlaps(load.threads, each, event.threads) for each in event.footprints):
                        message = f"{event.op.name} reads what {load.op.name} copies, with no wait on any mbarrier"
                        yield Report(event.op, load.op, message, WAIT_ON_MBARRIER, "if no other barrier orders them")


# %% [markdown]
# ## Limits
#
# - Any barrier is taken to include the threads that matter, and any wait on an mbarrier is taken to be on the right
#   mbarrier and phase.
# - After a loop whose trip count is not known, we cannot tell which slot an index such as `steps % 2` means. So a wait
#   there that leaves too many groups in flight goes unseen.
# - What a copy or an `st.async` writes to another block of a cluster is not followed.
#
# The [CPU run](../sim.md) checks all of these.
