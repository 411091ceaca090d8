"""The shapes, types and layouts that a Tensor Core instruction spells out."""

import re
from functools import lru_cache
from typing import NamedTuple

from tltoolkit.ptx.layout import type_bits, types_in
from tltoolkit.ptx.linking import Op

_SHAPE = re.compile(r"m([1-9]\d{0,2})n([1-9]\d{0,2})k([1-9]\d{0,2})")


def shape_of(op: Op) -> tuple[int, int, int] | None:
    return _shape_in(op.modifiers)


@lru_cache(maxsize=256)
def _shape_in(modifiers: tuple[str, ...]) -> tuple[int, int, int] | None:
    match = next(filter(None, map(_SHAPE.fullmatch, modifiers)), None)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None


class WgmmaForm(NamedTuple):
    m: int
    n: int
    k: int
    types: tuple[str, ...]
    """Of the accumulator, A and B."""
    k_major: tuple[bool, bool]
    """Whether A, and B, have neighbours along K next to each other in shared memory."""


def wgmma_form(op: Op) -> WgmmaForm | None:
    shape, types = shape_of(op), types_in(op.modifiers)
    if shape is None or len(types) != 3 or len(op.operands) < 4:
        return None
    # Only 16-bit types can be transposed. Their flags come last, and A in registers has none.
    a_flag, b_flag = op.operands[-2:] if type_bits(types[1]) == 16 else (0, 0)
    return WgmmaForm(*shape, types, (isinstance(op.operands[1], list) or not a_flag, not b_flag))


class WmmaTile(NamedTuple):
    """What a wmma load or store moves: `runs` rows or columns, each of `run` neighbouring elements."""

    runs: int
    run: int
    bits: int


def wmma_tile(op: Op) -> WmmaTile | None:
    shape, types = shape_of(op), types_in(op.modifiers)
    if shape is None or not types:
        return None
    m, n, k = shape
    rows, columns = (m, k) if "a" in op.has else (k, n) if "b" in op.has else (m, n)
    return WmmaTile(*((columns, rows) if "col" in op.has else (rows, columns)), type_bits(types[-1]))
