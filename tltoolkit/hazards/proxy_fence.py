"""Find an ordinary shared write that reaches a wgmma or a bulk copy with no proxy fence."""

# %% [markdown]
# # proxy-fence
#
# Hopper has two routes to shared memory, which PTX calls *proxies*. `st.shared`, `stmatrix` and a plain `cp.async` take
# the generic proxy. wgmma and bulk copies, TMA among them, take the async proxy. A barrier orders threads, and does not
# order the two routes: that takes `fence.proxy.async`. Without it a wgmma may read what was there before the write, and
# the write may land on top of a later bulk load. That seldom happens, so such kernels pass their tests.
#
# ```
# st.shared.v4.b32 [a], ...;
# fence.proxy.async;           // without this, the wgmma may miss the store
# bar.sync 0;
# wgmma.mma_async ... a ...;
# ```
#
# ## What is accepted
#
# Either each writer fences before the barrier, or each thread that issues the wgmma or the copy fences after it. No
# fence is needed for memory that only TMA wrote, or for a write to other bytes.
#
# TileLang fences a `cp.async` before its wait, and not always again after it. PTX promises nothing if the copy lands
# after the fence, so that is a warning.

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

# %% [markdown]
# ## The rule
#
# We [follow each path](../analysis.md) and keep every write *outstanding* for the threads that could use it unfenced.
#
# 1. At first those are the threads that wrote it.
# 2. A fence resolves it for the threads that run the fence.
# 3. A barrier hands it on to all the threads that meet there, so that each of them now needs a fence of its own.
# 4. If any of those has fenced by the next barrier, that barrier passes the fence on to the rest.
#
# A wgmma or a bulk copy is at fault if a write to its bytes is outstanding for one of its threads. A `cp.async` writes
# when it lands, so for it the steps start at the wait that completes it.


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
# In a warp-specialised kernel, the producer's write and the consumer's wgmma lie in different branches, and no path
# leads from one to the other. What links them is a barrier. So we note each barrier that a thread signals while it has
# an unfenced write, and each barrier that a thread has waited on since its last fence, and match the two at the end.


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
# ## The rule at work
#
# All threads fill two tiles, meet, and multiply them. With `FIXED = 0` the fence is missing.

# %%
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
# ## Limits
#
# The size of a TMA box is in the tensor map, not in the PTX, so only the box's first bytes are certain. A write further
# on is a warning, and goes unseen before a load into dynamic shared memory. A bulk load whose address is not
# known is taken to keep clear of what ordinary loads read, and a note says so. Global memory and `st.async` are not
# followed. A run finds [further forms](../rules/proxy_fence.md) of this fault.
