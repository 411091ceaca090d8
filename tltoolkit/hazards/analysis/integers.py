"""PTX's integer instructions on plain ints, for operands that are fully known."""

import operator
from collections.abc import Callable


def low_bits(length: int) -> int:
    """A mask of `length` ones. As in PTX, only the low byte of the length counts."""
    return (1 << min(length & 255, 64)) - 1


def wrap(number: int, bits: int, is_signed: bool) -> int:
    """`number` as a register of that width and signedness holds it."""
    bias = 1 << (bits - 1) if is_signed else 0
    return (number + bias) % (1 << bits) - bias


def _divide(a: int, b: int) -> int:
    """Rounds towards zero. Division by zero gives 0."""
    sign = 1 if (a < 0) == (b < 0) else -1
    return sign * (abs(a) // abs(b)) if b else 0


def _extract_field(a: int, start: int, length: int) -> int:
    return (a >> (start & 63)) & low_bits(length)


def _truth_table(a: int, b: int, c: int, table: int) -> int:
    """Bit 4a + 2b + c of `table` gives each bit of the result."""
    rows = (row for row in range(8) if table >> row & 1)
    return sum((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in rows)


def _insert_field(field: int, into: int, start: int, length: int) -> int:
    mask = low_bits(length) << (start & 63)
    return (into & ~mask) | ((field << (start & 63)) & mask)


def _permute_bytes(a: int, b: int, selectors: int) -> int:
    """Each nibble of `selectors` picks one of the eight bytes. Its top bit asks for that byte's sign instead."""
    source, result = (b << 32) | a, 0
    for position in range(4):
        selector = selectors >> (4 * position)
        byte = (source >> (8 * (selector & 7))) & 255
        if selector & 8:
            byte = 255 if byte & 128 else 0
        result |= byte << (8 * position)
    return result


OPERATIONS: dict[str, Callable[..., int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "abs": abs,
    "mul": operator.mul,
    "div": _divide,
    "rem": lambda a, b: a - b * _divide(a, b),
    "min": min,
    "max": max,
    "shl": lambda a, b: a << min(b & 255, 64),
    "shr": lambda a, b: a >> (b & 255),
    "cvt": int,
    "bfe": _extract_field,
    "lop3": _truth_table,
    "bfi": _insert_field,
    "prmt": _permute_bytes,
    "popc": int.bit_count,
}
"""By mnemonic. The caller wraps the result to its type."""

COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
}
"""By the first modifier of `setp`."""
