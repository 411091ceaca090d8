"""Integer arithmetic."""

from tltoolkit.ptx.layout import type_bits, types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Unsupported
from tltoolkit.sim.rows import CARRY, Rows
from tltoolkit.sim.table import instruction, last_type, one_of
from tltoolkit.sim.types import INTEGERS, SIGNED, core_type, limits, unsigned, words_in

_WORDS = "s32 u32"
_PAIRS = "s16x2 u16x2"


def clamped(code: Coder, value: Rows, name: str, least: int, most: int) -> Rows:
    """`value` is of the integer type `name`."""
    own_least, own_most = limits(name)
    for operation, bound, binds in (("max", least, least > own_least), ("min", most, most < own_most)):
        if binds:
            value = code.compute(f"{operation}.{core_type(name)}", value, code.constant(bound, len(value)))
    return value


def _saturating(code: Coder, operation: str, a: Rows, b: Rows) -> Rows:
    wide = code.compute(f"{operation}.u64", *(code.resized(each, 2, is_signed=True) for each in (a, b)))
    return clamped(code, wide, "s64", *limits("s32"))[:1]


@instruction("add sub", "sat", types=INTEGERS, operands=3)
def add(code: Coder, op: Op) -> None:
    name = last_type(op)
    a, b = (code.raw(each, name) for each in op.operands[1:])
    if "sat" in op.has and name != "s32":
        raise Unsupported(f".sat on .{name}")
    result = (
        _saturating(code, op.mnemonic, a, b)
        if "sat" in op.has
        else code.compute(f"{op.mnemonic}.{unsigned(name)}", a, b)
    )
    code.write(op.operands[0], result)


@instruction("min max", "relu", types=INTEGERS, operands=3)
@instruction("div rem", types=INTEGERS, operands=3)
def by_sign(code: Coder, op: Op) -> None:
    name = last_type(op)
    result = code.compute(f"{op.mnemonic}.{core_type(name)}", *(code.read(each, name) for each in op.operands[1:]))
    code.write(op.operands[0], clamped(code, result, name, 0, limits(name)[1]) if "relu" in op.has else result)


@instruction("add min max", "relu", types=_PAIRS, operands=3)
def by_halves(code: Coder, op: Op) -> None:
    name = last_type(op).removesuffix("x2")
    operation, halves = "add.u32" if op.mnemonic == "add" else f"{op.mnemonic}.{core_type(name)}", []
    for start in (0, 16):
        sources = (code.field(code.raw(each, "b32"), start, 16, is_signed=name == "s16") for each in op.operands[1:])
        half = code.compute(operation, *sources)
        halves.append(clamped(code, half, name, 0, limits(name)[1]) if "relu" in op.has else half)
    code.write(op.operands[0], code.joined(halves, 16))


@instruction("neg abs", types=SIGNED, operands=2)
def sign(code: Coder, op: Op) -> None:
    name = last_type(op)
    value = code.read(op.operands[1], name)
    opposite = code.compute(f"sub.{unsigned(name)}", code.constant(0, len(value)), value)
    code.write(
        op.operands[0], opposite if op.mnemonic == "neg" else code.compute(f"max.{core_type(name)}", value, opposite)
    )


@instruction("sad", types=INTEGERS, operands=4)
def absolute_difference(code: Coder, op: Op) -> None:
    name = last_type(op)
    a, b, c = (code.read(each, name) for each in op.operands[1:])
    larger, smaller = (code.compute(f"{each}.{core_type(name)}", a, b) for each in ("max", "min"))
    difference = code.compute(f"sub.{unsigned(name)}", larger, smaller)
    code.write(op.operands[0], code.compute(f"add.{unsigned(name)}", difference, c))


def _product(code: Coder, op: Op, part: str) -> Rows:
    name, kind = last_type(op), core_type(last_type(op))
    a, b = (code.read(each, name) for each in op.operands[1:3])
    if op.mnemonic.endswith("24"):
        whole = code.compute(f"mul_wide.{kind}", *(code.field(each, 0, 24, is_signed=name == "s32") for each in (a, b)))
        return (code.compute("shr.u64", whole, 16) if part == "hi" else whole)[:1]
    if part == "lo" or type_bits(name) == 16:
        whole = code.compute(f"mul.{unsigned(name)}", a, b)
        return code.compute("shr.u32", whole, 16) if part == "hi" else whole
    if part == "wide" and len(a) > 1:
        raise Unsupported(f".wide on .{name}")
    return code.compute(f"mul_{part}.{kind}", a, b)


@instruction("mul", "lo hi wide", types=INTEGERS, operands=3)
@instruction("mul24", "lo hi", types=_WORDS, operands=3)
def multiply(code: Coder, op: Op) -> None:
    code.write(op.operands[0], _product(code, op, one_of(op, "lo hi wide")))


@instruction("mad", "lo hi wide sat", types=INTEGERS, operands=4)
@instruction("mad24", "lo hi sat", types=_WORDS, operands=4)
def multiply_and_add(code: Coder, op: Op) -> None:
    name, part = last_type(op), one_of(op, "lo hi wide")
    if "sat" in op.has and (name, part) != ("s32", "hi"):
        raise Unsupported(f".sat on .{part}.{name}")
    if (op.mnemonic, part) == ("mad", "lo"):
        result = code.compute(f"mad.{unsigned(name)}", *(code.raw(each, name) for each in op.operands[1:]))
    else:
        product = _product(code, op, part)
        kind = f"u{32 * len(product)}"
        added = code.raw(op.operands[3], kind)
        result = (
            _saturating(code, "add", product, added) if "sat" in op.has else code.compute(f"add.{kind}", product, added)
        )
    code.write(op.operands[0], result)


@instruction("add.cc sub.cc addc subc", "cc", types=f"{_WORDS} s64 u64", operands=3)
@instruction("mad.cc madc", "cc lo hi", types=f"{_WORDS} s64 u64", operands=4)
def carrying(code: Coder, op: Op) -> None:
    """The hardware subtracts by adding the complement, so after `sub.cc` the flag means that nothing was borrowed."""
    name, subtracts = unsigned(last_type(op)), op.mnemonic.startswith("sub")
    a = _product(code, op, one_of(op, "lo hi")) if op.mnemonic.startswith("mad") else code.raw(op.operands[1], name)
    b = code.raw(op.operands[-1], name)
    if subtracts:
        b = code.bitwise("xor", b, code.constant(-1, words_in(name)))
    partial = code.compute(f"add.{name}", a, b)
    total = code.compute(f"add.{name}", partial, code.raw(CARRY if op.mnemonic.endswith("c") else int(subtracts), name))
    if "cc" in op.has:
        wrapped = code.compute(f"lt.{name}", partial, a), code.compute(f"lt.{name}", total, partial)
        code.write(CARRY, code.compute("or.u32", *wrapped))
    code.write(op.operands[0], total)


@instruction("dp4a", types=(_WORDS, _WORDS), operands=4)
def dot_product_of_bytes(code: Coder, op: Op) -> None:
    a, b, c = (code.raw(each, "b32") for each in op.operands[1:])
    code.write(op.operands[0], code.compute(f"dp4a.{'.'.join(types_in(op.modifiers))}", b, a, c))


@instruction("dp2a", "lo hi", types=(_WORDS, _WORDS), operands=4)
def dot_product_of_halves(code: Coder, op: Op) -> None:
    (a_type, b_type), first_byte = types_in(op.modifiers), 2 * (one_of(op, "lo hi") == "hi")
    a, b, total = (code.raw(each, "b32") for each in op.operands[1:])
    for term in range(2):
        half = code.field(a, 16 * term, 16, is_signed=a_type == "s32")
        total = code.compute(
            "mad.u32", half, code.field(b, 8 * (first_byte + term), 8, is_signed=b_type == "s32"), total
        )
    code.write(op.operands[0], total)
