"""Conversions between integers and floats, fp8 included."""

from functools import partial

from tltoolkit.ptx.layout import type_bits, types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.floats import (
    ROUNDINGS,
    TF32_SPARE_BITS,
    flushed_result,
    magnitude,
    narrowed,
    rounded,
    scalar_of,
    widened,
)
from tltoolkit.sim.instructions.integer import clamped
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.table import instruction, one_of
from tltoolkit.sim.types import FLOATS, INTEGERS, core_type, is_float, limits, words_in

_TO_WHOLE = "rni rzi rmi rpi"
_TYPES = f"s8 u8 {INTEGERS} {FLOATS} tf32 e4m3x2 e5m2x2"


@instruction("cvt", f"{ROUNDINGS} rna {_TO_WHOLE} ftz sat relu satfinite", types=(_TYPES, _TYPES), operands=(2, 3))
def convert(code: Coder, op: Op) -> None:
    target, source = types_in(op.modifiers)
    if (len(op.operands) - 1) * (1 + source.endswith("x2")) != 1 + target.endswith("x2"):
        raise malformed(f"{len(op.operands) - 1} of .{source} make no .{target}")
    if is_float(target):
        result = _to_float(code, op, target, source)
    elif is_float(source):
        result = _float_to_integer(code, op, target, source)
    else:
        result = code.read(op.operands[1], source)
        result = clamped(code, result, source, *limits(target)) if "sat" in op.has else result
        result = code.resized(result, words_in(target), is_signed=source[0] == "s")
    code.write(op.operands[0], result, target)


def _floats(code: Coder, op: Op, source: str) -> list[Rows]:
    """Of two sources, the first goes into the upper half."""
    # The ISA would have it flush on the way to f16 as well, and the hardware does not.
    flushes = "ftz" in op.has and source == "f32" and types_in(op.modifiers)[0] != "f16"
    to_whole = one_of(op, _TO_WHOLE, "")
    values = [value for each in op.operands[:0:-1] for value in widened(code, each, source, flushes=flushes)]
    return [code.compute(f"{to_whole}.{core_type(source)}", each) for each in values] if to_whole else values


def _to_float(code: Coder, op: Op, target: str, source: str) -> Rows:
    rounding, wanted, kind = one_of(op, f"{ROUNDINGS} rna", "rn"), core_type(target), core_type(source)
    is_narrow = scalar_of(target) not in ("f32", "f64")
    if rounding == "rna" and not is_narrow:
        raise Unsupported(f".rna to .{target}")
    values = _floats(code, op, source) if is_float(source) else [code.read(each, source) for each in op.operands[:0:-1]]
    if kind != wanted and is_narrow:
        if kind in ("s32", "u32"):
            values, kind = [code.compute(f"cvt.f64.{kind}", each) for each in values], "f64"
        values = [code.compute(f"to_odd.{kind}", each) for each in values]
    elif kind != wanted:
        with rounded(code, rounding):
            convert = partial(code.compute, f"cvt.{wanted}.{kind}")
            may_underflow = "ftz" in op.has and source == "f64"
            values = [
                flushed_result(code, convert, [each], wanted) if may_underflow else convert(each) for each in values
            ]
        if rounding == "rm" and source[0] == "u":  # some compilers convert by a subtraction, which then makes -0
            values = [magnitude(code, each) for each in values]
    result = narrowed(code, op, values, target, rounding, flushes="ftz" in op.has and target == "f32")
    if (rounding, target) == ("rna", "tf32"):  # ptxas makes this of integer instructions, which only cut a NaN short
        cut = code.compute("and.u32", values[0], -1 << TF32_SPARE_BITS)
        cut = code.compute("sub.u32", cut, 1 << TF32_SPARE_BITS) if "satfinite" in op.has else cut
        return code.select(code.compute("nan.f32", values[0], values[0]), cut, result)
    return result


def _float_to_integer(code: Coder, op: Op, target: str, source: str) -> Rows:
    """Out of range saturates. NaN gives 0, or the top bit alone where a 64-bit type is involved."""
    (value,), wide, kind = _floats(code, op, source), core_type(target), core_type(source)
    result = clamped(code, code.compute(f"cvt.{wide}.{kind}", value), wide, *limits(target))
    if len(value) == 1 and len(result) == 1:
        return result
    top_bit = code.constant(1 << type_bits(target) - 1, len(result))
    return code.select(code.compute(f"nan.{kind}", value, value), top_bit, result)


@instruction("cvt.pack.sat", types=("s16 u16", "s32"), operands=3)
@instruction("cvt.pack.sat", types=("s8 u8 s4 u4", "s32", "b32"), operands=4)
def pack(code: Coder, op: Op) -> None:
    name = types_in(op.modifiers)[0]
    a, b = (clamped(code, code.raw(each, "s32"), "s32", *limits(name)) for each in op.operands[1:3])
    bits, both = type_bits(name), code.joined([b, a], type_bits(name))
    for rest in op.operands[3:]:
        both = code.compute("bfi.u32", code.raw(rest, "b32"), both, 2 * bits, 32)
    code.write(op.operands[0], both)
