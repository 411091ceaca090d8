"""Write one PTX instruction as flat operations of the core.

A builder reads operands as values, computes others from them, and writes its results. The results reach their
registers together at the end, so a builder need not mind a register that is both a source and a destination.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tltoolkit.ptx.butterflies import summed_lanes
from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.linking import LinkedKernel
from tltoolkit.ptx.operands import Address, Not, Operand, Real, Symbol
from tltoolkit.ptx.uses import Uses
from tltoolkit.sim.addresses import generic_offset
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.native import vocabulary
from tltoolkit.sim.rows import ZERO, Bank, RowFile, Rows
from tltoolkit.sim.special_registers import special_register
from tltoolkit.sim.types import is_float, literal_bits, words_in
from tltoolkit.sim.variables import space_of_symbol

if TYPE_CHECKING:
    from tltoolkit.sim.scene import Reached

Value = Rows | int
"""A number stands for a 32-bit constant."""
Reaction = Callable[["Reached"], None]
"""What to do when the core says that a thread has reached an instruction."""


class Flat(NamedTuple):
    code: int
    results: Sequence[int]
    sources: Sequence[int]
    numbers: tuple[int, ...]


class Coder:
    def __init__(self, linked: LinkedKernel, rows: RowFile, uses: Uses) -> None:
        self.linked, self.rows, self.uses, self.known = linked, rows, uses, vocabulary()
        self.summed_lanes = summed_lanes(linked.ops, uses)
        self.start()

    def start(self) -> None:
        """Of an instruction."""
        self._flats: list[Flat] = []
        self._writes: dict[int, int] = {}
        self._scratch = 0
        self.reactions: list[Reaction] = []
        self.steers = False
        """Whether a loop depends on what the instruction writes."""

    # Operations

    def compute(
        self, name: str, *sources: Value, words: int | None = None, into: Rows = (), numbers: Sequence[int] = ()
    ) -> Rows:
        """The result of an operation. If that leaves its size open, give `words`, or scratch rows to put it `into`."""
        code, results, expected = self.known.operations[name]
        rows = self._flatten(sources)
        assert expected in (-1, len(rows)), f"{name} takes {expected} rows, not {len(rows)}"
        result = into or self.scratch(results if words is None else words)
        self._flats.append(Flat(code, result, rows, tuple(numbers)))
        return result

    def do(self, name: str, *rows: Value, numbers: Sequence[int] = ()) -> None:
        """An operation with no result, or one that is given the rows of its `target`."""
        self.compute(name, *rows, words=0, numbers=numbers)

    def stop_if(self, condition: Value, reaction: Reaction, *values: Value) -> None:
        """Ends the run. `reaction` says why, by raising an exception."""
        self.hand_over("stop_if", reaction, condition, *values)

    def hand_over(self, name: str, reaction: Reaction, *rows: Value, numbers: Sequence[int] = ()) -> None:
        """An operation that may call for `reaction`."""
        self.do(name, *rows, numbers=[len(self.reactions), *numbers])
        self.reactions.append(reaction)

    def scratch(self, words: int) -> Rows:
        self._scratch += words
        return tuple(map(self.rows.scratch, range(self._scratch - words, self._scratch)))

    def _flatten(self, values: Sequence[Value]) -> list[int]:
        return [row for each in values for row in (self.constant(each) if isinstance(each, int) else each)]

    # Values

    def constant(self, bits: int, words: int = 1) -> Rows:
        return tuple(self.rows.constant(bits >> 32 * word & 0xFFFFFFFF) for word in range(words))

    def per_lane(self, words: Iterable[int]) -> Rows:
        return (self.rows.per_lane([int(each) % 2**32 for each in words]),)

    def negated(self, predicate: Rows) -> Rows:
        return self.compute("xor.u32", predicate, 1)

    def bitwise(self, name: str, a: Rows, b: Rows) -> Rows:
        return tuple(row for x, y in zip(a, b, strict=True) for row in self.compute(f"{name}.u32", (x,), (y,)))

    def select(self, condition: Rows, a: Rows, b: Rows) -> Rows:
        return tuple(
            row for x, y in zip(a, b, strict=True) for row in self.compute("select.u32", (x,), (y,), condition)
        )

    def field(self, word: Rows, start: int, bits: int, *, is_signed: bool = False) -> Rows:
        """Some bits of a word, extended to a word."""
        return self.compute("bfe.s32" if is_signed else "bfe.u32", word, start, bits) if bits < 32 else word

    def resized(self, value: Rows, words: int, *, is_signed: bool = False) -> Rows:
        if len(value) >= words:
            return value[:words]
        return value + (self.compute("shr.s32", value[-1:], 31) if is_signed else (ZERO,)) * (words - len(value))

    def joined(self, parts: Sequence[Rows], bits: int) -> Rows:
        """Values of so many bits side by side, the first at the low end."""
        if bits >= 32:
            return tuple(row for part in parts for row in part)
        words: list[Rows] = []
        for at, part in enumerate(parts):
            start = at * bits % 32
            words.append(self.compute("bfi.u32", part, words.pop(), start, bits) if start else part)
        return self.joined(words, 32)

    def parted(self, value: Rows, bits: int, count: int) -> list[Rows]:
        """The reverse of `joined`. What lies above a part's bits is left there."""
        if bits >= 32:
            return [value[at * bits // 32 : (at + 1) * bits // 32] for at in range(count)]
        places = [divmod(at * bits, 32) for at in range(count)]
        return [self.compute("shr.u32", (value[at],), start) if start else (value[at],) for at, start in places]

    # Operands

    def raw(self, operand: Operand, type_name: str) -> Rows:
        """The operand's bits. For a type of fewer than 32, anything may lie above them."""
        words = words_in(type_name)
        if isinstance(operand, str):
            rows = self.rows.register(operand) if operand in self.rows.types else special_register(self, operand)
            return rows if len(rows) == words else self.resized(rows, words)
        if isinstance(operand, int | Real):
            return self.constant(literal_bits(operand, type_name), words)
        if isinstance(operand, Not):
            return self.resized(self.negated(self.raw(operand.predicate, "pred")), words)
        if isinstance(operand, Symbol):
            return self.resized(self._plus(self._symbol(operand), operand.offset), words)
        raise malformed("a list or an address stands where a value must")

    def read(self, operand: Operand, type_name: str) -> Rows:
        """An integer of fewer than 32 bits comes extended to a word."""
        bits = type_bits(type_name)
        if 1 < bits < 32 and not is_float(type_name):
            return self.field(self.raw(operand, type_name), 0, bits, is_signed=type_name[0] == "s")
        return self.raw(operand, type_name)

    def vector(self, operand: Operand, type_name: str, count: int) -> Rows:
        """The bits of `count` elements side by side."""
        return self.joined([self.raw(each, type_name) for each in elements(operand, count)], type_bits(type_name))

    def is_predicate(self, operand: Operand) -> bool:
        return isinstance(operand, Not) or (isinstance(operand, str) and self.rows.types.get(operand) == "pred")

    def address(self, operand: Operand, space: str) -> Rows:
        """The three rows of an address in `space`. A generic access may name a variable of any space."""
        if not isinstance(operand, Address):
            raise malformed("an address must stand in brackets")
        base, offset = operand.base, operand.offset
        if isinstance(base, Symbol):
            rows, offset = self._symbol(base), offset + base.offset
            offset += generic_offset(space_of_symbol(base, self.linked)) if space == "generic" else 0
        else:
            rows = self.raw(base, "b64")
        if not -(2**31) <= offset < 2**31 and (rows[1] != ZERO or isinstance(base, Symbol)):
            rows, offset = self._plus(rows, offset), 0
        return rows + self.constant(offset)

    def _symbol(self, symbol: Symbol) -> Rows:
        if space_of_symbol(symbol, self.linked) == "shared":  # it holds the rank of the block
            return (*self.rows.late(symbol._replace(offset=0), 1, Bank.PRESET), ZERO)
        return self.rows.late(symbol._replace(offset=0), 2, Bank.CONSTANT)

    def _plus(self, address: Rows, offset: int) -> Rows:
        return self.compute("add.u64", address, self.constant(offset, 2)) if offset else address

    # Results

    def target(self, operand: Operand) -> Rows:
        """The row of a word or a predicate, for an operation that may write it after the instruction has ended."""
        return self.scratch(1) if operand == "_" else self._destination(operand, 1)[:1]

    def write(self, operand: Operand, value: Rows, type_name: str | None = None) -> None:
        """With a type, the register may be wider than that, and gets the value extended to its own width."""
        if operand == "_":
            return
        rows = self._destination(operand, len(value))
        is_signed = type_name is not None and type_name[0] == "s"
        if type_name and type_bits(type_name) < min(32, type_bits(self.rows.types[str(operand)])):
            value = self.field(value, 0, type_bits(type_name), is_signed=is_signed)
        self._writes.update(zip(rows, self.resized(value, len(rows), is_signed=is_signed), strict=True))

    def write_vector(self, operand: Operand, value: Rows, type_name: str, count: int) -> None:
        parts = self.parted(value, type_bits(type_name), count)
        for each, part in zip(elements(operand, count), parts, strict=True):
            self.write(each, part, type_name)

    def _destination(self, operand: Operand, words: int) -> Rows:
        if not isinstance(operand, str):
            raise malformed("a result must go to a register")
        if operand not in self.rows.types:
            raise Unsupported(f"the destination {operand}")
        if len(rows := self.rows.register(operand)) < words:
            raise malformed(f"{operand} is too narrow for the result")
        return rows

    def finish(self) -> list[Flat]:
        """The instruction's operations. Where it can, an operation writes straight to the register of its result."""
        flats, writes = self._flats, self._writes
        if not writes:
            return flats
        if flats and flats[-1].results == tuple(writes.values()):  # the usual case
            return [*flats[:-1], flats[-1]._replace(results=tuple(writes))]
        made_at = {row: at for at, flat in enumerate(flats) for row in flat.results}
        last_read = {row: at for at, flat in enumerate(flats) for row in flat.sources}
        sources, renamed, copies = set(writes.values()), dict[int, int](), []
        for target, source in writes.items():
            is_free = target not in sources and last_read.get(target, -1) <= made_at.get(source, -2)
            if is_free and source not in renamed:
                renamed[source] = target
            elif target != source:
                copies.append((target, source))
        self._flats = [
            Flat(code, [renamed.get(row, row) for row in results], [renamed.get(row, row) for row in read], numbers)
            for code, results, read, numbers in flats
        ]
        copies = [(target, renamed.get(source, source)) for target, source in copies]
        if not {target for target, _ in copies}.isdisjoint(source for _, source in copies):
            copies = [(target, self.compute("mov.u32", (source,))[0]) for target, source in copies]
        move = self.known.operations["mov.u32"].code
        return self._flats + [Flat(move, (target,), (source,), ()) for target, source in copies]


def elements(operand: Operand, count: int) -> Sequence[Operand]:
    """Of a vector, or of a single operand that stands for a vector of one."""
    found = operand if isinstance(operand, list) else [operand]
    if len(found) != count:
        raise malformed(f"a vector has {len(found)} elements, and the opcode needs {count}")
    return found


def result_pair(operand: Operand) -> tuple[Operand, Operand]:
    """`d|p`, or `d` with no second result."""
    first, second = elements(operand, 2) if isinstance(operand, list) else (operand, "_")
    return first, second
