"""Find lanes of a warp that exchange data through shared memory with nothing to order them."""

# %% [markdown]
# # warp-sync
#
# **Lanes of one warp that exchange data through shared memory need `__syncwarp()` between the write and the read.**
# This rule finds the places where it is missing.
#
# Older CUDA code counts on the 32 lanes of a warp running in lockstep. Since Volta they need not, and the compiler
# never promised that they do. It may keep a value in a register, or fold six steps of a reduction into six loads and
# one store. `volatile` stops the folding, but does not make one lane wait for another.
#
# So a lane that reads what another wrote, or overwrites what another reads, needs `__syncwarp()` or a barrier between
# the two.
#
# ```
# part[lane] = x;
# __syncwarp();                // without this, the neighbour may not have written yet
# y = part[lane ^ 1];
# ```

# %% [markdown]
# ## An example
#
# This is the classic reduction within one warp. In each step, a lane adds the sum that another lane stored in the step
# before. The kernel is compiled twice, and with `FIXED = 0` nothing separates the steps.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.hazards.demonstration import show_rule

    example = """
    __global__ void __launch_bounds__(32) total(float* data) {
      __shared__ volatile float part[32];
      part[threadIdx.x] = data[threadIdx.x];
      __syncthreads();
      for (int step = 16; step; step /= 2) {
        if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
        if (FIXED) __syncwarp();
      }
      if (threadIdx.x == 0) data[0] = part[0];
    }"""
    show_rule("warp-sync", "sm_80", example)

# %% [markdown]
# The finding names two threads that show the fault. The read and the write are both on line 6, in successive steps of
# the loop.
#
# For reductions built through TVM, our pass [InjectWarpSync](../stages/inject_warp_sync.md) puts the syncs in for you.
#
# ## What is accepted
#
# - Each lane reads and writes only its own addresses.
# - The lanes read, then run a shuffle or a vote, and then write. The shuffle makes them wait for each other, and by
#   then their reads are done.
# - Several lanes write to one address.
#
# Atomics, and accesses marked `.relaxed`, `.acquire` or `.release`, are not checked.

# %% [markdown]
# ## How the rule works
#
# The rest of this page is the rule's source code. `check` [follows each path](../analysis.md) through the kernel, and
# keeps a list of the operations that still need something. We call those *outstanding*. Here they are all the reads and
# writes of shared memory since the lanes last met, at a `__syncwarp()` or a barrier. A shuffle or a vote clears only
# the reads. It has to wait for the values that were loaded, but it does not make a write visible to other lanes.
#
# Each new read is compared with the outstanding writes, and each new write with the outstanding reads. We know the
# address of every lane. So a pair is a fault exactly if two different lanes of one warp reach the same bytes, and the
# finding can name the two.

# %%
from collections.abc import Iterator
from enum import Enum, auto

from tltoolkit.findings.reports import Report, doubt
from tltoolkit.hazards.analysis.dataflow import Walk, follow
from tltoolkit.hazards.analysis.events import Event, Marker
from tltoolkit.hazards.analysis.footprints import Between
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.outstanding import Outstanding, OutstandingSet
from tltoolkit.hazards.analysis.threads import members, warp_of
from tltoolkit.isa.ordering import Effect


# %%
class Unsynced(Enum):
    """What lanes have done since they last met."""

    READ = auto()
    WRITE = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and these are hashed in inner loops


MEETINGS = (Effect.BARRIER, Effect.WARP_BARRIER, Effect.SIGNAL, Effect.AWAIT, Marker.SKIPPED_ITERATIONS, Marker.EXIT)
_MOST_ACCESSES = 256


def check(kernel: UnrolledKernel) -> Iterator[Report]:
    """Report each read and write of one place by two lanes of a warp that do not meet between them."""
    if not {Effect.READ, Effect.WRITE} <= kernel.code.kinds:
        return
    written = [event.footprint for event in kernel.events() if event.kind is Effect.WRITE]
    written_low = min((each.low for each in written), default=0)
    written_high = max((each.high for each in written), default=0)
    walk: Walk[Unsynced] = follow(kernel, (Effect.READ, Effect.WRITE, Effect.EXCHANGE, *MEETINGS))
    for event, outstanding in walk:
        if event.kind in MEETINGS:
            yield from across_branches(kernel, outstanding.of(event.threads))
            outstanding.resolve_all(event.threads)
        elif event.kind is Effect.EXCHANGE:
            outstanding.advance(event.threads, lambda access: None if access.state is Unsynced.READ else access.state)
        elif event.footprint.low < written_high and written_low < event.footprint.high and not event.is_strong:
            yield from compare_and_add(event, outstanding)


def compare_and_add(access: Event, outstanding: OutstandingSet[Unsynced]) -> Iterator[Report]:
    """Report the races of `access` with earlier accesses, and keep it for later ones."""
    state, footprint = Unsynced.READ if access.kind is Effect.READ else Unsynced.WRITE, access.footprint
    earlier = list(outstanding)
    for each in earlier:
        if each.state is not state and footprint.may_pass_data_to(each.event.footprints[0]):
            yield from race(each, access)
    if len(earlier) >= _MOST_ACCESSES:
        outstanding.resolve(earlier[0])
    if state is Unsynced.WRITE or not footprint.is_collective:  # a matrix load ends for all lanes at once
        outstanding.add(access, state)


def race(item: Outstanding[Unsynced], later: Event) -> Iterator[Report]:
    """The report for a read and a write, in either order, or none if no two lanes of a warp share bytes in them."""
    earlier = item.event
    first, second = earlier.footprint, later.footprint
    overlap = first.overlaps(item.threads, second, later.threads)
    earlier_lane, later_lane = "another lane", "a lane"
    if first.is_collective or second.is_collective:
        # A warp's matrix store comes after the loads of all its lanes, so only a read can be too early. Which lane
        # gets which bytes is not followed, so any overlap within one warp counts.
        warp = warp_of(members(later.threads)[0])
        if later.kind is Effect.WRITE or not first.overlaps(item.threads & warp, second, later.threads & warp):
            return
    elif overlap is None:
        # Unknown addresses are common. They are suspect only in the old idiom that counts on lockstep.
        are_volatile = "volatile" in earlier.op.has and "volatile" in later.op.has
        if later.kind is Effect.WRITE or not are_volatile or not item.is_certain:
            return
    elif overlap and (pair := first.sharing_threads(item.threads, second, later.threads, Between.LANES)):
        earlier_lane, later_lane = f"thread {pair.first}", f"thread {pair.second}"
    else:
        return
    does, did = ("reads", "wrote") if later.kind is Effect.READ else ("overwrites", "reads")
    message = f"{later_lane} in {later.op.name} {does} what {earlier_lane} {did} in {earlier.op.name}"
    is_certain = item.is_certain and not (earlier.may_omit_threads or later.may_omit_threads)
    yield Report(later.op, earlier.op, f"{message}, with no sync between", doubt=doubt(overlap, is_certain))


# %% [markdown]
# ## Lanes in different branches
#
# If some lanes write in one arm of an `if` and others read in the other, no path leads from the write to the read. But
# both are outstanding at the place where the lanes next meet, so they are compared there.


# %%
def across_branches(kernel: UnrolledKernel, accesses: list[Outstanding[Unsynced]]) -> Iterator[Report]:
    """Report the races between writes and reads that different threads made in different branches."""
    in_branches = [each for each in accesses if each.event.threads != kernel.everyone]
    reads = [each for each in in_branches if each.state is Unsynced.READ]
    conditions, nodes = kernel.values.conditions, kernel.nodes
    for write in (each for each in in_branches if each.state is Unsynced.WRITE):
        for read in (each for each in reads if not each.threads & write.threads):
            can_both_happen = not any(conditions.rule_out(write.happened_if, each) for each in read.happened_if)
            if can_both_happen and nodes[write.node_index].is_in_other_branch(nodes[read.node_index]):
                yield from race(write._replace(is_certain=write.is_certain and read.is_certain), read.event)


# %% [markdown]
# ## Limits
#
# - Addresses that depend on data cannot be compared. They get a warning only if both accesses are `volatile` and no
#   path between them has a sync, since that is the old idiom which counts on lockstep.
# - Only the last 256 accesses since a barrier are kept.
# - The mask of `__syncwarp`, a read that races with atomics, and races between warps are left to the [CPU
#   run](../sim.md).
