"""Give registers their rows. A row is one 32-bit word for each thread; a 64-bit register has two.

PTX names a new register for nearly every result. Those that live within one basic block share rows, so that a kernel's
rows stay in the processor's cache.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.ordering import MNEMONICS
from tltoolkit.ptx.flow import Block, Loop, blocks_in
from tltoolkit.ptx.linking import LinkedKernel, Op
from tltoolkit.sim.types import words_in

Rows = tuple[int, ...]
"""A value: its rows, the least significant first."""

CARRY = "%carry"
"""The flag that `.cc` sets, held as one more register."""
POISON = 0xFFFFFFFF
"""What a register holds before it is written: NaN as any float."""

_BANK_BITS = 2
_HINTS = frozenset({"nanosleep"})


class Bank(IntEnum):
    """Where a row lies. It is the low bits of the row's number."""

    OWN = 0
    CONSTANT = 1
    """The same in every warp."""
    PRESET = 2
    """The same in every cluster."""


def _row(bank: Bank, index: int) -> int:
    return index << _BANK_BITS | bank


ZERO = _row(Bank.CONSTANT, 0)


class RowFile:
    def __init__(self, linked: LinkedKernel, regions: Sequence[Block | Loop]) -> None:
        self.types = {name: each.dtype for name, each in linked.registers.items()} | {CARRY: "pred"}
        self.own = 0
        self.initial: list[int] = []
        """Pairs of a row and what it holds at first."""
        self.constants: dict[Hashable, int] = {0: ZERO}
        """By a word, a tuple of one for each lane, or a `late` key with the word's place."""
        self.presets: dict[Hashable, int] = {}
        self.steering_rows: set[int] = set()
        self.steering = _steering(regions)
        self._rows: dict[str, Rows] = {}
        self._scratch: list[int] = []
        self._free: tuple[list[int], list[int]] = [], []
        self._dying = _temporaries(list(blocks_in(regions)))
        self._temporary = {name for names in self._dying.values() for name in names}

    def register(self, name: str) -> Rows:
        """Of a declared register."""
        if name not in self._rows:
            steers, dtype = name in self.steering, self.types[name]
            free = self._free[steers] if name in self._temporary else []
            rows = self._rows[name] = tuple(free.pop() if free else self._new() for _ in range(words_in(dtype)))
            self.steering_rows.update(rows * steers)
            for row in () if name in self._temporary else rows:
                self.initial += row, 0 if dtype == "pred" else POISON
        return self._rows[name]

    def release(self, pc: int) -> None:
        """After an instruction: the temporaries that it was the last to use give up their rows."""
        for name in self._dying.get(pc, ()):
            self._free[name in self.steering].extend(self._rows.pop(name, ()))

    def scratch(self, number: int) -> int:
        """A row that lasts for one instruction."""
        while number >= len(self._scratch):
            self._scratch.append(self._new())
        return self._scratch[number]

    def constant(self, word: int) -> int:
        return self.constants.setdefault(word, _row(Bank.CONSTANT, len(self.constants)))

    def per_lane(self, words: Sequence[int]) -> int:
        assert len(words) == WARP_THREADS
        return self.constants.setdefault(tuple(words), _row(Bank.CONSTANT, len(self.constants)))

    def late(self, key: Hashable, words: int, bank: Bank) -> Rows:
        """Rows that each launch fills, with its value for `key`."""
        table = self.presets if bank is Bank.PRESET else self.constants
        return tuple(table.setdefault(Late(key, word), _row(bank, len(table))) for word in range(words))

    def _new(self) -> int:
        self.own += 1
        return _row(Bank.OWN, self.own - 1)


@dataclass(frozen=True)
class Late:
    key: Hashable
    word: int


def _temporaries(blocks: Sequence[Block]) -> dict[int, list[str]]:
    """The registers that one basic block sets before it reads them and that no other names, by their last use."""
    last: dict[str, int] = {}
    lasting = {CARRY}
    for block in sorted(blocks, key=lambda each: each.start):
        for pc, op in enumerate(block.ops, block.start):
            is_definition = op.guard is None and op.mnemonic not in ("wgmma", "mbarrier", "call")
            for names, may_be_new in ((op.reads, False), (op.writes, is_definition)):
                for name in names:
                    if last.get(name, block.start if may_be_new else -1) < block.start:
                        lasting.add(name)
                    last[name] = pc
            if op.mnemonic == "shfl":  # it can read the register of a lane that is elsewhere
                lasting.update(op.reads[:1])
    dying = defaultdict(list)
    for name, pc in last.items():
        if name not in lasting:
            dying[pc].append(name)
    return dying


def _steering(regions: Sequence[Block | Loop]) -> set[str]:
    """The registers on which it depends what a loop does: where it branches, and what it does to memory."""
    ops = [op for loop in regions if isinstance(loop, Loop) for block in loop.blocks for op in block.ops]
    writers: defaultdict[str, list[Op]] = defaultdict(list)
    pending = [CARRY]
    for op in ops:
        for name in [*op.writes, CARRY] if "cc" in op.has else op.writes:
            writers[name].append(op)
        if op.mnemonic not in _HINTS and (not op.writes or op.mnemonic in MNEMONICS or op.mnemonic == "call"):
            pending += op.reads
    steering: set[str] = set()
    while pending:
        if (name := pending.pop()) not in steering:
            steering.add(name)
            pending += [each for op in writers[name] for each in op.reads]
    return steering
