"""Say where a value that nothing has set came from, and where it went."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.sim.scene import Event, Scene, buffer_in, narrates

_SINKS = {"memory": "global memory", "address": "an address", "branch": "a branch", "operand": "an address or a count"}


@narrates
def unset_read(scene: Scene, event: Event) -> None:
    """No fault yet. It comes before any event about the value."""
    places = {"shared": scene.shared_place, "global": scene.global_place}
    scene.unset_reads[event.pc] = places[event.space](event.place) if event.space in places else "local memory"


@narrates
def unset_use(scene: Scene, event: Event) -> None:
    read, place = scene.ops[event.cause], scene.unset_reads[event.cause]
    message = f"{read.name} reads {place}, which nothing has written, and "
    if event.is_copy:
        message += f"{scene.who(event)} copies such bytes to global memory"
    else:
        message += f"a value computed from such bytes reaches {_SINKS[event.sink]} for {scene.who(event)}"
    doubt = "which is a fault unless they are padding" if event.is_copy else None
    if event.is_taken_over:
        doubt = "which is a fault unless that memory only hands it to the other block that reads it"
    report = Report(scene.ops[event.pc], read, message, None, doubt, [buffer_in(place)])
    scene.log.add(Rule.UNINITIALISED, report)


@narrates
def absent_lane(scene: Scene, event: Event) -> None:
    shuffle = scene.ops[event.cause]
    message = (
        f"{shuffle.name} reads a lane that is outside its mask, has exited or does not exist, "
        f"and the value reaches {_SINKS[event.sink]} for {scene.who(event)}"
    )
    fix = "use the shuffled value only where its lane takes part, or let all lanes take part with a neutral value"
    scene.log.add(Rule.BAD_MASK, Report(scene.ops[event.pc], shuffle, message, fix))
