"""Say how a block's shared memory is used outside the block's life."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.sim.scene import Event, Scene, narrates


def _add(scene: Scene, event: Event, message: str, fix: str) -> None:
    report = Report(scene.ops[event.pc], None, message, fix, fault_keys=[(event.kind, event.is_own)])
    scene.log.add(Rule.CLUSTER_LIFETIME, report)


@narrates
def before_start(scene: Scene, event: Event) -> None:
    message = f"{scene.who(event)} reaches {scene.shared_place(event.offset)}, and that block may not have started"
    _add(scene, event, message, "put a cluster barrier, which may be relaxed, before the first use of a peer's memory")


@narrates
def after_exit(scene: Scene, event: Event) -> None:
    place = scene.shared_place(event.offset)
    if not event.is_own:
        message = f"{scene.who(event)} reaches {place}, and nothing keeps that block from exiting first"
        fix = "end the kernel with a cluster barrier, or let each block wait for what its peers send it"
    else:
        message = f"the block can exit while the copy of {scene.who(event)} still reads {place}"
        fix = "before the thread exits, run cp.async.bulk.commit_group and cp.async.bulk.wait_group.read 0"
        if "bulk_group" not in scene.ops[event.pc].has:
            fix = "end the kernel with a cluster barrier, after the peer has waited for the copy"
    _add(scene, event, message, fix)
