"""Say how `setmaxnreg`, the registers of a wgmma or sparse metadata were misused."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.sim.scene import Event, Scene, narrates


@narrates
def wrong_way_registers(scene: Scene, event: Event) -> None:
    op = scene.ops[event.pc]
    verb, other = ("raises", "dec") if "inc" in op.has else ("lowers", "inc")
    message = f"{scene.who(event)} {verb} its registers to {op.operands[0]}, and has {event.held}"
    fix = f"use setmaxnreg.{other}, or change the launch bounds or .maxnreg, which set the count at entry"
    scene.log.add(Rule.UNDEFINED, Report(op, None, message, fix))


@narrates
def unlike_registers(scene: Scene, event: Event) -> None:
    op, other = scene.ops[event.pc], scene.ops[event.other_pc] if event.other_pc >= 0 else None
    message = f"{scene.threads.name(event.thread)} exits without {op.name}, which others of its warpgroup ran"
    if other:
        message = f"{scene.who(event)} asks for {op.operands[0]} registers, and others of its warpgroup for "
        message += f"{other.operands[0]} in {other.name}"
    fix = "run setmaxnreg with one count in all four warps of the warpgroup, before they take their roles"
    scene.log.add(Rule.UNDEFINED, Report(op, other, message, fix))


@narrates
def overwritten_wgmma(scene: Scene, event: Event) -> None:
    wgmma, part = scene.ops[event.cause], "an A register" if event.is_operand else "the accumulator"
    message = f"{scene.who(event)} overwrites {part} of {wgmma.name}, which has not been waited for"
    fix = "wait for the wgmma before that write, or alternate between two sets of registers"
    scene.log.add(Rule.WGMMA_WAIT, Report(scene.ops[event.pc], wgmma, message, fix))


@narrates
def reshaped_wgmma(scene: Scene, event: Event) -> None:
    earlier = scene.ops[event.cause]
    message = f"{scene.who(event)} shares accumulator registers with {earlier.name}, which has another shape, "
    message += "with no wgmma.fence between them"
    fix = "put wgmma.fence.sync.aligned between the two, or give them one shape"
    scene.log.add(Rule.WGMMA_FENCE, Report(scene.ops[event.pc], earlier, message, fix))


@narrates
def bad_metadata(scene: Scene, event: Event) -> None:
    valid = ", ".join(f"{each:#06b}" for each in range(16) if event.valid >> each & 1)
    message = f"{scene.who(event)} has {event.value:#06b} at bit {event.bit} of its sparse metadata"
    fix = f"give each four bits one of {valid}, and check that the selector names the lanes that hold the metadata"
    scene.log.add(Rule.UNDEFINED, Report(scene.ops[event.pc], None, message, fix))
