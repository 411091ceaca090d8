"""What it takes to put the events of one launch into words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from tltoolkit.findings import Rule
from tltoolkit.isa.archs import Arch
from tltoolkit.isa.arrays import Array
from tltoolkit.ptx.layout import SharedArray
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.faults import BudgetSpent, Log
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.native import Run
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
    log: Log = field(default_factory=Log)
    waits: list[Wait] = field(default_factory=list)
    unset_reads: dict[int, str] = field(default_factory=dict)
    """By instruction, the first unset bytes that it read."""
    printed: list[str] = field(default_factory=list)
    meters: dict[str, Array] = field(default_factory=dict)
    """What `wording/profile.py` adds up."""
    print_room: int = _PRINTED
    run: Run | None = None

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
        self.log.place = f" ({self.cluster_name(event.cluster)})" if prod(self.shape.clusters) > 1 else ""
        NARRATORS[event.kind](self, event)

    def cluster_name(self, number: int) -> str:
        counts = self.shape.clusters
        x, y, z = (number // prod(counts[:axis]) % counts[axis] for axis in range(3))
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

    def global_place(self, address: int) -> str:
        buffer = self.memory.nearest(address)
        return f"{buffer.name}+{address - buffer.address}" if buffer else f"memory+{address}"

    def shared_place(self, offset: int) -> str:
        """From an offset in the cluster's shared memory."""
        rank, offset = divmod(offset, self.block_shared_bytes)
        array = max((each for each in self.shared_arrays if each.start <= offset), key=lambda each: each.start)
        return f"{array.name}+{offset - array.start}" + (f" in rank {rank}" if self.threads.blocks > 1 else "")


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
