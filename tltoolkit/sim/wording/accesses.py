"""Say why an access was refused."""

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.isa.descriptors import TMA_PITCH_BYTES
from tltoolkit.sim.addresses import GENERIC, GENERIC_SHARED, RANK_SHIFT, WINDOWS, is_windowed, space_at
from tltoolkit.sim.faults import Fault, cannot_run
from tltoolkit.sim.names import View
from tltoolkit.sim.scene import Event, Scene, narrates
from tltoolkit.sim.wording.races import verb


@narrates
def bad_access(scene: Scene, event: Event) -> None:
    op, space = scene.ops[event.pc], _space_reached(event)
    if event.is_inside:
        rule, where = Rule.MISALIGNED, place(scene, event)
        what = f"reaches {where}, which is not aligned to {event.alignment} bytes"
    elif confusion := _wrong_space(scene, event):
        rule, what = Rule.ADDRESS_SPACE, confusion
    else:
        rule, what = Rule.OUT_OF_BOUNDS, (_outside_shared if space == "shared" else _outside)(scene, event)
    raise Fault(rule, op, f"{scene.who(event)} {what}")


def place(scene: Scene, event: Event) -> str:
    """Of an address that is inside something."""
    if _space_reached(event) == "shared":
        rank, offset = divmod(_shared_address(event), 1 << RANK_SHIFT)
        rank = event.thread // scene.threads.pitch if event.space == "shared" else rank
        return scene.shared_place(rank * scene.block_shared_bytes + offset)
    if _space_reached(event) == "global" and scene.global_view(event.address):
        return scene.global_place(event.address)
    name, offset, _ = _nearest(scene, event) or ("memory", event.address, 0)
    return f"{name}+{offset}"


def _space_reached(event: Event) -> str:
    named: str = event.space.partition("::")[0]
    if named == "generic":
        return space_at(event.address) if is_windowed(event.address) else "global"
    return "local" if (named, space_at(event.address)) == ("param", "local") else named


def _wrong_space(scene: Scene, event: Event) -> str | None:
    address, wanted, actual = event.address, _space_reached(event), space_at(event.address)
    low = address % 2**32
    if event.space == "generic" or (wanted == "global" and scene.memory.nearest(address)):
        return None
    if wanted == "shared" and any(low - each.address % 2**32 in range(each.size) for each in scene.memory.buffers):
        actual = "global"
    elif wanted == "shared" and low >> 28 == GENERIC_SHARED >> 28:
        return "needs an address in shared memory, and has a generic one"
    elif wanted == "shared" and (low >= 3 << 30 or 0 < address >> 32 < 16):  # a little below zero, or a stray carry
        return None
    elif (wanted, actual) == ("global", "shared") and scene.ops[event.pc].mnemonic == "cp":
        return "needs an address in global memory, and has a shared or null one"
    elif actual in (wanted, "code") or (wanted, actual, is_windowed(address)) == ("global", "shared", False):
        return None  # a small address is a null pointer
    return f"needs an address in {wanted} memory, and has one in {actual} memory"


def _nearest(scene: Scene, event: Event) -> tuple[str, int, int] | None:
    """The name of what the address was meant to be in, the offset there, and its size."""
    space = _space_reached(event)
    if space in scene.window_sizes:
        start = WINDOWS[space] + GENERIC * is_windowed(event.address)
        return f"{space} memory", event.address - start, scene.window_sizes[space]
    buffer = scene.memory.nearest(event.address)
    return buffer and (buffer.name, event.address - buffer.address, buffer.size)


def _outside(scene: Scene, event: Event) -> str:
    if _space_reached(event) == "global" and (view := scene.global_view(event.address)):
        return f"reaches {_past(view, event.address, event.size)}"
    if (nearest := _nearest(scene, event)) is None:
        hint = "; it may have been freed, or be the host's" * bool(scene.names.views and event.address >> 32)
        return f"reaches {event.address:#x}, which is in no buffer{hint}"
    name, offset, size = nearest
    return (
        f"writes {name}+{offset}, which is read-only" if 0 <= offset <= size - event.size else _beyond(event, *nearest)
    )


def _shared_address(event: Event) -> int:
    """With its sign."""
    address: int = event.address - GENERIC_SHARED * (event.space == "generic")
    return (address + 2**31) % 2**32 - 2**31


def _outside_shared(scene: Scene, event: Event) -> str:
    address = _shared_address(event)
    rank, offset = divmod(address, 1 << RANK_SHIFT) if address >= 0 else (0, address)
    if not scene.shared_arrays:
        return "reaches shared memory, and the kernel has none"
    meant = scene.bounds.views_of(event.pc, is_shared=True)
    if len(meant) == 1 and not meant[0].holds(offset + event.size - 1):
        return f"reaches {_past(meant[0], offset, event.size)}"
    name, start, stop, _ = min(scene.shared_arrays, key=lambda each: max(each.start - offset, offset - each.stop + 1))
    if start <= offset <= stop - event.size:
        return f"reaches the shared memory of rank {rank}, which it cannot"
    return _beyond(event, name, offset - start, stop - start)


def _past(view: View, address: int, size: int) -> str:
    """Names the first element of the access that the view lacks."""
    outside = next((each for each in range(address, address + size) if not view.holds(each)), address)
    return f"{view.element_at(outside)}, outside {view}"


@narrates
def outside_bound(scene: Scene, event: Event) -> None:
    """A GPU goes on, and so does the run."""
    meant = scene.bounds.views_of(event.pc, is_shared=event.is_shared)
    view = max(meant, key=lambda each: (each.address <= event.address, -abs(event.address - each.address)))
    message = f"{scene.who(event)} {verb(event.writes)} {_past(view, event.address, event.size)}"
    if not event.is_shared:
        message += " and is a view of a larger allocation"
    elif neighbour := next((each for each in scene.bounds.shared_views() if each.holds(event.address)), None):
        message += f"; that is {neighbour.element_at(event.address)}" * (neighbour != view)
    scene.log.add(Rule.OUT_OF_BOUNDS, Report(scene.ops[event.pc], None, message))


def _beyond(event: Event, name: str, offset: int, size: int) -> str:
    return f"reaches {event.size} bytes at offset {offset} of {name}, which has {size}"


@narrates
def no_tensor_map(scene: Scene, event: Event) -> None:
    kind = "an im2col tensor map" if event.is_im2col else "a tensor map"
    message = f"{scene.who(event)} needs {kind} of {event.rank} dimensions, and its operand is none"
    fix = "pass a tensor map of the copy's mode, with as many dimensions as the copy has"
    raise Fault(Rule.OUT_OF_BOUNDS, scene.ops[event.pc], message, fix)


@narrates
def misaligned_box(scene: Scene, event: Event) -> None:
    message = f"{scene.who(event)} has a box whose rows start at byte {event.start}, and have {event.size}"
    raise Fault(Rule.MISALIGNED, scene.ops[event.pc], message, f"make both multiples of {TMA_PITCH_BYTES}")


@narrates
def unknown_swizzle(scene: Scene, event: Event) -> None:
    raise cannot_run(scene.ops[event.pc], "this swizzle")
