"""Name each race after what should have ordered it."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.sim.scene import Event, Scene, narrates


@narrates
def race(scene: Scene, event: Event) -> None:
    earlier, later, name = scene.ops[event.earlier_pc], scene.ops[event.later_pc], scene.threads.name
    place, is_delivery = scene.shared_place(event.offset), event.earlier_agent == "mbarrier"
    who = "" if is_delivery else f"{name(event.earlier_thread)} in "
    message = f"{name(event.later_thread)} in {later.name} {_verb(event.later_writes)} {place}, which "
    message += f"{who}{earlier.name} {_verb(event.earlier_writes)}, and nothing orders the two"
    array = place.partition("+")[0]
    # Races on one array between the same two barriers are one fault. So are the iterations of an unrolled loop, which
    # repeat a race with the same opcodes in the same threads.
    repeated = array, earlier.opcode, None if is_delivery else event.earlier_thread, later.opcode, event.later_thread
    scene.log.add(_mechanism(event), Report(later, earlier, message, fault_keys=[(array, event.barriers), repeated]))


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


def _verb(writes: bool) -> str:
    return "writes" if writes else "reads"


@narrates
def unfenced_write(scene: Scene, event: Event) -> None:
    op, write, place = scene.ops[event.pc], scene.ops[event.cause], scene.shared_place(event.offset)
    message = f"{scene.who(event)} {'overwrites' if event.overwrites else 'reads'} {place}, which "
    message += f"{scene.threads.name(event.writer)} wrote in {write.name}, with no fence.proxy.async between them"
    doubt = None if event.is_sure else "if the copy lands after the fence"
    scene.log.add(Rule.PROXY_FENCE, Report(op, write, message, None, doubt, [(write.opcode, op.opcode, place)]))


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
