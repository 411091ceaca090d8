"""Find an ordinary shared write that reaches a wgmma or a bulk copy with no proxy fence."""

# %% [markdown]
# # proxy-fence
#
# **If ordinary code writes shared memory and a wgmma or TMA then uses it, `__syncthreads()` between the two is not
# enough.** The kernel also needs `fence.proxy.async`. This rule finds the places where that fence is missing.
#
# wgmma is the Tensor Core instruction of Hopper (sm_90), and takes its matrices straight from shared memory. TMA is
# Hopper's engine for copying whole tiles between global and shared memory, which PTX calls *bulk copies*.
#
# ## Why a barrier cannot replace the fence
#
# Hopper has two routes to shared memory, which PTX calls *proxies*.
#
# | Route | Is taken by |
# | --- | --- |
# | The *generic proxy* | Ordinary loads and stores, `ldmatrix`, `stmatrix`, and plain `cp.async` |
# | The *async proxy* | wgmma, when it reads its operands, and bulk copies such as those of TMA |
#
# All that a CUDA programmer knows about barriers holds within the generic proxy. After `__syncthreads()`, every
# thread's *ordinary loads* see what the others stored before it. But a wgmma does not fetch its operands with ordinary
# loads. The thread only issues it, and the Tensor Core then reads shared memory in the background, by the other route.
# The PTX ISA does not promise that this route sees the store yet, however long ago it was made and whichever thread
# made it (sections 8.6 and 9.7.15.4).
#
# So there are two separate questions, and each has its own instruction:
#
# | Question | Answered by | Which does not |
# | --- | --- | --- |
# | Have the *other threads* made their stores? | A barrier | Make those stores visible to the async proxy |
# | Can the *other route* see them? | `fence.proxy.async` | Wait for any other thread |
#
# A tile that many threads fill and a wgmma reads needs both. A second barrier does not help, and nor does
# `__threadfence()`, since that too orders only accesses of the generic proxy. Even a single thread needs the fence
# between its own store and its own bulk copy, where there is no other thread to wait for.
#
# <!-- generated: figure: fence timeline -->
#
# Without the fence, a wgmma may read what was in the tile before the store. In the other direction, a late store may
# land on top of what a later TMA load brought. Both seldom happen, so such kernels pass their tests.

# %% [markdown]
# ## An example
#
# All threads fill two tiles, meet at a barrier, and multiply the tiles with a wgmma. The kernel is compiled twice. With
# `FIXED = 0` it has only the barrier, and with `FIXED = 1` it has the fence on line 4 too. The names in capitals are
# [macros](../rules.md#the-macros) for one PTX instruction each.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.hazards.demonstration import show_rule

    example = """
    __global__ void __launch_bounds__(128) product(const uint4* in, float4* out) {
      __shared__ uint4 a[128], b[128];
      a[threadIdx.x] = in[threadIdx.x], b[threadIdx.x] = in[128 + threadIdx.x];
      if (FIXED) PTX("fence.proxy.async");
      __syncthreads();
      float d[4] = {};
      WGMMA_FENCE(d); WGMMA(d, a, b); WGMMA_COMMIT(); WGMMA_WAIT(d);
      out[threadIdx.x] = {d[0], d[1], d[2], d[3]};
    }"""
    show_rule("proxy-fence", "sm_90a", example)

# %% [markdown]
# The finding pairs the wgmma of line 7 with a store of line 3, although the barrier stands between them. (The message
# counts lines of the PTX, and the line of CUDA follows each instruction.) `wgmma.fence`, also on line 7, does not help
# either. In spite of its name it is [about registers](wgmma_fence.md), and not about shared memory.
#
# For kernels built through TVM, our pass [InjectFenceProxy](../stages/inject_fence_proxy.md) puts the fence in for you.
#
# ## What is accepted
#
# The fence must come after the store and before the wgmma or the copy. It can stand on either side of the barrier:
#
# ```
# // Each thread that wrote fences before the barrier:
# st.shared.v4.b32 [a], ...;
# fence.proxy.async;
# bar.sync 0;
# wgmma.mma_async ... a ...;
#
# // Or each thread that issues the wgmma or the copy fences after it:
# st.shared.v4.b32 [a], ...;
# bar.sync 0;
# fence.proxy.async;
# wgmma.mma_async ... a ...;
# ```
#
# No fence is needed for a tile that only TMA wrote, since TMA and wgmma take the same route. Nor is one needed for a
# store to bytes that the wgmma does not read.
#
# A `cp.async` writes shared memory when its data arrives, which may be long after it was issued. So its fence belongs
# after the wait for that copy. TileLang fences before the wait, and not always again after it. PTX promises nothing if
# the data arrives after the fence, so that gets a warning.

# %% [markdown]
# ## How the rule works
#
# The rest of this page is the rule's source code. `check` [follows each path](../analysis.md) through the kernel, and
# keeps a list of the operations that still need something. We call those *outstanding*. Here they are the writes to
# shared memory that still need a fence. With each write we keep the set of threads that would be at fault if they
# issued a wgmma on it now.
#
# 1. Just after the write, that set is the threads that made it.
# 2. A thread that runs the fence leaves the set. If all writers fence before the barrier, the set is empty, and the
#    write is done with.
# 3. If an unfenced write comes to a barrier, every thread that meets there may go on to use it. So all of them join the
#    set, and each now needs a fence of its own. We say that the barrier *hands the write on*.
# 4. If any of those threads fences and they then meet at another barrier, that one fence serves them all.
#
# A wgmma or a bulk copy is at fault if it reaches the bytes of a write, and one of its threads is in that write's set.
# In the example, all 128 threads write, none fences, and so all 128 are in the set at the wgmma.
#
# For a `cp.async`, step 1 begins at the wait that completes the copy.

# %%
from collections.abc import Iterator
from typing import NamedTuple

from tltoolkit.findings.reports import Report, doubt
from tltoolkit.hazards.analysis.dataflow import Walk, follow
from tltoolkit.hazards.analysis.events import WAITS, Event, Marker
from tltoolkit.hazards.analysis.graph import Node, UnrolledKernel
from tltoolkit.hazards.analysis.groups import UNCOMMITTED, GroupAge
from tltoolkit.hazards.analysis.outstanding import Outstanding, OutstandingSet
from tltoolkit.hazards.analysis.threads import NO_THREADS, ThreadSet
from tltoolkit.isa.ordering import ASYNC_PROXY, Effect, Queue


# %%
class WriteState(NamedTuple):
    """How far an unfenced write has come."""

    in_flight: GroupAge | None = None
    """Set for a cp.async that has not landed yet."""
    handed_to: ThreadSet = NO_THREADS
    """The threads of the barrier that handed it on, once one has."""


WRITTEN = WriteState()
WRITES = (Effect.WRITE, Effect.ATOMIC)
COPY_PROGRESS = (Effect.COMMIT, *WAITS, Effect.COPY_SIGNAL)
SIGNALS = (Effect.SIGNAL, Effect.COPY_SIGNAL, Effect.BARRIER)
MEETINGS = (Effect.AWAIT, Effect.BARRIER)


def check(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each access by the async proxy to bytes whose last ordinary write is unfenced."""
    if kernel.code.kinds.isdisjoint(ASYNC_PROXY):
        return
    handovers = Handovers()
    fenced_in_flight: set[Event] = set()
    kinds = {*WRITES, *ASYNC_PROXY, *COPY_PROGRESS, *SIGNALS, *MEETINGS}
    walk: Walk[WriteState] = follow(kernel, {*kinds, Effect.COPY, Effect.PROXY_FENCE, Marker.SKIPPED_ITERATIONS})
    for event, outstanding in walk:
        if event.kind in WRITES:
            outstanding.add(event, WRITTEN)
        elif event.kind is Effect.COPY:
            outstanding.add(event, WriteState(in_flight=UNCOMMITTED))
        elif event.kind in COPY_PROGRESS and event.queue is Queue.COPY:
            advance_copies(event, outstanding)
        elif event.kind is Marker.SKIPPED_ITERATIONS:  # the iterations left out may have completed and fenced them
            outstanding.advance(event.threads, lambda write: None if write.state.in_flight else write.state)
        elif event.kind is Effect.PROXY_FENCE:
            fenced_in_flight.update(write.event for write in outstanding if write.state.in_flight)
            outstanding.advance(event.threads, lambda write: write.state if write.state.in_flight else None)
        elif event.kind in ASYNC_PROXY:
            for item in outstanding.of(event.threads):
                if item.event.kind in MEETINGS:
                    handovers.note_access(event, item.event, outstanding.node)
                elif is_table_beside(kernel, item.event, event):
                    trust = f"a bulk load to an unknown address is taken to miss what {item.event.op.name} wrote"
                    yield Report(event.op, item.event.op, trust, is_note=True)
                elif not item.state.in_flight:
                    yield from unfenced(item.event, event, item.is_certain, item.event in fenced_in_flight)
        if event.kind in SIGNALS:
            handovers.note_signal(event, outstanding)
        if event.kind in MEETINGS:
            hand_on(event, outstanding)
            if event.threads != kernel.everyone:
                handovers.note_wait(event, outstanding)
    yield from handovers.faults()


def advance_copies(event: Event, outstanding: OutstandingSet[WriteState]) -> None:
    """Apply a commit, a wait or an mbarrier signal to the copies in flight. One that lands becomes a plain write."""

    def next_state(write: Outstanding[WriteState]) -> WriteState:
        if write.state.in_flight is None:
            return write.state
        return WRITTEN if event.kind is Effect.COPY_SIGNAL else WriteState(write.state.in_flight.after(event))

    outstanding.advance(event.threads, next_state)


def hand_on(meeting: Event, outstanding: OutstandingSet[WriteState]) -> None:
    """Steps 3 and 4. Only a barrier hands a write on, but any wait passes a fence on."""
    for write in outstanding:
        have_fenced = write.state.handed_to & ~write.threads
        if write.state == WRITTEN and write.threads & meeting.threads and meeting.kind is Effect.BARRIER:
            outstanding.resolve(write, meeting.threads)
            outstanding.put(write.moved(WriteState(handed_to=meeting.threads), meeting.threads))
        elif have_fenced & meeting.threads:
            outstanding.resolve(write, meeting.threads)


def is_table_beside(kernel: UnrolledKernel, write: Event, access: Event) -> bool:
    """Whether to trust that a bulk load to an unknown slot keeps clear of `write`, which ordinary loads read."""
    if access.kind is not Effect.BULK_LOAD or not access.footprint.address.unknown:
        return False
    if write.footprint.overlaps(write.threads, access.footprint, access.threads) is not None:
        return False
    reads = (each for each in kernel.events() if each.kind is Effect.READ)
    return any(write.footprint.overlaps(write.threads, each.footprint, each.threads) for each in reads)


def unfenced(write: Event, access: Event, is_certain: bool, was_fenced_in_flight: bool = False) -> Iterator[Report]:
    """A report for each footprint of `access` that may overlap `write`."""
    for footprint in access.footprints:
        overlap = write.footprint.overlaps(write.threads, footprint, access.threads)
        if overlap is not False:
            verb = "overwrites" if access.kind is Effect.BULK_LOAD else "reads"
            message = f"{access.op.name} {verb} what {write.op.name} wrote, with no fence.proxy.async between them"
            late_copy = "if the copy lands after the fence" if was_fenced_in_flight else None
            yield Report(access.op, write.op, message, doubt=doubt(overlap, is_certain) or late_copy)


# %% [markdown]
# ## Producers and consumers
#
# In a warp-specialised kernel, some warps only load (the producers) and others only multiply (the consumers). The
# producer's write and the consumer's wgmma then lie in different branches of an `if`, and no path leads from one to the
# other. What links them is a barrier, on which the producer signals and the consumer waits.
#
# So we note each barrier that a thread signals while it has an unfenced write. We also note each barrier that a thread
# has waited on since its last fence, when it comes to a wgmma or a bulk copy. If the two are the same barrier and the
# bytes overlap, neither side has fenced.


# %%
class _SignalledWrite(NamedTuple):
    write: Event
    barrier: int


class _AccessAfterWait(NamedTuple):
    access: Event
    barrier: int | None
    node: Node


class Handovers:
    """Matches unfenced writes in one branch with accesses by the async proxy in another."""

    def __init__(self) -> None:
        self._signalled: dict[_SignalledWrite, Node] = {}
        self._accesses: list[_AccessAfterWait] = []

    def note_signal(self, signal: Event, outstanding: OutstandingSet[WriteState]) -> None:
        """The producer's side: `signal` publishes the unfenced writes of its threads."""
        if signal.barrier is None:
            return
        for item in outstanding.of(signal.threads):
            if item.state == WRITTEN and item.event.kind not in MEETINGS:
                self._signalled[_SignalledWrite(item.event, signal.barrier)] = outstanding.node

    @staticmethod
    def note_wait(wait: Event, outstanding: OutstandingSet[WriteState]) -> None:
        """The consumer's side: until the next fence, `wait` is outstanding in place of what others may have written."""
        for item in outstanding:
            if item.state == WRITTEN and item.event.op is wait.op:  # the same wait, in an earlier iteration
                outstanding.resolve(item)
        outstanding.add(wait, WRITTEN)

    def note_access(self, access: Event, unfenced_wait: Event, node: Node) -> None:
        self._accesses.append(_AccessAfterWait(access, unfenced_wait.barrier, node))

    def faults(self) -> Iterator[Report]:
        """The matches whose bytes certainly overlap."""
        for (write, barrier), writer in self._signalled.items():
            for access, waited_on, reader in self._accesses:
                if barrier == waited_on and not write.threads & access.threads and writer.is_in_other_branch(reader):
                    yield from (report for report in unfenced(write, access, is_certain=True) if not report.doubt)


# %% [markdown]
# ## Limits
#
# - How many bytes a TMA copy moves is set in its tensor map, which the host makes and the PTX does not show. So only
#   the first bytes of the copy are certain. A write further on gets a warning. If the copy is a load into dynamic
#   shared memory, such a write goes unseen.
# - If the address of a bulk load cannot be worked out, the load is taken to miss data that ordinary loads read, such as
#   a lookup table. A note in the output says so.
# - Global memory and `st.async` are not followed.
#
# A run on the CPU finds [further forms](../rules/proxy_fence.md) of this fault.
