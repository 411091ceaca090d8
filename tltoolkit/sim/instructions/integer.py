"""Integer arithmetic and logic."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tltoolkit.ptx.linking import Op
from tltoolkit.sim.elementwise import elementwise
from tltoolkit.sim.faults import Unsupported
from tltoolkit.sim.launch import Array
from tltoolkit.sim.numbers import UNSIGNED, pick, storage
from tltoolkit.sim.table import Step, instruction

if TYPE_CHECKING:
    from tltoolkit.sim.machine import Machine


def _remainder(a: Array, b: Array) -> Array:
    result: Array = np.fmod(a, np.where((b == 0) | (b + 1 == 0) & (a.dtype.kind == "i"), 1, b))
    return np.where(b == 0, ~b, result)


def _quotient(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~b, (a - _remainder(a, b)) // b)


def _unsigned(a: Array) -> Array:
    return a.view(UNSIGNED[a.itemsize])


def _bit_length(a: Array) -> Array:
    a = _unsigned(a)
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(np.uint32)


def _reverse(a: Array) -> Array:
    return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(a.dtype)


_PLAIN: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "abs": operator.abs,
    "min": lambda a, b: np.minimum(a, b),
    "max": lambda a, b: np.maximum(a, b),
    "div": _quotient,
    "rem": _remainder,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "cnot": lambda a: (a == 0).astype(a.dtype),
    "popc": lambda a: np.bitwise_count(a).astype(np.uint32),
    "clz": lambda a: 8 * a.itemsize - _bit_length(a),
    "brev": _reverse,
}


@instruction(" ".join(_PLAIN), on_floats=False)
def plain(machine: "Machine", op: Op, _: int) -> Step:
    return elementwise(machine, op, _PLAIN[op.mnemonic], op.modifiers[-1])


@instruction("add.sat sub.sat", on_floats=False)
def saturating(machine: "Machine", op: Op, _: int) -> Step:
    def compute(a: Array, b: Array) -> Array:
        return _PLAIN[op.mnemonic](a.astype(np.int64), b).clip(-(2**31), 2**31 - 1).astype(np.int32)

    return elementwise(machine, op, compute, "s32")


@instruction("mul mad mul24.lo mad24.lo", "lo hi wide", on_floats=False)
def multiply(machine: "Machine", op: Op, _: int) -> Step:
    name = op.modifiers[-1]
    dtype = storage(name)
    bits = 8 * dtype.itemsize
    wide_name = f"{name[0]}{2 * bits}"
    wide = storage(wide_name) if bits < 64 else np.dtype(object)

    def product(a: Array, b: Array) -> Array:
        if op.mnemonic.endswith("24"):
            a, b = a << 8 >> 8, b << 8 >> 8
        whole: Array = a * b if "lo" in op.has else a.astype(wide) * b.astype(wide)
        return (whole >> bits).astype(dtype) if "hi" in op.has else whole

    if op.mnemonic.startswith("mul"):
        return elementwise(machine, op, product, name)
    return elementwise(
        machine, op, lambda a, b, c: product(a, b) + c, (name, name, wide_name if "wide" in op.has else name)
    )


@instruction("shl shr")
def shift(machine: "Machine", op: Op, _: int) -> Step:
    dtype, move = storage(op.modifiers[-1]), np.left_shift if op.mnemonic == "shl" else np.right_shift
    # NumPy, like PTX, shifts every bit out when the amount is the width or more.
    return elementwise(machine, op, lambda a, b: move(a, np.minimum(b, 64).astype(dtype)), (op.modifiers[-1], "u32"))


@instruction("shf", "l r clamp wrap")
def funnel_shift(machine: "Machine", op: Op, _: int) -> Step:
    def compute(low: Array, high: Array, amount: Array) -> Array:
        both, amount = high.astype(np.uint64) << 32 | low, np.minimum(amount, 32) if "clamp" in op.has else amount & 31
        result: Array = (both << amount >> 32 if "l" in op.has else both >> amount).astype(np.uint32)
        return result

    return elementwise(machine, op, compute, "u32")


@instruction("bfe bfi")
def bit_field(machine: "Machine", op: Op, _: int) -> Step:
    name = op.modifiers[-1]
    dtype = storage(name)
    bits = 8 * dtype.itemsize

    def ones(length: Array) -> Array:
        result: Array = ~(~np.zeros(1, dtype) << length)
        return result

    def extract(a: Array, start: Array, length: Array) -> Array:
        start, length = (start & 255).astype(dtype), (length & 255).astype(dtype)
        field: Array = a >> start & ones(length)
        if dtype.kind == "u":
            return field
        sign = a >> np.minimum(start + length - 1, bits - 1) & 1
        return np.where((sign == 1) & (length > 0), field | ~ones(length), field)

    def insert(a: Array, b: Array, start: Array, length: Array) -> Array:
        start = (start & 255).astype(dtype)
        mask = ones((length & 255).astype(dtype)) << start
        result: Array = b & ~mask | a << start & mask
        return result

    if op.mnemonic == "bfe":
        return elementwise(machine, op, extract, (name, "u32", "u32"))
    return elementwise(machine, op, insert, (name, name, "u32", "u32"))


@instruction("bfind", "shiftamt")
def find_bit(machine: "Machine", op: Op, _: int) -> Step:
    def compute(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where((length > 0) & ("shiftamt" in op.has), 8 * a.itemsize - length, length - 1)

    return elementwise(machine, op, compute, op.modifiers[-1])


@instruction("lop3")
def lookup(machine: "Machine", op: Op, _: int) -> Step:
    def compute(a: Array, b: Array, c: Array, table: Array) -> Array:
        result = np.zeros_like(a)
        for row in range(8):
            if table[0] >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return elementwise(machine, op, compute, "b32")


@instruction("prmt")
def permute(machine: "Machine", op: Op, _: int) -> Step:
    def compute(a: Array, b: Array, selector: Array) -> Array:
        picks = selector[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)
        chosen = ((b.astype(np.uint64) << 32 | a)[:, None] >> 8 * (picks & 7)).astype(np.uint8)
        return pick(picks & 8, (chosen >> 7) * np.uint8(255), chosen).view(np.uint32).ravel()

    return elementwise(machine, op, compute, "b32")


@instruction("dp4a")
def dot_product(machine: "Machine", op: Op, _: int) -> Step:
    if len(op.modifiers) != 2:
        raise Unsupported("these types")

    def compute(a: Array, b: Array, c: Array) -> Array:
        x, y = (
            each.view(storage(name[0] + "8")).astype(np.int32) for each, name in zip((a, b), op.modifiers, strict=True)
        )
        result: Array = (x * y).reshape(-1, 4).sum(axis=1, dtype=np.int32) + c
        return result

    return elementwise(machine, op, compute, "s32")
