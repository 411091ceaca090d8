"""What it takes to put the events of one launch into words."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from tltoolkit.findings import Rule
from tltoolkit.isa.archs import Arch
from tltoolkit.isa.arrays import Array
from tltoolkit.ptx.layout import SharedArray
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.bounds import AccessBounds
from tltoolkit.sim.faults import BudgetSpent, Log
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.names import Names, View
from tltoolkit.sim.native import CoreRun
from tltoolkit.sim.options import RunOptions
from tltoolkit.sim.threads import Threads

if TYPE_CHECKING:
    from tltoolkit.sim.program import Program

_PRINTED = 1 << 20

Event = Any
"""What the core has seen: its `kind`, its `cluster`, and further numbers as attributes."""

NARRATORS: dict[str, Callable[["Scene", Event], None]] = {}
"""By the kind of event. One that ends the run raises `Fault` or `UndecidedError`."""


def narrates(function: Callable[["Scene", Event], None]) -> Callable[["Scene", Event], None]:
    """The function's name is the kind of event."""
    NARRATORS[function.__name__] = function
    return function


class Wait(NamedTuple):
    rule: Rule
    op: Op
    threads: str
    what: str
    cause: Op | None = None
    order: float = 0
    """Those that are likelier to be the cause have a lower one."""
    fix: str | None = None


@dataclass
class Scene:
    program: "Program"
    shape: LaunchShape
    threads: Threads
    arch: Arch
    multiprocessors: int
    memory: Memory
    shared_arrays: Sequence[SharedArray]
    """In the order of their addresses."""
    window_sizes: dict[str, int]
    """The bytes of local, param and const memory."""
    options: RunOptions
    names: Names
    bounds: AccessBounds
    involved: set[int] = field(default_factory=set)
    """The clusters that findings are about, under any schedule."""
    pc: int = -1
    """Of the event that is being put into words."""
    log: Log = field(default_factory=Log)
    waits: list[Wait] = field(default_factory=list)
    unset_reads: dict[int, str] = field(default_factory=dict)
    """By instruction, the first unset bytes that it read."""
    printed: list[str] = field(default_factory=list)
    meters: dict[str, Array] = field(default_factory=dict)
    """What `wording/profile.py` adds up."""
    print_room: int = _PRINTED
    run: CoreRun | None = None

    def afresh(self) -> "Scene":
        """For another schedule of the same launch."""
        return replace(self, log=Log(), waits=[], unset_reads={}, printed=[], meters={}, print_room=_PRINTED)

    @property
    def ops(self) -> list[Op]:
        return self.program.linked.ops

    @property
    def block_shared_bytes(self) -> int:
        """The room that the core gives each block."""
        top = max((each.stop for each in self.shared_arrays), default=0)
        return top + 1024 - top % 1024

    def narrate(self, event: Event) -> None:
        self.log.place = f" ({self.cluster_name(event.cluster)})" if self.names_clusters else ""
        self.pc, reports = getattr(event, "pc", -1), len(self.log)
        NARRATORS[event.kind](self, event)
        if len(self.log) > reports:
            self.involved |= {event.cluster, getattr(event, "other_cluster", event.cluster)}

    @property
    def names_clusters(self) -> bool:
        return prod(self.shape.clusters) > 1 or self.names.has_programs

    def cluster_name(self, number: int) -> str:
        counts = self.shape.clusters
        x, y, z = (number // prod(counts[:axis]) % counts[axis] for axis in range(3))
        if self.names.has_programs:
            return f"program {x}" if counts[1:] == (1, 1) else f"program {x},{y},{z}"
        return f"{'cluster' if self.threads.blocks > 1 else 'block'} {x},{y},{z}"

    def print(self, text: str) -> None:
        """Like a GPU's, the buffer for `printf` has an end."""
        if self.print_room > 0:
            self.print_room -= len(text)
            self.printed.append(text)
            if self.print_room <= 0:
                self.printed.append(
                    f"\n[the rest of what the kernel printed is left out: over {_PRINTED} characters]\n"
                )

    def who(self, event: Event) -> str:
        return f"{self.threads.name(event.thread)} in {self.ops[event.pc].name}"

    def global_view(self, address: int) -> View | None:
        """The argument that an address was most likely meant to be in. It need not be."""
        allocation = self.memory.nearest(address)
        meant = self.bounds.views_of(self.pc, is_shared=False)
        for views in (meant, self.names.views.values()):
            near = [each for each in views if allocation and self.memory.attached_at(each.address) == allocation]
            if near:
                return next((each for each in near if each.holds(address)), near[0])
        return meant[0] if len(meant) == 1 and not allocation else None

    def shared_view(self, offset: int) -> View | None:
        """The buffer that holds this offset in a block's shared memory."""
        views = [*self.bounds.views_of(self.pc, is_shared=True), *self.bounds.shared_views()]
        return next((each for each in views if each.holds(offset)), None)

    def global_place(self, address: int) -> str:
        if view := self.global_view(address):
            return view.element_at(address)
        buffer = self.memory.nearest(address)
        return f"{buffer.name}+{address - buffer.address}" if buffer else f"memory+{address}"

    def shared_place(self, offset: int) -> str:
        """From an offset in the cluster's shared memory."""
        rank, offset = divmod(offset, self.block_shared_bytes)
        array = max((each for each in self.shared_arrays if each.start <= offset), key=lambda each: each.start)
        view = self.shared_view(offset)
        place = view.element_at(offset) if view else f"{array.name}+{offset - array.start}"
        return place + (f" in rank {rank}" if self.threads.blocks > 1 else "")


def buffer_in(place: str) -> str:
    """The name in `x+16` or `x[4]`."""
    return re.split(r"\+-?\d|\[[-\d, ]+\](?!\[)", place)[0]


class Reached(NamedTuple):
    """A thread has come to an instruction that the core leaves to Python, with the words that were asked for."""

    scene: Scene
    op: Op
    thread: int
    values: Sequence[int]

    @property
    def who(self) -> str:
        return f"{self.scene.threads.name(self.thread)} in {self.op.name}"

    def bytes_at(self, address: int) -> memoryview:
        assert self.scene.run
        return self.scene.run.bytes_at(self.thread, address % 2**64)


@narrates
def budget_spent(_scene: Scene, _event: Event) -> None:
    raise BudgetSpent


@narrates
def reached(scene: Scene, event: Event) -> None:
    react = scene.program.reactions[event.pc][event.reaction]
    react(Reached(scene, scene.ops[event.pc], event.thread, event.values))
