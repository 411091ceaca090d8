"""Name each race after what should have ordered it."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.isa.memory_model import Scope, semantics_of
from tltoolkit.isa.ordering import Effect, effect_of
from tltoolkit.sim.scene import Event, Scene, buffer_in, narrates


@narrates
def race(scene: Scene, event: Event) -> None:
    earlier, later, name = scene.ops[event.earlier_pc], scene.ops[event.later_pc], scene.threads.name
    place, is_delivery = scene.shared_place(event.offset), event.earlier_agent == "mbarrier"
    who = "" if is_delivery else f"{name(event.earlier_thread)} in "
    message = f"{name(event.later_thread)} in {later.name} {verb(event.later_writes)} {place}, which "
    message += f"{who}{earlier.name} {verb(event.earlier_writes)}, and nothing orders the two"
    array = buffer_in(place)
    # Races on one array between the same two barriers are one fault. So are the iterations of an unrolled loop, which
    # repeat a race with the same opcodes in the same threads.
    repeated = array, earlier.opcode, None if is_delivery else event.earlier_thread, later.opcode, event.later_thread
    rule = _mechanism(event)
    fix = _weak_link(scene, event, rule)
    scene.log.add(rule, Report(later, earlier, message, fix, fault_keys=[(array, event.barriers), repeated]))


def _weak_link(scene: Scene, race: Event, rule: Rule) -> str | None:
    """Advice for a kernel that has a signal or a flag which may have been meant to order the two."""
    is_across = race.earlier_thread // scene.threads.pitch != race.later_thread // scene.threads.pitch
    if all(semantics_of(scene.ops[pc].opcode).is_strong for pc in (race.earlier_pc, race.later_pc)):
        return "give both accesses the scope .cluster" if is_across else None
    if race.earlier_agent == "wgmma" and rule is not Rule.WGMMA_WAIT:
        return (
            "let the warpgroup wait for that wgmma, and only then run the barrier or the arrival that frees its operand"
        )
    if race.earlier_agent != "thread":
        return None
    general = "put a cluster barrier between them" if is_across and rule is Rule.SHARED_RACE else rule.fix
    for op in scene.ops:
        semantics, signals = semantics_of(op.opcode), effect_of(op.opcode) in (Effect.SIGNAL, Effect.AWAIT)
        if signals and "relaxed" in op.has:
            return f"if {op.name} is meant to order them, drop its .relaxed; else {general}"
        if is_across and signals and "shared::cluster" in op.has and semantics.scope is Scope.BLOCK:
            return f"if {op.name} is meant to order them, give it .release.cluster; else {general}"
    if any(semantics_of(op.opcode).is_strong and effect_of(op.opcode) is Effect.READ for op in scene.ops):
        return (
            f"{general}; a flag orders only with a fence or a release before it is set, and an acquire after it is read"
        )
    return general


def _mechanism(race: Event) -> Rule:
    agents = race.earlier_agent, race.later_agent
    # Lanes that both signal later needed a sync of their own.
    signals = race.writer_signals and not (race.is_in_warp and race.other_signals)
    signalled_too_soon = race.share_mbarrier and not race.is_in_warp
    if "mbarrier" in agents or signals or signalled_too_soon:
        return Rule.MBARRIER
    if "copy" in agents or "bulk" in agents:
        return Rule.ASYNC_WAIT
    if race.is_own_wgmma:
        return Rule.WGMMA_WAIT
    return Rule.WARP_SYNC if race.is_in_warp and "wgmma" not in agents else Rule.SHARED_RACE


def verb(writes: bool) -> str:
    return "writes" if writes else "reads"


@narrates
def unfenced_write(scene: Scene, event: Event) -> None:
    op, write, place = scene.ops[event.pc], scene.ops[event.cause], scene.shared_place(event.offset)
    message = f"{scene.who(event)} {'overwrites' if event.overwrites else 'reads'} {place}, which "
    message += f"{scene.threads.name(event.writer)} wrote in {write.name}, with no fence.proxy.async between them"
    doubt = None if event.is_sure else "if the copy lands after the fence"
    scene.log.add(Rule.PROXY_FENCE, Report(op, write, message, None, doubt, [(write.opcode, op.opcode, place)]))


@narrates
def unfenced_read(scene: Scene, event: Event) -> None:
    op, read, place = scene.ops[event.pc], scene.ops[event.cause], scene.shared_place(event.offset)
    message = f"{scene.who(event)} overwrites {place}, which {scene.threads.name(event.reader)} read in {read.name}, "
    message += "with no fence.proxy.async between them"
    fix = "put fence.proxy.async before the copy or after the read; in code that you do not control, accept the finding"
    report = Report(op, read, message, fix, "if the copy overtakes the read", [(read.opcode, op.opcode)])
    scene.log.add(Rule.PROXY_FENCE, report)


@narrates
def unfenced_wgmma(scene: Scene, event: Event) -> None:
    op, toucher = scene.ops[event.pc], scene.ops[event.cause] if event.cause >= 0 else None
    what = "comes before any wgmma.fence"
    if toucher:
        what = f"uses a register that {toucher.name} touched, with no wgmma.fence between them"
    scene.log.add(Rule.WGMMA_FENCE, Report(op, toucher, f"{op.name} in {scene.threads.name(event.thread)} {what}"))


@narrates
def unfinished_wgmma(scene: Scene, event: Event) -> None:
    wgmma = scene.ops[event.cause]
    message = f"{scene.who(event)} reads the accumulator of {wgmma.name}, which has not been waited for"
    scene.log.add(Rule.WGMMA_WAIT, Report(scene.ops[event.pc], wgmma, message))
