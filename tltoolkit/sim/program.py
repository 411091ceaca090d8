"""Decode a linked kernel into the flat program that the core runs. `core/program.h` gives the format."""

import numpy as np

from tltoolkit.ptx.flow import Block, blocks_in, structure
from tltoolkit.ptx.linking import LinkedKernel, Op
from tltoolkit.ptx.operands import Not, Symbol
from tltoolkit.ptx.provenance import Source, address_sources
from tltoolkit.ptx.uses import Uses
from tltoolkit.sim import instructions  # noqa: F401  (fills the table)
from tltoolkit.sim.coder import Coder, Flat, Reaction
from tltoolkit.sim.faults import Unsupported, cannot_run
from tltoolkit.sim.instructions.requirements import require_distinct_results
from tltoolkit.sim.rows import RowFile
from tltoolkit.sim.scene import Reached
from tltoolkit.sim.schedules import order_matters
from tltoolkit.sim.table import find_builder
from tltoolkit.sim.traits import Traits
from tltoolkit.sim.variables import Packing, space_of_symbol

_NO_GUARD = -1
_UNREACHABLE = (_NO_GUARD, 0, 0, 0, 0, 0, 0, 0)


class Program:
    """An instruction that cannot be decoded ends the run only if a thread reaches it."""

    def __init__(self, linked: LinkedKernel) -> None:
        regions, uses = structure(linked.ops), Uses(linked.ops)
        self.linked, self.uses, self.rows = linked, uses, RowFile(linked, regions)
        self._traits = Traits(linked.ops, uses, self.rows.steering)
        self.smallest_access = self._traits.smallest_access
        self.is_recursive = any(op.mnemonic == "call" and isinstance(op.operands[1], Symbol) for op in linked.ops)
        """Whether a run may come to a call that was not inlined, and have to start again."""
        self.order_matters = order_matters(linked.ops)
        self.reactions: dict[int, list[Reaction]] = {}
        self.parameters = Packing.of(linked.parameters, "param")
        self.frame = Packing.of(
            [each for each in linked.symbols.values() if space_of_symbol(each, linked) == "local"], "local"
        )
        self._coder, self._blocks = Coder(linked, self.rows, uses), dict[int, Block]()
        self._numbers: list[int] = []
        self._address_sources: dict[frozenset[Source], dict[int, frozenset[Source]]] = {}
        self._stretches: dict[tuple[int, ...], tuple[int, int]] = {}

        decoded, rank = dict[int, list[int]](), 0
        for block in blocks_in(regions):
            for pc, op in enumerate(block.ops, block.start):
                decoded[pc], self._blocks[pc] = self._decode(op, pc, rank, block.start + len(block.ops)), block
                rank += 1
        words = [word for pc in range(len(linked.ops)) for word in decoded.get(pc, _UNREACHABLE)]
        self.code, self.numbers = (np.array(each, np.int64).astype(np.uint32) for each in (words, self._numbers))

    def address_sources(self, wanted: frozenset[Source]) -> dict[int, frozenset[Source]]:
        if wanted not in self._address_sources:
            self._address_sources[wanted] = address_sources(self.linked, self.uses, wanted) if wanted else {}
        return self._address_sources[wanted]

    def reaches(self, start: int, goal: int) -> bool:
        """Whether control can flow from one instruction to another."""
        pending, seen = [self._blocks[start]], set[Block]()
        while pending:
            fresh = set(pending.pop().successors) - seen
            seen |= fresh
            pending += fresh
        return self._blocks[goal] in seen or (self._blocks[goal] is self._blocks[start] and start < goal)

    def _decode(self, op: Op, pc: int, rank: int, stop: int) -> list[int]:
        guard, flats = self._build(op)
        if self._coder.reactions:
            self.reactions[pc] = self._coder.reactions
        self.rows.release(pc)
        traits, registers = self._traits.of(op)
        is_negated = guard != _NO_GUARD and isinstance(op.guard, Not)
        words = [guard, is_negated, rank, stop, traits, *self._stretch(registers), len(flats)]
        for code, results, sources, numbers in flats:
            words += code, *self._stretch(numbers), len(results), len(results) + len(sources), *results, *sources
        return words

    def _build(self, op: Op) -> tuple[int, list[Flat]]:
        code, guard = self._coder, _NO_GUARD
        code.start()
        code.steers = not self.rows.steering.isdisjoint(op.writes)
        try:
            if op.guard is not None:
                guard = self._guard(op)
            require_distinct_results(code, op)
            find_builder(op)(code, op)
        except Unsupported as error:
            missing = str(error)

            def refuse(_: Reached) -> None:
                raise cannot_run(op, missing)

            code.start()
            code.stop_if(1, refuse)
        return guard, code.finish()

    def _guard(self, op: Op) -> int:
        name = op.guard.predicate if isinstance(op.guard, Not) else op.guard
        if not isinstance(name, str) or name not in self.rows.types:
            raise Unsupported(f"the guard {op.instruction.guard}")
        return self.rows.register(name)[0]

    def _stretch(self, numbers: tuple[int, ...]) -> tuple[int, int]:
        if numbers not in self._stretches:
            self._stretches[numbers] = len(self._numbers), len(numbers)
            self._numbers += numbers
        return self._stretches[numbers]
