"""The operands of an instruction, with every name resolved."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from tltoolkit.ptx.model import Variable


class Symbol(NamedTuple):
    """The address of a variable or, with no `variable`, of a function."""

    name: str
    variable: Variable | None
    offset: int = 0


class Real(NamedTuple):
    """A floating-point literal."""

    value: float
    bits: int
    """As it was written: 32 bits for `0f...`, else 64."""

    @classmethod
    def of(cls, value: float) -> "Real":
        return cls(value, int.from_bytes(struct.pack(">d", value)))


class Address(NamedTuple):
    """`[base+offset]`, or `[map, {coordinates}]` in a tensor copy."""

    base: "Operand"
    offset: int = 0
    coordinates: "tuple[Operand, ...]" = ()


class Not(NamedTuple):
    predicate: "Operand"


Operand: TypeAlias = str | int | Real | Symbol | Address | Not | list["Operand"]
"""A string is a register, a special register, the sink `_`, or text that was not understood.

A list is a vector `{a, b}`, a pair `a|b` or the arguments of a call.
"""

_PIECE = re.compile(r"(?:[^,\[{(]++|\[[^\]]*+\]|\{[^}]*+\}|\([^)]*+\))++")
_NAME_AND_OFFSET = re.compile(r"([A-Za-z_$%][\w$.]*+)\s*+([-+].*)?", re.DOTALL)
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,32}|0[bB][01]{1,128}|[1-9]\d{0,38})U?|(0[0-7]{0,43})U?")
_HEX_REAL = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL_REAL = re.compile(r"[-+]?(?:\d++\.\d*+|\.\d++|\d++(?=[eE]))(?:[eE][-+]?\d++)?")
_LOOSEST_FIRST: tuple[tuple[str, Callable[[int, int], int]], ...] = (
    ("|", int.__or__),
    ("&", int.__and__),
    ("<<", lambda left, right: left << right % 64),
    (">>", lambda left, right: left >> right % 64),
    ("+", int.__add__),
    ("-", int.__sub__),
    ("*", int.__mul__),
)
_INNERMOST = re.compile(r"\(([^()]*+)\)")
_LONGEST_EXPRESSION = 200


def split(text: str) -> list[str]:
    """The parts of a list, leaving alone the commas inside brackets."""
    pieces = _PIECE.findall(text) if "{" in text or "(" in text else text.split(",")
    return list(filter(None, map(str.strip, pieces)))


def integer(text: str) -> int | None:
    """The value of an integer literal, or of a constant expression as inline assembly has them."""
    if match := _INTEGER.fullmatch(text):
        return int(match[1], 0) if match[1] else int(match[2], 8)
    if len(text) > _LONGEST_EXPRESSION:
        return None
    text = "".join(text.split())
    if match := _INNERMOST.search(text):
        inner = integer(match[1])
        return None if inner is None else integer(f"{text[: match.start()]}{inner}{text[match.end() :]}")
    for sign, combine in _LOOSEST_FIRST:
        left, _, right = text.rpartition(sign)
        if left and left[-1].isalnum():
            values = integer(left), integer(right)
            return None if values[0] is None or values[1] is None else combine(values[0], values[1])
    if text.startswith(("-", "+", "~")) and (value := integer(text[1:])) is not None:
        return {"-": -value, "+": value, "~": ~value}[text[0]]
    return integer(text) if _INTEGER.fullmatch(text) else None


def _real(text: str) -> Real | None:
    if match := _HEX_REAL.fullmatch(text):
        digits = match[1] or match[2]
        return Real(struct.unpack(">f" if match[1] else ">d", bytes.fromhex(digits))[0], int(digits, 16))
    if _DECIMAL_REAL.fullmatch(text):
        return Real.of(float(text))
    return None


def read_operand(text: str, read: Callable[[str], Operand], resolve: Callable[[str], Operand]) -> Operand:
    """One operand. `read` reads the operands inside it, and `resolve` says what a name stands for."""
    first = text[0]
    if first == "(" and (value := integer(text)) is not None:
        return value
    if first in "{(":
        return list(map(read, split(text[1:-1])))
    if first == "[":
        place, *rest = split(text[1:-1]) or ["0"]
        coordinates = read(rest[-1]) if rest else []
        match = _NAME_AND_OFFSET.fullmatch(place)
        offset = integer(match[2]) if match and match[2] else 0
        if offset is None or not isinstance(coordinates, list):
            return text
        return Address(read(match[1] if match else place), offset, tuple(coordinates))
    if first == "!" and text[1:].strip():
        return Not(read(text[1:].lstrip()))
    if match := _NAME_AND_OFFSET.fullmatch(text):
        named = resolve(match[1])
        if not match[2]:
            return named
        offset = integer(match[2])
        return named._replace(offset=offset) if isinstance(named, Symbol) and offset is not None else text
    if (number := _real(text) or integer(text)) is not None:
        return number
    return [read(each.strip() or "_") for each in text.split("|")] if "|" in text else text


def registers_in(operand: Operand) -> Iterator[str]:
    if isinstance(operand, str):
        yield operand
    elif isinstance(operand, list):
        for each in operand:
            yield from (each,) if isinstance(each, str) else registers_in(each)
    elif isinstance(operand, Address):
        yield from registers_in([operand.base, *operand.coordinates])
    elif isinstance(operand, Not):
        yield from registers_in(operand.predicate)
