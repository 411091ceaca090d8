"""Say how a barrier, an mbarrier or a mask was misused."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.sim.faults import Fault, cannot_run
from tltoolkit.sim.scene import Event, Scene, narrates

_BARRIERS = 16
_HIGHEST_COUNT = 2**20 - 1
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
    message, fix = message + " with two counts" * event.counts_differ, None
    if event.one_reduces:
        message += ", and only one of them is a reduction"
        fix = "use bar.red in all the threads of a barrier, or in none"
    scene.log.add(Rule.DIVERGENT_BARRIER, Report(other, op, message, fix))


@narrates
def arrival_without_count(scene: Scene, event: Event) -> None:
    fix = "give it the number of threads that arrive or wait at the barrier"
    raise Fault(Rule.DIVERGENT_BARRIER, scene.ops[event.pc], f"{scene.who(event)} has a count of zero", fix)


@narrates
def arrives_twice(scene: Scene, event: Event) -> None:
    earlier = scene.ops[event.cause]
    if event.has_happened:
        message = f"{scene.threads.name(event.other_thread)} arrives twice in one phase of barrier {event.number}, "
        message += f"the second time in {earlier.name}, and so takes the place of {scene.who(event)}"
    else:
        message = f"{scene.who(event)} can arrive twice in one phase of barrier {event.number}: it did not wait in "
        message += f"{earlier.name}, and nothing orders it after the end of that phase"
    fix = "wait with bar.sync instead of bar.arrive, or wait for an answer on a second barrier before arriving again"
    doubt = None if event.is_sure else "unless a relaxed flag or mbarrier holds it back"
    scene.log.add(Rule.DIVERGENT_BARRIER, Report(scene.ops[event.pc], earlier, message, fix, doubt))


@narrates
def arrives_twice_in_cluster(scene: Scene, event: Event) -> None:
    message = f"{scene.who(event)} arrives at the cluster barrier again, with no wait since its last arrival"
    fix = "follow each barrier.cluster.arrive with a barrier.cluster.wait before the next"
    scene.log.add(Rule.DIVERGENT_BARRIER, Report(scene.ops[event.pc], None, message, fix))


@narrates
def parted_warp(scene: Scene, event: Event) -> None:
    other = scene.ops[event.other_pc]
    message = f"{scene.who(event)} and {scene.threads.name(event.other_thread)} in {other.name} are of one warp, "
    message += "and .aligned needs them at one instruction"
    fix = "move the cluster barrier out of the branch, or drop .aligned"
    scene.log.add(Rule.DIVERGENT_BARRIER, Report(scene.ops[event.pc], other, message, fix))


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


@narrates
def bad_byte_count(scene: Scene, event: Event) -> None:
    op, place = scene.ops[event.pc], scene.shared_place(event.offset)
    message = f"{op.name} leaves the mbarrier at {place} expecting {event.count} bytes; the limit is {_HIGHEST_COUNT}"
    raise Fault(Rule.MBARRIER, op, message, "expect only the bytes of one phase, and let only one thread add them")


@narrates
def completes_phase(scene: Scene, event: Event) -> None:
    op, place = scene.ops[event.pc], scene.shared_place(event.offset)
    message = f"{op.name} completes a phase of the mbarrier at {place}, which .noComplete forbids"
    scene.log.add(Rule.MBARRIER, Report(op, None, message, "make the last arrival of a phase one without .noComplete"))


@narrates
def remote_mbarrier(scene: Scene, event: Event) -> None:
    message = f"{scene.who(event)} needs an mbarrier of its own block, and has {scene.shared_place(event.offset)}"
    fix = "on a peer's mbarrier, only arrive with `_` as the result, or expect or complete bytes; let the peer wait"
    raise Fault(Rule.MBARRIER, scene.ops[event.pc], message, fix)


@narrates
def mbarrier_elsewhere(scene: Scene, event: Event) -> None:
    target, place = scene.shared_place(event.target), scene.shared_place(event.offset)
    message = f"{scene.who(event)} writes {target}, and signals an mbarrier of another block, at {place}"
    fix = "map the destination and the mbarrier to the same rank with mapa"
    raise Fault(Rule.MBARRIER, scene.ops[event.pc], message, fix)


@narrates
def mbarrier_in_use(scene: Scene, event: Event) -> None:
    op = scene.ops[event.pc]
    if event.wait >= 0:
        cause, why = scene.ops[event.wait], "threads wait on it in {}"
    elif event.copy >= 0:
        cause, why = scene.ops[event.copy], "no thread has waited for {}, which signals it"
    else:
        cause, why = scene.ops[event.cause], f"it expects {event.pending_bytes} bytes after {{}}"
    verb = "resets" if "init" in op.has else "invalidates"
    message = f"{scene.who(event)} {verb} the mbarrier at {scene.shared_place(event.offset)}, while "
    fix = "wait for its last phase, and put a barrier between every use of it and this"
    raise Fault(Rule.MBARRIER, op, message + why.format(cause.name), fix, cause)


@narrates
def accessed_mbarrier(scene: Scene, event: Event) -> None:
    use, place = scene.ops[event.use], scene.shared_place(event.offset)
    message = f"{scene.who(event)} {'overwrites' if event.writes else 'reads'} the mbarrier at {place}, which "
    message += f"{scene.threads.name(event.user)} then uses in {use.name}"
    fix = "keep the data apart from the mbarriers, or put mbarrier.inval before the access and mbarrier.init after it"
    doubt = None if event.writes else "unless the value is dropped"
    scene.log.add(Rule.MBARRIER, Report(scene.ops[event.pc], use, message, fix, doubt))
