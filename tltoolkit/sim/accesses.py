"""Loads and stores. Those that reach shared memory are shown to the race detector."""

from typing import TYPE_CHECKING

import numpy as np

from tltoolkit.isa.arrays import Array
from tltoolkit.isa.descriptors import CORE_ROW_BYTES
from tltoolkit.isa.ordering import Effect, effect_of, ordering_of
from tltoolkit.ptx.layout import space_of, type_bits, types_in, vector_length
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.wgmma_registers import is_move
from tltoolkit.sim.races import Access, Mode, Races

if TYPE_CHECKING:
    from tltoolkit.sim.machine import Machine


def _is_strong(op: Op) -> bool:
    ordering = ordering_of(op.opcode)
    return bool(ordering and ordering.is_strong)


def _smallest_access(op: Op) -> int:
    if op.mnemonic == "cp" and "bulk" not in op.has and op.operands[2:] and isinstance(op.operands[2], int):
        return op.operands[2]
    types = types_in(op.modifiers)
    if (
        op.mnemonic in ("ld", "st", "atom", "red", "wmma")
        and op.address()
        and types
        and space_of(op) in ("shared", None)
    ):
        return vector_length(op) * type_bits(types[-1]) // 8
    return CORE_ROW_BYTES


class Accesses:
    """The detector's unit, the cell, is the smallest access that the kernel makes."""

    def __init__(self, machine: "Machine") -> None:
        self.machine, self.memory = machine, machine.memory
        smallest = min(map(_smallest_access, machine.ops))
        self.cell_bytes = next(size for size in (16, 8, 4, 2, 1) if size <= max(smallest, 1))
        cells = len(self.memory.shared) // self.cell_bytes
        self.races = Races(machine.threads, machine.clocks, machine.log, cells, self._describe)
        self._has_fences = any(effect_of(op.opcode) is Effect.MEMORY_FENCE for op in machine.ops)
        self._has_swaps = any("cas" in op.has for op in machine.ops)
        self._modes: dict[Op, Mode] = {}
        self.reset()

    def reset(self) -> None:
        self.races.reset()
        self._flags: dict[int, Array] = {}

    def _mode(self, op: Op, plain: Mode) -> Mode:
        if op not in self._modes:
            # A loop of compare-and-swap starts from a guess, which may be stale.
            uses = self.machine.uses.of(op, is_move) if self._has_swaps else ()
            is_guess = any("cas" in user.has and user.operands[2:3] == [register] for user, register in uses)
            self._modes[op] = plain | Mode.ATOMIC if is_guess or _is_strong(op) else plain
        return self._modes[op]

    def _describe(self, cell: int) -> str:
        return self.memory.describe_shared(cell * self.cell_bytes)

    def cells(self, offsets: Array, size: int) -> Array:
        first: Array = (offsets // self.cell_bytes)[:, None]
        return first + np.arange(size // self.cell_bytes) if size > self.cell_bytes else first

    def load(self, op: Op, space: str | None, addresses: Array, threads: Array, size: int) -> Array:
        """`size` bytes from each address, as rows."""
        rows = np.empty((len(addresses), size), np.uint8)
        self.machine.scheduler.polls += not op.has.isdisjoint(("volatile", "relaxed", "acquire"))
        for place in self.memory.locate(op, space, addresses, threads, size, size):
            rows[place.rows] = place.data.reshape(-1, size)[place.offsets // size]
            if place.is_shared:
                those = threads[place.rows]
                self.races.read(Access(op, self._mode(op, Mode.READ), self.cells(place.offsets, size), those, those))
                self.synchronise(op, place.offsets, those, acquires=True, releases=False)
        return rows

    def store(
        self, op: Op, space: str | None, addresses: Array, threads: Array, rows: Array, by: Array | None = None
    ) -> None:
        """`by` is the agent of each row, if that is not its thread."""
        size = rows.shape[1]
        for place in self.memory.locate(op, space, addresses, threads, size, size):
            self.machine.scheduler.progress += place.data is not self.memory.local
            target, at, data = place.data.reshape(-1, size), place.offsets // size, rows[place.rows]
            if place.is_shared:
                those = threads[place.rows]
                agents = those if by is None else by[place.rows]
                access = Access(op, self._mode(op, Mode.WRITE), self.cells(place.offsets, size), those, agents)
                self.races.write(access, *(() if Mode.ATOMIC in access.mode else (target[at], data)))
                self.synchronise(op, place.offsets, those, acquires=False, releases=True)
            target[at] = data

    def synchronise(self, op: Op, offsets: Array, threads: Array, *, acquires: bool, releases: bool) -> None:
        """A flag or a lock orders threads if it is released and acquired, or is atomic in a kernel with fences."""
        is_atomic = effect_of(op.opcode) is Effect.ATOMIC or "relaxed" in op.has
        if not ((is_atomic and self._has_fences) or (_is_strong(op) and "relaxed" not in op.has)):
            return
        clocks = self.machine.clocks
        for offset in np.unique(offsets).tolist():
            those = threads[offsets == offset]
            if releases:
                self._flags[offset] = np.maximum(clocks.release(those), self._flags.get(offset, 0))
            if acquires and offset in self._flags:
                clocks.acquire(those, self._flags[offset])
