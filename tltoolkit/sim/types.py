"""PTX's types, and their literals as bits."""

from functools import cache

import numpy as np

from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.operands import Real

SIGNED = "s16 s32 s64"
INTEGERS = f"{SIGNED} u16 u32 u64"
BITS = "b16 b32 b64"
HALVES = "f16 f16x2 bf16 bf16x2"
FLOATS = f"f32 f64 {HALVES}"
IN_MEMORY = f"b8 u8 s8 {BITS} {INTEGERS} b128 {FLOATS}"
"""These are lists of names, as the table of instructions takes them."""

_NUMPY_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def is_float(name: str) -> bool:
    return name.startswith(("f", "bf", "tf", "e"))


@cache
def words_in(name: str) -> int:
    """How many 32-bit words a register of that type has."""
    return max(1, type_bits(name) // 32)


@cache
def core_type(name: str) -> str:
    """The type of the core's operations on it: `s32` for `s16`, `u64` for `b64`, `f32` for `bf16x2`."""
    if is_float(name):
        return "f64" if name == "f64" else "f32"
    return f"{'s' if name[0] == 's' else 'u'}{32 * words_in(name)}"


@cache
def unsigned(name: str) -> str:
    """The core's type for operations that do not mind the sign."""
    return f"u{32 * words_in(name)}"


def limits(name: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    bits = type_bits(name)
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if name[0] == "s" else (0, (1 << bits) - 1)


def literal_bits(literal: int | Real, name: str) -> int:
    """A literal as an operand or an initial value of that type. It may be negative, or have too many bits."""
    if name == "pred":
        return int(bool(literal))
    if isinstance(literal, int):
        return _float_bits(float(literal), name) if name in ("f32", "f64") else literal
    is_as_written = name not in _NUMPY_NAMES or (name == "f32" and literal.bits >> 32 == 0)
    return literal.bits if is_as_written or (name == "f64" and literal.bits >> 32) else _float_bits(literal.value, name)


def _float_bits(value: float, name: str) -> int:
    if name == "bf16":  # the high half of an f32, rounded to the nearest even
        bits = _float_bits(value, "f32")
        return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if value == value else 0x7FC0
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value).astype(_NUMPY_NAMES[name]).tobytes(), "little")
