"""Say who waits for what, when a run cannot go on."""

from math import inf

from tltoolkit.errors import UndecidedError
from tltoolkit.findings import Rule
from tltoolkit.sim.faults import Fault
from tltoolkit.sim.register_counts import registers_at_entry
from tltoolkit.sim.scene import Event, Scene, Wait, narrates
from tltoolkit.sim.wording.accesses import place

_MOST_LISTED = 6


def _note(
    scene: Scene,
    event: Event,
    rule: Rule,
    what: str,
    cause: int | None = None,
    *,
    order: float = 0,
    fix: str | None = None,
) -> None:
    threads, causing = scene.threads.names(event.threads), None if cause is None else scene.ops[cause]
    scene.waits.append(Wait(rule, scene.ops[event.pc], threads, what, causing, order, fix))


@narrates
def spins(scene: Scene, event: Event) -> None:
    _note(scene, event, Rule.HANG, f"{place(scene, event)} to change, which no thread that can run will do")


@narrates
def waits_at_mbarrier(scene: Scene, event: Event) -> None:
    lacks, fix = f"lacks {event.pending} of its {event.expected} arrivals", None
    if event.pending_bytes:
        lacks = lacks if event.pending else "has all its arrivals"
        lacks += f" and has {abs(event.pending_bytes)} bytes too {'few' if event.pending_bytes > 0 else 'many'}"
    elif event.phase > 1:
        fix = (
            f"if these threads meant phase {event.phase - 2}, which has the same parity, they were lapped: let the "
            f"next phase end only after all who wait have seen this one. Else {Rule.MBARRIER.fix}"
        )
    phase = f"phase {event.phase} (parity {event.phase % 2}) of the mbarrier at {scene.shared_place(event.offset)}"
    _note(scene, event, Rule.MBARRIER, f"{phase}, which {lacks}", event.cause, fix=fix)


@narrates
def waits_for_mask(scene: Scene, event: Event) -> None:
    _note(scene, event, Rule.BAD_MASK, "the other lanes in their mask")


@narrates
def waits_for_warp(scene: Scene, event: Event) -> None:
    unit = "warpgroup" if scene.ops[event.pc].mnemonic == "wgmma" else "warp"
    fix = f"let the whole {unit} run this one instruction: move it out of the branch, and let no thread exit before it"
    _note(scene, event, Rule.BAD_MASK, f"the rest of their {unit}", fix=fix)


@narrates
def waits_for_registers(scene: Scene, event: Event) -> None:
    at_entry, wanted = registers_at_entry(scene.program.linked), scene.ops[event.pc].operands[0]
    what = f"{wanted} registers each; they have {event.held or at_entry}, and the block has {event.spare} to spare"
    fix = f"each thread starts with {at_entry} registers, so lower the counts of setmaxnreg to at most that on average"
    _note(scene, event, Rule.HANG, what, order=-1, fix=fix)


@narrates
def waits_at_barrier(scene: Scene, event: Event) -> None:
    needed = f"{event.count} threads" if event.count else "the whole block"
    what = f"barrier {event.number}, which has {event.arrived} threads and needs {needed}"
    _note(scene, event, Rule.DIVERGENT_BARRIER, what, order=event.opened)


@narrates
def waits_for_cluster(scene: Scene, event: Event) -> None:
    if any(event.unarrived):
        what = f"a cluster barrier at which {scene.threads.names(event.unarrived)} never arrived"
        fix = "put barrier.cluster.arrive before the wait, in every thread"
        _note(scene, event, Rule.DIVERGENT_BARRIER, what, order=-1, fix=fix)
    else:
        _note(scene, event, Rule.DIVERGENT_BARRIER, "the rest of the cluster", order=inf)


@narrates
def hang(scene: Scene, event: Event) -> None:
    """One finding, under the likeliest cause. The events just before it have said who waits."""
    waits = sorted(scene.waits, key=lambda each: each.order)
    if Rule.DIVERGENT_BARRIER in scene.log:
        waits.sort(key=lambda each: each.rule != Rule.DIVERGENT_BARRIER)
    fix, parts = waits[0].fix, [f"{each.threads} at {each.op.name} for {each.what}" for each in waits]
    message = f"the kernel hangs. Waiting: {'; '.join(parts[:_MOST_LISTED])}{'; ...' * (len(parts) > _MOST_LISTED)}"
    if event.unstarted:
        resident, unstarted = (count * scene.threads.blocks for count in (event.resident, event.unstarted))
        card = f"An {scene.arch} with {scene.multiprocessors} multiprocessor{'s' * (scene.multiprocessors > 1)}"
        message += f". {card} holds {resident} such blocks at once and all of them wait, so {unstarted} never start"
        fix = f"launch at most {resident} blocks, or let a block wait only for blocks that have started"
    raise Fault(waits[0].rule, waits[0].op, message, fix, waits[0].cause)


@narrates
def step_limit(scene: Scene, event: Event) -> None:
    advice = "run a smaller problem, or raise the limit with --max-steps"
    if event.polls:
        advice = f"it is polling global memory, perhaps for a write that this launch never makes. If not, {advice}"
    limit, place = scene.options.max_steps, scene.ops[event.pc].name + scene.log.place
    raise UndecidedError(f"the run reached the limit of {limit} steps at {place}; {advice}")
