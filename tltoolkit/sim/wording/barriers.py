"""Say how a barrier, an mbarrier or a mask was misused."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.sim.faults import Fault, cannot_run
from tltoolkit.sim.scene import Event, Scene, narrates

_BARRIERS = 16
_INITIALISE = "initialise the mbarrier in one thread, and put a barrier between that and its first use"


@narrates
def bad_barrier(scene: Scene, event: Event) -> None:
    op = scene.ops[event.pc]
    message = (
        f"{op.name} names barrier {event.number} and {event.count} threads; there are {_BARRIERS}, for whole warps"
    )
    raise Fault(Rule.DIVERGENT_BARRIER, op, message)


@narrates
def mixed_barriers(scene: Scene, event: Event) -> None:
    op, other, names = scene.ops[event.pc], scene.ops[event.other_pc], scene.threads.names
    message = f"{names(event.threads)} at {op.name} and {names(event.others)} at {other.name} are taken for one barrier"
    scene.log.add(Rule.DIVERGENT_BARRIER, Report(other, op, message + " with two counts" * event.counts_differ))


@narrates
def went_past(scene: Scene, event: Event) -> None:
    if scene.program.reaches(event.pc, event.store):
        op, names = scene.ops[event.pc], scene.threads.names
        message = f"{names(event.threads)} went past {op.name}, where {names(event.waiting)} wait"
        scene.log.add(Rule.DIVERGENT_BARRIER, Report(op, scene.ops[event.store], message))


@narrates
def left_out_of_mask(scene: Scene, event: Event) -> None:
    op, who = scene.ops[event.pc], scene.threads.name(event.thread)
    raise Fault(Rule.BAD_MASK, op, f"{who} runs {op.name} with the mask {event.mask:#010x}, which leaves it out")


@narrates
def mbarrier_outside_shared(scene: Scene, event: Event) -> None:
    op = scene.ops[event.pc]
    raise Fault(Rule.ADDRESS_SPACE, op, f"the mbarrier of {op.name} is not in shared memory", "declare it __shared__")


@narrates
def bad_mbarrier_count(scene: Scene, event: Event) -> None:
    op, place = scene.ops[event.pc], scene.shared_place(event.offset)
    raise Fault(Rule.MBARRIER, op, f"{op.name} gives the mbarrier at {place} a count of {event.count}")


@narrates
def too_many_mbarriers(scene: Scene, event: Event) -> None:
    raise cannot_run(scene.ops[event.pc], f"more than {event.limit} mbarriers in a cluster")


@narrates
def no_mbarrier(scene: Scene, event: Event) -> None:
    message = f"{scene.who(event)} uses an mbarrier at {scene.shared_place(event.offset)} that is not initialised"
    raise Fault(Rule.MBARRIER, scene.ops[event.pc], message, _INITIALISE)


@narrates
def early_use(scene: Scene, event: Event) -> None:
    init, place = scene.ops[event.cause], scene.shared_place(event.offset)
    message = f"{scene.who(event)} uses the mbarrier at {place}, and nothing orders that after {init.name}"
    scene.log.add(Rule.MBARRIER, Report(scene.ops[event.pc], init, message, _INITIALISE))


@narrates
def too_many_arrivals(scene: Scene, event: Event) -> None:
    place = scene.shared_place(event.offset)
    message = f"{scene.who(event)} arrives on the mbarrier at {place} beyond its count of {event.expected}"
    raise Fault(Rule.MBARRIER, scene.ops[event.pc], message, cause=scene.ops[event.cause])
