"""Logic, shifts and bit fields."""

from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Operand
from tltoolkit.sim.coder import Coder, result_pair
from tltoolkit.sim.faults import malformed
from tltoolkit.sim.instructions.requirements import forbid
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.table import instruction, last_type, one_of
from tltoolkit.sim.types import BITS, INTEGERS, core_type, unsigned, words_in

_WIDE = "s32 u32 s64 u64"
_SELECTORS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
"""What each mode of `prmt` makes of the two low bits of its selector."""


@instruction("and or xor", types=f"pred {BITS} {INTEGERS}", operands=3)
def logic(code: Coder, op: Op) -> None:
    code.write(op.operands[0], code.bitwise(op.mnemonic, *(code.raw(each, last_type(op)) for each in op.operands[1:])))


@instruction("not", types=f"pred {BITS}", operands=2)
def complement(code: Coder, op: Op) -> None:
    name = last_type(op)
    code.write(op.operands[0], code.bitwise("xor", code.raw(op.operands[1], name), code.raw(-1, name)))


@instruction("cnot", types=BITS, operands=2)
def is_zero(code: Coder, op: Op) -> None:
    name = last_type(op)
    code.write(op.operands[0], code.compute(f"eq.{unsigned(name)}", code.read(op.operands[1], name), code.raw(0, name)))


@instruction("popc clz", types="b32 b64", operands=2)
def count(code: Coder, op: Op) -> None:
    name = last_type(op)
    code.write(op.operands[0], code.compute(f"{op.mnemonic}.{unsigned(name)}", code.raw(op.operands[1], name)))


@instruction("brev", types="b32 b64", operands=2)
def reverse(code: Coder, op: Op) -> None:
    words = [code.compute("brev.u32", (row,)) for row in code.raw(op.operands[1], last_type(op))]
    code.write(op.operands[0], code.joined(words[::-1], 32))


@instruction("shl shr", types=f"{BITS} {INTEGERS}", operands=3)
def shift(code: Coder, op: Op) -> None:
    name, amount = last_type(op), code.raw(op.operands[2], "u32")
    if op.mnemonic == "shl":
        code.write(op.operands[0], code.compute(f"shl.{unsigned(name)}", code.raw(op.operands[1], name), amount))
    else:
        code.write(op.operands[0], code.compute(f"shr.{core_type(name)}", code.read(op.operands[1], name), amount))


def _limited(code: Coder, op: Op, operand: Operand) -> Rows:
    amount = code.raw(operand, "u32")
    return (
        code.compute("min.u32", amount, 32)
        if one_of(op, "clamp wrap") == "clamp"
        else code.compute("and.u32", amount, 31)
    )


@instruction("shf", "l r clamp wrap", types="b32", operands=4)
def funnel_shift(code: Coder, op: Op) -> None:
    direction, (low, high) = one_of(op, "l r"), (code.raw(each, "b32") for each in op.operands[1:3])
    both = code.compute(f"sh{direction}.u64", low, high, _limited(code, op, op.operands[3]))
    code.write(op.operands[0], both[1:] if direction == "l" else both[:1])


@instruction("bfe", types=_WIDE, operands=4)
@instruction("bfi", types="b32 b64", operands=5)
def bit_field(code: Coder, op: Op) -> None:
    name = last_type(op)
    values = [code.raw(each, name) for each in op.operands[1:-2]]
    start, length = (code.raw(each, "u32") for each in op.operands[-2:])
    if words_in(name) == 1:  # the ISA says so for any width, but ptxas leaves it out of its code for 64 bits
        start, length = (code.compute("and.u32", each, 255) for each in (start, length))
    code.write(op.operands[0], code.compute(f"{op.mnemonic}.{core_type(name)}", *values, start, length))


@instruction("bmsk", "clamp wrap", types="b32", operands=3)
def mask(code: Coder, op: Op) -> None:
    code.write(op.operands[0], code.compute("bfi.u32", -1, 0, *(_limited(code, op, each) for each in op.operands[1:])))


@instruction("szext", "clamp wrap", types="s32 u32", operands=3)
def extend(code: Coder, op: Op) -> None:
    value, length = code.raw(op.operands[1], "b32"), _limited(code, op, op.operands[2])
    code.write(op.operands[0], code.compute(f"bfe.{last_type(op)}", value, 0, length))


@instruction("fns", types="b32", operands=4)
def find_nth_set(code: Coder, op: Op) -> None:
    mask, base, offset = (code.raw(each, "b32") for each in op.operands[1:])
    forbid(code, code.compute("lt.u32", 31, base), "starts at bit {}", "keep the base from 0 to 31", base)
    code.write(op.operands[0], code.compute("fns.u32", mask, base, offset))


@instruction("bfind", "shiftamt", types=_WIDE, operands=2)
def find_bit(code: Coder, op: Op) -> None:
    name = last_type(op)
    value, bits = code.raw(op.operands[1], name), type_bits(name)
    if name[0] == "s":  # the highest bit that differs from the sign
        value = code.bitwise("xor", value, code.compute("shr.s32", value[-1:], 31) * words_in(name))
    zeros = code.compute(f"clz.{unsigned(name)}", value)
    if "shiftamt" in op.has:
        code.write(op.operands[0], code.select(code.compute("eq.u32", zeros, bits), code.constant(-1), zeros))
    else:
        code.write(op.operands[0], code.compute("sub.u32", bits - 1, zeros))


@instruction("lop3", "and or", types="b32", operands=(5, 6))
def lookup(code: Coder, op: Op) -> None:
    combination, (target, flag) = one_of(op, "and or", ""), result_pair(op.operands[0])
    if len(op.operands) != 5 + bool(combination):
        raise malformed(f"it has {len(op.operands)}")
    result = code.compute("lop3.u32", *(code.raw(each, "b32") for each in op.operands[1:5]))
    code.write(target, result)
    if combination:
        code.write(flag, code.bitwise(combination, code.compute("ne.u32", result, 0), code.raw(op.operands[5], "pred")))


@instruction("prmt", " ".join(_SELECTORS), types="b32", operands=4)
def permute(code: Coder, op: Op) -> None:
    a, b, selector = (code.raw(each, "b32") for each in op.operands[1:])
    if mode := one_of(op, " ".join(_SELECTORS), ""):
        table = code.constant(sum(each << 16 * at for at, each in enumerate(_SELECTORS[mode])), 2)
        selector = code.compute("shr.u64", table, code.compute("bfi.u32", selector, 0, 4, 2))[:1]
    code.write(op.operands[0], code.compute("prmt.u32", a, b, selector))
