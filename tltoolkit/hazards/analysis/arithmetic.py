"""Evaluate the integer and predicate instructions from which addresses and branch conditions are made."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import inf

from tltoolkit.hazards.analysis.cases import MOST_CASES, any_up_to, by_cases
from tltoolkit.hazards.analysis.conditions import Bounds, Condition
from tltoolkit.hazards.analysis.integers import COMPARISONS, OPERATIONS, low_bits, wrap
from tltoolkit.hazards.analysis.threads import ThreadSet, members
from tltoolkit.hazards.analysis.values import UNBOUNDED, BlockValues, Number, Predicate, Value, depends_on_thread
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.ptx.layout import type_bits, types_in
from tltoolkit.ptx.linking import Op

_PURE = {"abs", "add", "and", "bfe", "bfi", "bfind", "brev", "clz", "cnot", "cvt", "cvta", "div", "fma", "isspacep"}
_PURE |= {"lop3", "mad", "mad24", "max", "min", "mov", "mul", "mul24", "neg", "not", "or", "popc", "prmt", "rem"}
_PURE |= {"selp", "set", "setp", "shf", "shl", "shr", "slct", "sub", "xor"}
"""Instructions whose result depends on nothing but their operands."""


def _is_integer(dtype: str) -> bool:
    return dtype[0] in "bus" and not dtype.startswith("bf")


@cache
def _range_of(dtype: str) -> tuple[int, bool, int, int]:
    """An integer type's bits, whether it is signed, and its least and greatest values."""
    bits, is_signed = type_bits(dtype), dtype[0] == "s"
    least = -(1 << (bits - 1)) if is_signed else 0
    return bits, is_signed, least, least + (1 << bits) - 1


class Arithmetic:
    """Computes an instruction's results in all threads at once. What it cannot compute becomes an unknown.

    Results are held as signed numbers. Arithmetic on an unknown is taken not to overflow.
    """

    def __init__(self, values: BlockValues, warps_agree: Callable[[Op], bool]) -> None:
        """`warps_agree` tells whether every warp gives an instruction the same operands, lane by lane."""
        self.values, self._warps_agree = values, warps_agree
        self._results: dict[tuple[str, int, tuple[Value, ...]], Sequence[Value]] = {}

    def results(self, op: Op, arguments: tuple[Value, ...], threads: ThreadSet) -> Sequence[Value]:
        """A value for each register that `op` writes, when `threads` run it.

        A repeated computation gives the same unknown as before, so the two results are known to be equal.
        """
        computation = op.opcode, len(op.writes), arguments
        if earlier := self._results.get(computation):
            return earlier
        try:
            results = self._exact(op, arguments) if op.mnemonic in _PURE else self._impure(op, arguments, threads)
        except (TypeError, ValueError, IndexError):  # operands of a form that the instruction does not have
            results = []
        results = [*results, *(self.values.unknown(arguments) for _ in op.writes[len(results) :])]
        if op.mnemonic in _PURE or (op.mnemonic == "ld" and ("param" in op.has or "const" in op.has)):
            self._results[computation] = results
        return results

    def _exact(self, op: Op, arguments: tuple[Value, ...]) -> Sequence[Value]:
        """Case by case where that is possible. A copy or an added constant keeps the cases without that work."""
        keeps_cases = op.opcode.endswith(("32", "64")) and (
            (op.mnemonic in ("mov", "cvta") and len(arguments) == len(op.writes))
            or (op.mnemonic == "add" and not all(isinstance(each, Number) and each.unknown for each in arguments))
        )
        if self.values.tables and not keeps_cases:
            if results := by_cases(self.values, partial(self._pure, op), arguments):
                return results
        return self._pure(op, arguments)

    def _impure(self, op: Op, arguments: tuple[Value, ...], threads: ThreadSet) -> Sequence[Value]:
        """The results of an instruction that depends on memory or on other threads. Empty if nothing is known."""
        values = self.values
        if op.mnemonic == "elect":
            first_in_warp = {thread // WARP_THREADS: thread for thread in reversed(members(threads))}
            elected = sum(1 << thread for thread in first_in_warp.values())
            return [values.unknown(), Predicate(elected, values.everyone & ~elected)]
        if op.mnemonic == "shfl":
            return self._shuffle(op, arguments)
        if op.mnemonic in ("vote", "redux") and not depends_on_thread(arguments[-1]) and self._warps_agree(op):
            return [values.unknown()]  # the same in all lanes
        if op.mnemonic == "ld" and "local" not in op.has:
            dtype = op.modifiers[-1]
            is_short_and_unsigned = type_bits(dtype) < 32 and dtype[0] != "s"
            high = low_bits(type_bits(dtype)) if is_short_and_unsigned else UNBOUNDED
            return [values.unknown(arguments, 0, high)._replace(array=None) for _ in op.writes]
        if op.mnemonic == "mapa":  # the same place in another block, so in none of this block's arrays
            return [values.as_number(arguments[0])._replace(array=None)]
        if op.mnemonic == "atom":
            return [values.unknown()._replace(varies=True) for _ in op.writes]
        # A barrier's reduction is the same in all threads. A reload from local memory and an mbarrier's answer are
        # taken to be so too, since a branch on them would otherwise be reported as divergent.
        if op.mnemonic in ("ld", "bar", "barrier", "mbarrier"):
            return [values.unknown() for _ in op.writes]
        return []

    def _shuffle(self, op: Op, arguments: tuple[Value, ...]) -> Sequence[Value]:
        """The result of a `shfl` of what all threads hold, or of a broadcast from one lane of each warp. Else empty."""
        values = self.values
        source, lane = values.as_number(arguments[0]), values.as_number(arguments[1])
        if not depends_on_thread(source):
            return [source]
        if "idx" not in op.has or arguments[2] != Number(WARP_THREADS - 1) or depends_on_thread(lane):
            return []
        if source.varies or lane.constant is None:
            return [values.unknown([source])._replace(varies=not self._warps_agree(op))]
        held, last_thread = values.to_list(source), values.size - 1
        warp_starts = (thread - thread % WARP_THREADS for thread in range(values.size))
        received = [held[min(start + lane.offset % WARP_THREADS, last_thread)] for start in warp_starts]
        return [values.from_list(received, source.array)._replace(unknown=source.unknown, spread=source.spread)]

    def _pure(self, op: Op, arguments: tuple[Value, ...]) -> Sequence[Value]:
        """The results of an instruction in `_PURE`. Empty for floating-point, packed and saturating forms."""
        values, types = self.values, types_in(op.modifiers)
        if (op.mnemonic == "mov" and len(arguments) == len(op.writes) == 1) or op.mnemonic == "cvta":
            return [values.as_predicate(arguments[0])] if types == ("pred",) else arguments
        if op.mnemonic == "selp":
            return [values.choose(values.as_predicate(arguments[2]), arguments[0], arguments[1])]
        if op.mnemonic == "setp":
            holds = self._compare(op.modifiers[0], types[0], *map(values.as_number, arguments[:2]))
            if len(arguments) > 2:  # as in setp.lt.and, which combines the result with a further predicate
                return [self._logic(op.modifiers[1], each, arguments[2]) for each in (holds, ~holds)]
            return [holds, ~holds]
        if types == ("pred",):
            return [self._logic(op.mnemonic, *arguments)]
        if any(not _is_integer(each) or "x" in each for each in types) or "sat" in op.has:
            return []
        numbers, bits = [values.as_number(each) for each in arguments], type_bits(types[0])
        if op.mnemonic == "mov":
            return self._repack(numbers, bits, len(op.writes))
        return [self._integer(op, numbers, types)]

    def _logic(self, name: str, *arguments: Value) -> Predicate:
        """`and`, `or`, `xor` or `not` on predicates."""
        a, b, both = self.values.as_predicate(arguments[0]), self.values.as_predicate(arguments[-1]), self.values.both
        match name:
            case "and":
                return both(a, b)
            case "or":
                return ~both(~a, ~b)
            case "xor":
                return ~both(~both(a, ~b), ~both(~a, b))
        return ~a

    def _compare(self, name: str, dtype: str, a: Number, b: Number) -> Predicate:
        """The result of `setp`. It is decided if the two are integers with the same unknown, which cancels."""
        values = self.values
        compare = COMPARISONS.get(name) if _is_integer(dtype) else None
        if compare and a.unknown == b.unknown:
            a, b = (self._as_type(each._replace(unknown=0, spread=0), dtype) for each in (a, b))
            if a.per_thread or b.per_thread:
                return values.where(map(compare, values.to_list(a), values.to_list(b)))
            return values.as_predicate(Number(compare(a.offset, b.offset)))
        if compare and not b.unknown and (selection := values.selections.get(a.unknown)):
            selector, *options = selection
            known = (Number(a.offset + each, a.per_thread) for each in options)
            return values.as_predicate(
                values.choose(selector, *(self._compare(name, dtype, each, b) for each in known))
            )
        condition = self._condition(compare, a, b) if compare else values.id_of((name, a, b))
        return Predicate(values.everyone, values.everyone, condition, depends_on_thread(a) or depends_on_thread(b))

    def _condition(self, compare: Callable[[int, int], bool], a: Number, b: Number) -> Condition:
        """The condition of an undecided comparison, which is the same however that is written.

        Each is rewritten as `subject == limit`, `subject < limit` or the opposite of one of them, where the subject is
        `a - b` without its constant part. So `0 < n` comes out as the opposite of `n < 1`.
        """
        values, bounds = self.values, self.values.conditions.bounds
        holds_if_less, holds_if_equal, holds_if_greater = (compare(difference, 0) for difference in (-1, 0, 1))
        if a.unknown < b.unknown:
            a, b, holds_if_less, holds_if_greater = b, a, holds_if_greater, holds_if_less
        subject = values.id_of((a.unknown, a.per_thread, b.unknown, b.per_thread))
        limit = b.offset - a.offset
        if holds_if_less == holds_if_greater:
            is_equal = values.id_of((subject, "==", limit))
            bounds[is_equal] = Bounds(subject, limit, limit)
            return is_equal if holds_if_equal else -is_equal
        if holds_if_less == holds_if_equal:  # x <= limit is x < limit + 1
            limit += 1
        is_less = values.id_of((subject, "<", limit))
        bounds[is_less], bounds[-is_less] = Bounds(subject, -inf, limit - 1), Bounds(subject, limit, inf)
        return is_less if holds_if_less else -is_less

    def _as_type(self, number: Number, dtype: str) -> Number:
        """The number as an instruction of that type reads it."""
        bits, is_signed, least, greatest = _range_of(dtype)
        if least <= number.low and number.high <= greatest:
            return number
        if number.unknown:
            return number if bits >= 32 else self.values.unknown([number], least, greatest)
        if number.per_thread is None:
            return number._replace(offset=wrap(number.offset, bits, is_signed))
        wrapped = [wrap(each, bits, is_signed) for each in self.values.to_list(number)]
        return self.values.from_list(wrapped, number.array)

    def _repack(self, parts: list[Number], bits: int, result_count: int) -> list[Number]:
        """A `mov` that splits one register of `bits` into several, or joins several into one."""
        values, part_bits = self.values, bits // max(result_count, len(parts))
        if result_count > 1:
            shifted = [self._apply("shr", [parts[0], Number(part_bits * at)]) for at in range(result_count)]
            return [self._as_type(each, f"s{part_bits}") for each in shifted]
        total = Number(0)
        for at, part in enumerate(parts):
            total = values.add(total, values.scale(self._as_type(part, f"u{part_bits}"), 1 << (part_bits * at)))
        return [total]

    def _integer(self, op: Op, numbers: list[Number], types: tuple[str, ...]) -> Number:
        """The result of an integer instruction, wrapped to its width."""
        values, name = self.values, op.mnemonic
        bits = type_bits(types[0]) * (2 if "wide" in op.has else 1)
        if name == "add":
            result = values.add(*numbers)
        elif name in ("sub", "neg"):
            result = values.add(numbers[0] if name == "sub" else Number(0), values.scale(numbers[-1], -1))
        elif name in ("mul", "mad") or (name in ("mul24", "mad24") and "lo" in op.has):  # taken to fit 24 bits
            result = self._apply("mul", [self._as_type(each, types[0]) for each in numbers[:2]])
            result = self._apply("shr", [result, Number(bits)]) if "hi" in op.has else result
            result = values.add(result, numbers[2]) if name.startswith("mad") else result
        elif name not in OPERATIONS or (name in ("prmt", "lop3") and op.modifiers[1:]):  # it has none of their modes
            return values.unknown(numbers)
        elif name == "bfe":
            result = self._bit_field(types[0], *numbers)
        elif name in ("and", "or", "xor", "not", "shl", "lop3"):  # these do not depend on the sign
            result = self._apply(name, numbers)
        else:
            result = self._apply(name, [self._as_type(each, types[-1]) for each in numbers])
        return self._as_type(result, types[0] if name == "cvt" and bits < 32 else f"s{bits}")

    def _bit_field(self, dtype: str, source: Number, start: Number, length: Number) -> Number:
        """`bfe`, as a shift and a mask. A signed one then takes off twice its top bit."""
        values, is_signed = self.values, dtype[0] == "s"
        if length.constant is None:
            return values.unknown([source, start, length]) if is_signed else self._apply("bfe", [source, start, length])
        mask = low_bits(length.constant)
        field = self._apply("and", [self._apply("shr", [self._as_type(source, dtype), start]), Number(mask)])
        if not is_signed:
            return field
        if mask == 1:
            return values.scale(field, -1)
        return values.add(field, values.scale(self._apply("and", [field, Number((mask + 1) // 2)]), -2))

    def _apply(self, name: str, numbers: list[Number]) -> Number:
        """One of `OPERATIONS`: exact if no operand has an unknown, or if it only scales by a constant."""
        values, first, last = self.values, numbers[0], numbers[-1]
        if name == "cvt":
            return first
        if name in ("mul", "and", "or", "min") and first.constant is not None and last.constant is None:
            first, last = last, first
        constant = last.constant
        if constant is not None and name in ("mul", "shl"):
            return values.scale(first, OPERATIONS[name](1, constant))
        if not any(each.unknown for each in numbers):
            array = next((each.array for each in numbers if each.array), None)
            if name == "shr" and constant is not None and first.per_thread:
                return values.from_list([each >> (constant & 255) for each in values.to_list(first)], array)
            if any(each.per_thread for each in numbers):
                return values.from_list(list(map(OPERATIONS[name], *map(values.to_list, numbers))), array)
            return Number(OPERATIONS[name](*[each.offset for each in numbers]), array=array)
        return self._estimate(name, first, last) if len(numbers) < 3 else values.unknown(numbers)

    def _estimate(self, name: str, a: Number, b: Number) -> Number:
        """A result that cannot be computed, with as narrow a range as its operands allow."""
        unknown, constant = self.values.unknown, b.constant
        is_bounded = a.low >= 0 and a.spread < UNBOUNDED
        if name == "or" and min(a.low, b.low) >= 0:  # compilers write `or` for a sum whose parts share no bit
            return self.values.add(a, b)._replace(unknown=self.values.id_of(("|", a, b)))
        if name == "xor" and is_bounded and b.low >= 0:
            return unknown([a, b], 0, (1 << max(a.high, b.high).bit_length()) - 1)
        if name == "and" and constant is not None:
            if is_bounded and constant and _only_rounds_down(constant, a.high):
                return a if constant & 1 else unknown([a], a.low & constant, a.high & constant)
            return unknown([a], 0, constant) if constant >= 0 else unknown([a], min(a.low, 0), a.high)
        if name in ("shr", "div") and constant is not None and constant > 0 and a.low >= 0:
            divisor = 1 << min(constant, 64) if name == "shr" else constant
            return unknown([a], a.low // divisor, a.high // divisor if is_bounded else a.low + UNBOUNDED)
        if name == "min" and constant and 0 < constant < MOST_CASES and not depends_on_thread(a):
            return any_up_to(self.values, constant)  # often a loop's bound, which then ends where its array does
        if name in ("rem", "min") and b.low >= 0:
            return unknown([a, b], 0, max(b.high - 1 if name == "rem" else b.high, 0))
        return unknown([a, b])


def _only_rounds_down(mask: int, greatest: int) -> bool:
    """Whether `x & mask`, for x up to `greatest`, clears no bit above the mask's trailing zeros."""
    trailing_zeros = (mask & -mask) - 1
    possible_bits = (1 << greatest.bit_length()) - 1
    return (mask | trailing_zeros) & possible_bits == possible_bits
