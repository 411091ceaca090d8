"""Say what is wrong with an access to global memory."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.isa.ordering import MNEMONICS
from tltoolkit.ptx.detours import effects_of
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.scene import Event, Scene, buffer_in, narrates
from tltoolkit.sim.wording.races import verb

_IN_BLOCK = "put a barrier between them: __syncthreads(), tl.debug_barrier() or T.sync_threads()"
_IN_CLUSTER = "put a cluster barrier that is not relaxed between them"
_BETWEEN_BLOCKS = (
    "give each block its own elements, or use atomics, or two launches. To hand data over by a flag, put a barrier and "
    "then __threadfence() or a release before the flag is set, and an acquire or __threadfence() after it is read"
)
_FOR_AGENT = {
    "copy": "wait for the copy before that access, and before the barrier or flag that leads to it",
    "mbarrier": "wait on the copy's mbarrier before that access, and before the barrier or flag that leads to it",
    "bulk": "first run cp.async.bulk.commit_group and wait_group.read 0, or wait for the copies that use the map",
    "bulk_write": "wait for the store with cp.async.bulk.wait_group, without .read, and then order the threads",
}


def _pair(scene: Scene, event: Event) -> str:
    def who(thread: int, cluster: int, pc: int) -> str:
        names = [scene.threads.name(thread)] * (thread >= 0)
        names += [scene.cluster_name(cluster)] * scene.names_clusters
        return f"{' of '.join(names)} in {scene.ops[pc].name}" if names else scene.ops[pc].name

    scene.log.place = ""  # each side names its own block
    return (
        f"{who(event.thread, event.cluster, event.pc)} {verb(event.writes)} {scene.global_place(event.address)}, "
        f"which {who(event.other, event.other_cluster, event.cause)} {verb(event.other_writes)}"
    )


def _add(scene: Scene, event: Event, rule: Rule, message: str, fix: str | None, doubt: str | None = None) -> None:
    """The iterations of an unrolled loop repeat a fault with the same opcodes on the same buffer."""
    op, cause = scene.ops[event.pc], scene.ops[event.cause]
    repeated = buffer_in(scene.global_place(event.address)), frozenset((op.opcode, cause.opcode))
    scene.log.add(rule, Report(op, cause, message, fix, doubt, [repeated]))


@narrates
def global_race(scene: Scene, event: Event) -> None:
    pitch, doubt = scene.threads.pitch, None
    if event.lacks_only_acquire:
        fix = "put __threadfence() after the atomic that tells this block to go on, or make that atomic an acquire"
        doubt = "if this block's cache has the old value"
    elif event.other_cluster != event.cluster:
        fix = _BETWEEN_BLOCKS
    elif event.cause == event.pc and event.writes and event.other_agent == "thread":
        fix = "let one thread write each element, or use an atomic"
    else:
        fix = _FOR_AGENT.get(
            event.other_agent, _IN_BLOCK if event.other // pitch == event.thread // pitch else _IN_CLUSTER
        )
    _add(scene, event, Rule.GLOBAL_RACE, f"{_pair(scene, event)}, and nothing orders the two", fix, doubt)


@narrates
def racing_load(scene: Scene, event: Event) -> None:
    """It is no fault if the value leads only to stores that the racing threads have not run.

    Where it passes through shuffles, that must hold for their whole warps.
    """
    load = scene.ops[event.cause if event.writes else event.pc]
    for stores, through in ((event.stores, _only_computes), (event.warp_stores, _stays_in_warp)):
        ran = {scene.ops[pc] for pc in stores}
        if all(
            _is_noted_store(op) and op not in ran for op in effects_of(scene.ops, scene.program.uses, load, through)
        ):
            return
    global_race(scene, event)


def _is_noted_store(op: Op) -> bool:
    is_shared_store = op.mnemonic == "st" and "shared" in op.has and "async" not in op.has
    return is_shared_store or (op.mnemonic in ("st", "red", "atom") and "global" in op.has)


def _stays_in_warp(op: Op) -> bool:
    return _only_computes(op) or op.mnemonic in ("shfl", "redux", "vote", "movmatrix", "mma")


def _only_computes(op: Op) -> bool:
    return bool(op.writes) and (op.mnemonic == "ld" or op.mnemonic not in (*MNEMONICS, "call", "movmatrix"))


@narrates
def unchecked_access(scene: Scene, event: Event) -> None:
    message = f"{_pair(scene, event)}. There were too many accesses to keep them all, so this races with an earlier one"
    _add(scene, event, Rule.GLOBAL_RACE, message, "run a smaller problem", "if nothing orders the two")


@narrates
def stale_read(scene: Scene, event: Event) -> None:
    message = f"{_pair(scene, event)}. That load is for read-only data, and misses the write"
    fix = "drop __ldg or const __restrict__ from the pointer to memory that the launch writes"
    _add(scene, event, Rule.GLOBAL_RACE, message, fix, "if the old value is in the cache")


@narrates
def unfenced_global_write(scene: Scene, event: Event) -> None:
    message = f"{_pair(scene, event)}, with no fence.proxy.async for global memory between them"
    fix = "put fence.proxy.async, with no state space or with .global, between the write and the copy"
    _add(scene, event, Rule.PROXY_FENCE, message, fix, "if the copy overtakes the write")


@narrates
def unfenced_map(scene: Scene, event: Event) -> None:
    half = "acquire" if event.is_released else "release"
    message = (
        f"{scene.who(event)} uses a tensor map ({scene.global_place(event.address)}) that was written in "
        f"{scene.ops[event.cause].name}, with no {half} fence of the tensor map proxy between them"
    )
    fix = "run fence.proxy.tensormap::generic.acquire on the map after the write, in each block that uses it"
    if not event.is_released:
        fix = f"put fence.proxy.tensormap::generic.release after the write, and then {fix}"
    _add(scene, event, Rule.PROXY_FENCE, message, fix)


@narrates
def before_grid_wait(scene: Scene, event: Event) -> None:
    message = (
        f"{scene.who(event)} {verb(event.writes)} {scene.global_place(event.address)} before "
        f"{scene.ops[event.cause].name}, and races with the launch before this one"
    )
    fix = "move the access after the wait, or accept the finding if no earlier launch has to do with this memory"
    doubt = f"if that {'uses' if event.writes else 'writes'} it"
    _add(scene, event, Rule.GLOBAL_RACE, message, fix, doubt)
