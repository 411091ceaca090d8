"""Find a block barrier that only some of its threads reach."""

# %% [markdown]
# # divergent-barrier
#
# **All the threads of a block must come to the same `__syncthreads()`.** This rule finds a barrier that a branch leads
# some of them past.
#
# `__syncthreads()` is `bar.sync` in PTX. For it, and for the `.aligned` forms of `barrier`, all the threads that take
# part must run the very same instruction. If some go past it, one of two things happens. The block hangs. Or those
# threads come to a later barrier, the hardware takes the two barriers for one, and from then on the threads are a
# barrier apart and race.
#
# ```
# if (threadIdx.x < 64) __syncthreads();    // threads 0-63 wait here
# __syncthreads();                          // and are released when the others arrive here
# ```

# %% [markdown]
# ## An example
#
# Half the block fills a row, and the whole block reads it. The kernel is compiled twice. With `FIXED = 0`, the half
# that fills the row has a barrier of its own, on line 5.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.hazards.demonstration import show_rule

    example = """
    __global__ void __launch_bounds__(128) halve(const float* in, float* out) {
      __shared__ float row[64];
      if (threadIdx.x < 64) {
        row[threadIdx.x] = in[threadIdx.x];
        if (!FIXED) __syncthreads();
      }
      __syncthreads();
      out[threadIdx.x] = row[threadIdx.x / 2];
    }"""
    show_rule("divergent-barrier", "sm_80", example)

# %% [markdown]
# The finding names the barrier, the branch at which the threads part, and one thread that goes the other way.
#
# ## What is accepted
#
# - A branch that goes the same way in the whole block, even if it depends on loaded data.
# - A plain `barrier.sync`, without `.aligned`, that threads reach from different places. PTX allows that, and Triton's
#   warp-specialised kernels use it.
# - A barrier with a thread count, such as `bar.sync 1, 128`. It involves only that many threads, in whole warps.
# - Whole warps that exit, since a barrier does not wait for those.

# %% [markdown]
# ## How the rule works
#
# The rest of this page is the rule's source code. It works on the [unrolled kernel](../analysis.md), a graph with a
# *node* for each visit to a basic block. Going backwards through it, we find each node's *stops*: the barriers at which
# a thread can wait next from there, or the kernel's end.
#
# Where a branch sends some threads one way and some the other, both sides must have the same stops. In the example, one
# side stops at line 5 and the other at line 7. If one side waits at a barrier, it is an error for the other side to
# wait at a different one. It is also an error for lanes of the same warp to go on working.
#
# The comparison is made twice, because barriers with a thread count need different treatment. A branch between whole
# warps may rightly lead them to different barriers of that kind, so the first pass leaves those out. A branch that
# splits a warp may not, so the second pass looks at every barrier.

# %%
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from itertools import permutations
from typing import NamedTuple, TypeAlias

from tltoolkit.findings.reports import Report
from tltoolkit.hazards.analysis.events import Event
from tltoolkit.hazards.analysis.graph import Node, UnrolledKernel
from tltoolkit.hazards.analysis.threads import ThreadSet, members, share_a_warp
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.ordering import Effect


# %%
class Ending(Enum):
    """The stops that are no barrier."""

    EXIT = auto()
    WORK_THEN_EXIT = auto()
    """The thread may use shared memory or store a result on its way out."""


Stops: TypeAlias = frozenset[Event | Ending]

MEET_APART = "move the barrier out of the branch or, if warps are meant to meet from two places, use barrier.sync"


class _Side(NamedTuple):
    stops: Stops
    threads: ThreadSet


def check(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each barrier that a branch leads some threads past, and each whose count is never reached."""
    if Effect.BARRIER in kernel.code.kinds:
        yield from parting_branches(kernel, within_warps=False)
        yield from parting_branches(kernel, within_warps=True)
        yield from unreachable_counts(kernel)


def parting_branches(kernel: UnrolledKernel, *, within_warps: bool) -> Iterator[Report]:
    """Check the branches that certainly split a warp, or else all the others."""
    stops = next_stops(kernel, with_counted_barriers=within_warps)
    for node in kernel.nodes:
        sides = [_Side(stops[each.node], each.threads) for each in node.successors]
        if node.exiting:
            sides.append(_Side(frozenset({Ending.EXIT}), node.exiting))
        for ours, theirs in permutations(sides, 2):
            # A thread is on both sides of an undecided branch. That parts it from others only if the branch varies.
            strays = theirs.threads if node.branch_varies else theirs.threads & ~ours.threads
            if strays and ours.stops != theirs.stops:
                splits_a_warp = not node.branch_varies and share_a_warp(ours.threads, strays)
                if splits_a_warp == within_warps:
                    yield from missed_barriers(node, ours.stops, _Side(theirs.stops, strays), splits_a_warp)


def next_stops(kernel: UnrolledKernel, *, with_counted_barriers: bool) -> dict[Node, Stops]:
    """Where a thread that enters each node can stop first."""
    stops: dict[Node, Stops] = {}
    for node in reversed(kernel.nodes):
        barriers = (each for each in node.events if each.kind is Effect.BARRIER)
        if first := next((each for each in barriers if with_counted_barriers or each.thread_count is None), None):
            stops[node] = frozenset({first})
            continue
        later: set[Event | Ending] = {Ending.EXIT} if node.exiting else set()
        later.update(*(stops[each.node] for each in node.successors))
        if Ending.EXIT in later and any(each.footprints or each.kind is Effect.OTHER_WRITE for each in node.events):
            later.add(Ending.WORK_THEN_EXIT)
        stops[node] = frozenset(later)
    return stops


def missed_barriers(branch: Node, ours: Stops, strays: _Side, splits_a_warp: bool) -> Iterator[Report]:
    """Report the barriers among `ours` that the threads on the branch's other side do not come to next."""
    strays_work_on = Ending.WORK_THEN_EXIT in strays.stops
    for barrier in barriers_among(ours - strays.stops):
        if barrier.threads & strays.threads and not branch.branch_varies:
            continue  # they do come to it, after a barrier in their own arm, which is the one to report
        if splits_a_warp and barrier.thread_count is not None and not share_a_warp(barrier.threads, strays.threads):
            continue  # the warp that is split has no part in this barrier
        needs_whole_warp = barrier.is_aligned and splits_a_warp
        rivals = [
            each for each in barriers_among(strays.stops) if barrier.is_aligned or each.barrier != barrier.barrier
        ]
        if rivals and branch.branch_varies and not barrier.is_aligned:
            continue  # as when warps look up their next job, and all get the order to stop at once
        if rivals:
            fate = f"goes on to {rivals[0].op.name}"
            doubt = None if barrier.is_aligned else "if it never comes back"
        elif (strays_work_on and barrier.thread_count is None) or (needs_whole_warp and strays.stops):
            fate = "goes past it"
            doubt = None if needs_whole_warp and strays_work_on else "if it has not exited by then"
        else:
            continue
        who = f"thread {members(strays.threads)[0]}"
        if branch.branch_varies:
            who, doubt = "some thread", "if the threads part there"
        message = f"not all threads reach {barrier.op.name}: after {branch.last_op.name}, {who} {fate}"
        may_mean_to_meet = barrier.is_aligned and rivals and not splits_a_warp and rivals[0].barrier == barrier.barrier
        yield Report(barrier.op, branch.last_op, message, MEET_APART if may_mean_to_meet else None, doubt)


def barriers_among(stops: Stops) -> list[Event]:
    return sorted((each for each in stops if isinstance(each, Event)), key=lambda each: each.op.line)


# %% [markdown]
# ## Barriers with a count
#
# Threads may come to `bar.sync 1, 128` from several places, and also by `bar.arrive`, which counts without waiting. So
# we add up the warps at all the instructions that use barrier number 1. If even all of them together are fewer than 128
# threads, the barrier can never complete.


# %%
def unreachable_counts(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each barrier that waits for more threads than ever arrive at its number."""
    arrivals = [
        each for each in kernel.events() if each.kind in (Effect.BARRIER, Effect.SIGNAL) and not each.uses_mbarrier
    ]
    arriving: defaultdict[int | None, ThreadSet] = defaultdict(int)
    for each in arrivals:
        arriving[each.barrier] |= each.threads
    for each in arrivals:
        if each.kind is Effect.BARRIER and each.thread_count and each.barrier is not None:
            threads = arriving[each.barrier] | arriving[None]  # a barrier of unknown number may be this one
            warps = len({thread // WARP_THREADS for thread in members(threads)})
            # If the last thread takes part, the block may be larger than it was taken to be.
            has_last_thread = threads.bit_length() >= kernel.values.size
            if warps * WARP_THREADS < each.thread_count and not has_last_thread:
                message = f"{each.op.name} waits for {each.thread_count} threads, and only {threads.bit_count()} come"
                yield Report(each.op, None, message, "make the count that of the threads that reach the barrier")


# %% [markdown]
# ## Limits
#
# - If whole warps each come to a `bar.sync` in their own arm of a branch, that is an error, since PTX leaves it
#   undefined. Some shipped kernels do it on purpose. Use `barrier.sync` there, or [accept the
#   finding](../findings.md#accepting-a-finding).
# - A branch that depends on both the thread's number and something unknown, such as `i < n`, may or may not part the
#   threads. It can only get a warning.
# - mbarriers and cluster barriers are left to the [CPU run](../sim.md).
