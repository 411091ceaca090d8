"""Find an accumulator that is read, or an operand that is overwritten, while its wgmma is still running."""

# %% [markdown]
# # wgmma-wait
#
# **A wgmma's result may not be read, and its operands may not be overwritten, until the wgmma has been committed and
# waited for.** This rule finds the accesses that come too early.
#
# wgmma, Hopper's matrix multiply, returns at once and runs in the background. Waiting for it takes two instructions:
#
# 1. `wgmma.commit_group` gathers all the wgmmas issued since the last commit into a *group*.
# 2. `wgmma.wait_group N` waits until at most the N newest groups are still running. So `wait_group 0` waits for all
#    groups.
#
# The wait knows only groups. It does nothing for a wgmma that was never committed.
#
# ```
# wgmma.mma_async ... {d0, ...}, a, b;
# wgmma.commit_group.sync.aligned;
# wgmma.wait_group.sync.aligned 0;    // with 1, or with no commit, the store may see the old d0
# st.global.f32 [out], d0;
# ```
#
# Until a wgmma is complete, its accumulator does not hold the result. It may also still be reading A and B from shared
# memory, so a pipeline must not load the next tile over them.

# %% [markdown]
# ## An example
#
# The kernel is compiled twice. With `FIXED = 0` the wgmma is never committed, so the wait on line 6 finds no group and
# returns at once. The names in capitals are [macros](../rules.md#the-macros) for one PTX instruction each.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.hazards.demonstration import show_rule

    example = """
    __global__ void __launch_bounds__(128) product(float4* out) {
      __shared__ uint4 a[128], b[128];
      float d[4] = {};
      WGMMA_FENCE(d); WGMMA(d, a, b);
      if (FIXED) WGMMA_COMMIT();
      WGMMA_WAIT(d);
      out[threadIdx.x] = {d[0], d[1], d[2], d[3]};
    }"""
    show_rule("wgmma-wait", "sm_90a", example)

# %% [markdown]
# The finding pairs the store of line 7 with the wgmma of line 4, and says what is missing: here the commit.
#
# ## What is accepted
#
# - Further wgmmas may use the same accumulator while one is running.
# - A wait may leave wgmmas running, as long as their accumulators are not read.
# - A `mov` from a running accumulator does not count as a read. Compilers put such copies anywhere, and also use `mov`
#   to split pairs of f16. Instead, we treat the copy as a running accumulator too.

# %% [markdown]
# ## How the rule works
#
# The rest of this page is the rule's source code. `check` [follows each path](../analysis.md) through the kernel, and
# keeps a list of the operations that still need something. We call those *outstanding*. Here they are the wgmmas that
# no wait has completed. For each we keep two things:
#
# - The *age* of its group, which is the number of groups committed after it. `wait_group N` completes those of age N
#   and more.
# - The registers that await its result. To read one of those is a fault, whether by an ordinary instruction or as the A
#   operand of another wgmma.

# %%
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tltoolkit.findings.reports import Report, doubt
from tltoolkit.hazards.analysis.dataflow import Walk, follow
from tltoolkit.hazards.analysis.events import WAITS, Event, Marker
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.groups import UNCOMMITTED, GroupAge
from tltoolkit.hazards.analysis.outstanding import Outstanding, OutstandingSet
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.hazards.analysis.threads import ThreadSet
from tltoolkit.isa.ordering import Effect, Queue
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.wgmma_registers import is_move


# %%
class RunningWgmma(NamedTuple):
    """The state of a wgmma that no wait has completed."""

    age: GroupAge
    results: int = 0
    """Its accumulator and the copies of it, as a mask of `KernelSlice.wgmma_bits`."""


def check(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each use of a running wgmma's accumulator, and each write to its operands."""
    if kernel.code.wgmma_bits:
        yield from early_reads(kernel)
        yield from early_refills(kernel)


def early_reads(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report the reads of an accumulator whose wgmma is running."""
    walk: Walk[RunningWgmma] = follow(kernel, (Effect.WGMMA, Marker.REGISTER_USE, Effect.COMMIT, *WAITS))
    for event, outstanding in walk:
        if event.kind is Effect.WGMMA:
            used, accumulator = kernel.code.register_masks[event.op]
            a_operand = used & ~accumulator
            for earlier in outstanding:
                if earlier.state.results & a_operand:
                    yield read_too_early(event.op, earlier)
                elif earlier.state.results == accumulator:  # groups end in order, so the new wgmma covers this one
                    outstanding.resolve(earlier, event.threads)
            outstanding.add(event, RunningWgmma(UNCOMMITTED, accumulator))
        elif event.kind is Marker.REGISTER_USE:
            for wgmma in outstanding.of(event.threads):
                yield from follow_results(kernel.code, event, wgmma, outstanding)
        else:
            advance_groups(event, outstanding)


def advance_groups(event: Event, outstanding: OutstandingSet[RunningWgmma]) -> None:
    """Apply a commit or a wait. Those of other queues do nothing."""

    def next_state(wgmma: Outstanding[RunningWgmma]) -> RunningWgmma | None:
        age = wgmma.state.age.after(event)
        return None if age is None else RunningWgmma(age, wgmma.state.results)

    if event.queue is Queue.WGMMA:
        outstanding.advance(event.threads, next_state)


def follow_results(
    code: KernelSlice, use: Event, wgmma: Outstanding[RunningWgmma], outstanding: OutstandingSet[RunningWgmma]
) -> Iterator[Report]:
    """Track which registers await `wgmma` through the instructions of `use`, and report the first that reads one."""
    results = wgmma.state.results
    for op in use.register_ops:
        reads, writes = code.register_masks[op]
        if not results & reads:
            results &= ~writes  # they hold something else now
        elif is_move(op):
            results |= writes
        else:
            yield read_too_early(op, wgmma)
            results = 0
    if results != wgmma.state.results:
        outstanding.resolve(wgmma, use.threads)
        if results:
            outstanding.put(wgmma.moved(RunningWgmma(wgmma.state.age, results), wgmma.threads & use.threads))


def read_too_early(read: Op, wgmma: Outstanding[RunningWgmma]) -> Report:
    age = wgmma.state.age
    lacks, remedy = "has not been waited for", f"wgmma.wait_group {age.wait_count}"
    if not age.is_committed:
        lacks, remedy = "is not committed", f"wgmma.commit_group and {remedy}"
    message = f"{read.name} reads the accumulator of {wgmma.event.op.name}, which {lacks}"
    fix = f"put {remedy} before the read"
    return Report(read, wgmma.event.op, message, fix, doubt(is_on_every_path=wgmma.is_certain))


# %% [markdown]
# ## Refilled operands
#
# A pipeline keeps several tiles in shared memory, each in a *slot*, and refills a slot once it has been multiplied.
# There are two ways to do that too early:
#
# - The threads that issued the wgmma write to the slot further along their own path.
# - The threads that multiply (the consumers) arrive on an mbarrier to say that the slot is free. A producer, in another
#   branch of the kernel, waits on that mbarrier and then copies into the slot.
#
# In the second case it is the consumer's arrival that comes too early. So we first find, for each mbarrier, the writes
# that follow a wait on it. An arrival then counts as if it made those writes.

# %%
REFILLS = (Effect.WRITE, Effect.COPY, Effect.BULK_LOAD)


def early_refills(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report the writes to a running wgmma's operands, and the arrivals that let another branch make one."""
    released_by = refills_by_mbarrier(kernel)
    kinds = (Effect.WGMMA, Effect.COMMIT, *WAITS, Effect.SIGNAL, Marker.SKIPPED_ITERATIONS, *REFILLS)
    walk: Walk[RunningWgmma] = follow(kernel, kinds)
    for event, outstanding in walk:
        on_this_path = outstanding.node.threads
        if event.kind is Effect.WGMMA:
            outstanding.add(event, RunningWgmma(UNCOMMITTED))
        elif event.kind is Marker.SKIPPED_ITERATIONS:
            outstanding.resolve_all(event.threads)
        elif event.kind in REFILLS:
            for wgmma in outstanding:
                if overwrites_operand(event, wgmma, on_this_path):
                    yield refilled_too_early(event, "overwrites", wgmma)
        elif event.kind is Effect.SIGNAL:
            released = [] if event.barrier is None else released_by.get(event.barrier, [])
            for refill in (each for each in released if not each.threads & on_this_path):
                for wgmma in outstanding:
                    if overwrites_operand(refill, wgmma, event.threads):
                        yield refilled_too_early(event, f"lets {refill.op.name} overwrite", wgmma)
        else:
            advance_groups(event, outstanding)


def overwrites_operand(refill: Event, wgmma: Outstanding[RunningWgmma], among: ThreadSet) -> bool:
    """Whether `refill` certainly reaches bytes that `wgmma` is still reading for some thread of `among`."""
    readers = wgmma.threads & among
    return any(operand.overlaps(readers, refill.footprint, refill.threads) for operand in wgmma.event.footprints)


def refilled_too_early(event: Event, verb: str, wgmma: Outstanding[RunningWgmma]) -> Report:
    message = f"{event.op.name} {verb} an operand of {wgmma.event.op.name}, which may still be running"
    fix = f"commit the wgmma, and put wgmma.wait_group {wgmma.state.age.wait_count} before that"
    return Report(event.op, wgmma.event.op, message, fix, doubt(is_on_every_path=wgmma.is_certain))


class _LastWait(NamedTuple):
    mbarrier: int


def refills_by_mbarrier(kernel: UnrolledKernel) -> dict[int, list[Event]]:
    """By an mbarrier's address: the writes that threads make after waiting on it, up to their next wait.

    A barrier of the whole block counts as a wait.
    """
    refills: defaultdict[int, list[Event]] = defaultdict(list)
    walk: Walk[_LastWait] = follow(kernel, (Effect.AWAIT, Effect.BARRIER, *REFILLS))
    for event, outstanding in walk:
        if event.kind in REFILLS:
            for wait in outstanding.of(event.threads):
                if wait.is_certain:
                    refills[wait.state.mbarrier].append(event)
        elif event.kind is Effect.AWAIT or event.threads == kernel.everyone:
            outstanding.resolve_all(event.threads)
            if event.uses_mbarrier and event.barrier is not None:
                outstanding.add(event, _LastWait(event.barrier))
    return refills


# %% [markdown]
# ## Limits
#
# - If a kernel copies a running accumulator with `mov`, and uses the copy only after the wait, that looks like a
#   compiler's own copy, and passes.
# - An operand in shared memory is checked only where its address is known. An A operand in registers is not checked.
# - The rule checks that the threads which start a refill have waited for their own wgmmas. Another warpgroup may still
#   be reading the same slot, and only the [CPU run](../sim.md) finds that.
