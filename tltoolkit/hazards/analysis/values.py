"""What is known of a register in every thread of a block: a `Number` or a `Predicate`."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from tltoolkit.hazards.analysis.conditions import NO_CONDITION, Condition, Conditions
from tltoolkit.hazards.analysis.threads import NO_THREADS, ThreadSet

UNBOUNDED = 1 << 40
"""The spread of an unknown about which nothing is known."""


class ThreadOffsets:
    """How far each thread's value lies from thread 0's. Equal patterns are one object, so `is` compares them."""

    __slots__ = ("are_distinct", "high", "low", "values")

    def __init__(self, values: tuple[int, ...]) -> None:
        self.values, self.low, self.high = values, min(values), max(values)
        self.are_distinct = len(set(values)) == len(values)


class Number(NamedTuple):
    """An integer or an address. In thread t it is `offset + per_thread.values[t] + u`, for an unknown u."""

    offset: int
    per_thread: ThreadOffsets | None = None
    """None if the known part is the same in all threads."""
    unknown: int = 0
    """Identifies u, or is 0 if there is none. Two numbers with the same unknown differ by a known amount."""
    spread: int = 0
    """u lies from 0 to this."""
    varies: bool = False
    """Whether u can differ between threads."""
    array: str | None = None
    """The shared array from whose address the number derives."""

    @property
    def low(self) -> int:
        """The least value in any thread."""
        return self.offset + (self.per_thread.low if self.per_thread else 0)

    @property
    def high(self) -> int:
        """The greatest value in any thread."""
        return self.offset + (self.per_thread.high if self.per_thread else 0) + self.spread

    @property
    def constant(self) -> int | None:
        """The value, if it is known and the same in all threads."""
        return None if self.per_thread or self.unknown else self.offset

    def plus(self, amount: int) -> "Number":
        return Number(self.offset + amount, self.per_thread, self.unknown, self.spread, self.varies, self.array)


class Predicate(NamedTuple):
    """A truth value. It is undecided in the threads that are in both sets."""

    may_hold: ThreadSet
    may_fail: ThreadSet
    condition: Condition = NO_CONDITION
    """Where it is undecided, it holds if this does."""
    varies: bool = False
    """Whether `condition` can differ between threads."""

    def __invert__(self) -> "Predicate":
        return Predicate(self.may_fail, self.may_hold, -self.condition, self.varies)

    @property
    def undecided(self) -> ThreadSet:
        return self.may_hold & self.may_fail


Value = Number | Predicate


class Table(NamedTuple):
    """A known value for each case of an unknown choice. See `cases`."""

    choice: int
    cases: tuple[Value, ...]


class Pick(NamedTuple):
    """An unknown is `if_holds` where `selector` holds, and else `if_fails`. So a flag can become a predicate again."""

    selector: Predicate
    if_holds: int
    if_fails: int


def depends_on_thread(value: Value) -> bool:
    """Whether two threads of the block can have different values."""
    if isinstance(value, Number):
        return value.varies or value.per_thread is not None
    return value.varies or (value.may_hold != value.may_fail and bool(value.may_hold and value.may_fail))


class BlockValues:
    """Makes and combines the values of a block of `size` threads."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.everyone: ThreadSet = (1 << size) - 1
        self.conditions = Conditions()
        self.tables: dict[int | Predicate, Table] = {}
        """For the unknowns and the undecided predicates that have few cases."""
        self.selections: dict[int, Pick] = {}
        """For the unknowns that a predicate picks from two constants."""
        self._new_ids = count(1)
        self._ids: dict[Hashable, int] = {}
        self._patterns: dict[tuple[int, ...], ThreadOffsets] = {}
        self._sums: dict[tuple[ThreadOffsets, ThreadOffsets], ThreadOffsets | None] = {}

    def new_id(self) -> int:
        """Identifies an unknown, or a condition, that is related to no other."""
        return next(self._new_ids)

    def id_of(self, expression: Hashable) -> int:
        """Identifies the unknown, or the condition, that `expression` computes. Equal expressions get one id."""
        return self._ids.get(expression) or self._ids.setdefault(expression, self.new_id())

    def unknown(self, sources: Iterable[Value] = (), low: int = 0, high: int = UNBOUNDED) -> Number:
        """A new unknown from `low` to `high`. It takes its array, and whether it varies, from `sources`."""
        sources = list(sources)
        array = next((each.array for each in sources if isinstance(each, Number) and each.array), None)
        varies = any(map(depends_on_thread, sources))
        return Number(low, None, self.new_id(), min(high - low, UNBOUNDED), varies, array)

    def from_list(self, numbers: Sequence[int], array: str | None = None) -> Number:
        """The number that is `numbers[t]` in thread t."""
        first = numbers[0]
        if numbers.count(first) == len(numbers):
            return Number(first, array=array)
        offsets = tuple([each - first for each in numbers] if first else numbers)
        pattern = self._patterns.get(offsets) or self._patterns.setdefault(offsets, ThreadOffsets(offsets))
        return Number(first, pattern, array=array)

    def to_list(self, number: Number) -> Sequence[int]:
        """The known part of `number` in each thread."""
        offset = number.offset
        if number.per_thread is None:
            return [offset] * self.size
        return [each + offset for each in number.per_thread.values] if offset else number.per_thread.values

    def where(self, flags: Iterable[object]) -> Predicate:
        """The predicate that holds in thread t if the t-th flag is true."""
        lowest_bit_first = "".join(["1" if flag else "0" for flag in flags])
        holds = int(lowest_bit_first[::-1], 2)
        return Predicate(holds, self.everyone & ~holds)

    def as_predicate(self, value: Value) -> Predicate:
        """A number holds where it is not zero."""
        if isinstance(value, Predicate):
            return value
        if value.unknown:
            return Predicate(self.everyone, self.everyone, value.unknown, depends_on_thread(value))
        if value.per_thread:
            return self.where(self.to_list(value))
        return Predicate(self.everyone, NO_THREADS) if value.offset else Predicate(NO_THREADS, self.everyone)

    def as_number(self, value: Value) -> Number:
        """A predicate becomes an unknown."""
        return value if isinstance(value, Number) else self.unknown([value])

    def add(self, a: Number, b: Number) -> Number:
        """The sum. It derives from an array if exactly one of the two does."""
        per_thread = a.per_thread or b.per_thread
        if a.per_thread and b.per_thread:
            pair = a.per_thread, b.per_thread
            if pair not in self._sums:
                sums = list(map(int.__add__, a.per_thread.values, b.per_thread.values))
                self._sums[pair] = self.from_list(sums).per_thread
            per_thread = self._sums[pair]
        unknown = a.unknown or b.unknown
        if a.unknown and b.unknown:
            unknown = self.id_of(("+", *sorted((a.unknown, b.unknown))))
        spread = min(a.spread + b.spread, UNBOUNDED)
        array = None if a.array and b.array else a.array or b.array
        return Number(a.offset + b.offset, per_thread, unknown, spread, a.varies or b.varies, array)

    def scale(self, a: Number, factor: int) -> Number:
        """The product with a constant."""
        if not factor:
            return Number(0)
        per_thread = a.per_thread and self.from_list([each * factor for each in a.per_thread.values]).per_thread
        if not a.unknown:
            return Number(a.offset * factor, per_thread, array=a.array)
        spread = min(a.spread * abs(factor), UNBOUNDED)
        # An unknown counts upwards from the offset, so a negative factor moves the offset to the range's other end.
        offset = a.offset * factor - (spread if factor < 0 else 0)
        return Number(offset, per_thread, self.id_of(("*", a.unknown, factor)), spread, a.varies, a.array)

    def both(self, a: Predicate, b: Predicate) -> Predicate:
        """`a` and `b`."""
        if not (a.may_fail and b.may_fail):
            return a if a.may_fail else b
        may_hold, may_fail = a.may_hold & b.may_hold, a.may_fail | b.may_fail
        if not may_hold & may_fail:
            return Predicate(may_hold, may_fail)
        return Predicate(may_hold, may_fail, self.id_of(("&", a, b)), a.varies or b.varies)

    def choose(self, selector: Predicate, a: Value, b: Value) -> Value:
        """`a` where `selector` holds and `b` where it fails. Where it is undecided, a value that covers both."""
        if a == b or not selector.may_fail:
            return a
        if not selector.may_hold:
            return b
        if isinstance(a, Predicate) or isinstance(b, Predicate):
            return self._choose_predicate(selector, self.as_predicate(a), self.as_predicate(b))
        return self._choose_number(selector, a, b)

    def _choose_predicate(self, selector: Predicate, a: Predicate, b: Predicate) -> Predicate:
        may_hold = (a.may_hold & selector.may_hold) | (b.may_hold & selector.may_fail)
        may_fail = (a.may_fail & selector.may_hold) | (b.may_fail & selector.may_fail)
        if not may_hold & may_fail:
            return Predicate(may_hold, may_fail)
        if selector.condition and not (a.may_fail or b.may_hold):  # selector ? true : false
            return selector
        if selector.condition and not (a.may_hold or b.may_fail):  # selector ? false : true
            return ~selector
        return Predicate(may_hold, may_fail, self.new_id(), a.varies or b.varies or selector.varies)

    def _choose_number(self, selector: Predicate, a: Number, b: Number) -> Number:
        are_in_different_arrays = a.array and b.array and a.array != b.array
        array = None if are_in_different_arrays else a.array or b.array
        if not selector.undecided and (a.unknown, a.spread) == (b.unknown, b.spread):
            takes_a = reversed(f"{selector.may_hold:0{self.size}b}")
            choices = zip(takes_a, self.to_list(a), self.to_list(b), strict=True)
            known = self.from_list([from_a if bit == "1" else from_b for bit, from_a, from_b in choices], array)
            return known._replace(unknown=a.unknown, spread=a.spread, varies=a.varies)
        if a.per_thread is b.per_thread:  # the pattern across threads survives, and only its start is unknown
            low, high = min(a.offset, b.offset), max(a.offset + a.spread, b.offset + b.spread)
            varies = a.varies or b.varies or depends_on_thread(selector)
            unknown = self.new_id()
            if not (a.unknown or b.unknown):
                self.selections[unknown] = Pick(selector, a.offset - low, b.offset - low)
            return Number(low, a.per_thread, unknown, min(high - low, UNBOUNDED), varies, array)
        return self.unknown([selector, a, b], min(a.low, b.low), max(a.high, b.high))._replace(array=array)
