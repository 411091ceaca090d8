"""Floating-point operands of any format as f32 or f64, and results back in their format."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Operand, Real
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.types import words_in

ROUNDINGS = "rn rz rm rp"
SIGN = 0x80000000
NAN = 0x7FFFFFFF
TF32_SPARE_BITS = 13
_EXPONENTS = {"f16": 0x7C00, "bf16": 0x7F80, "f64": 0x7FF << 52}


def scalar_of(name: str) -> str:
    return name.removesuffix("x2")


def widened(code: Coder, operand: Operand, name: str, *, flushes: bool = False) -> list[Rows]:
    """As f32 or f64: one value, or the two of a pair, the low one first."""
    scalar, count = scalar_of(name), 1 + name.endswith("x2")
    bits, value = type_bits(scalar), code.raw(operand, name)
    if scalar == "tf32":
        return [code.compute("widen.tf32.u32", value, TF32_SPARE_BITS)]
    if bits < 32 and not flushes:
        return [code.compute(f"widen.{scalar}.u32", value, bits * at) for at in range(count)]
    parts = [flushed(code, each, scalar) if flushes else each for each in code.parted(value, bits, count)]
    return parts if bits >= 32 else [code.compute(f"widen.{scalar}.u32", each, 0) for each in parts]


def flushed(code: Coder, value: Rows, scalar: str) -> Rows:
    """Subnormal numbers as zero. `value` is the bits of that format."""
    if scalar not in _EXPONENTS:
        return code.compute("flush.f32", value) if scalar == "f32" else value
    words = words_in(scalar)
    exponent = code.bitwise("and", value, code.constant(_EXPONENTS[scalar], words))[-1:]
    return code.select(exponent, value, code.bitwise("and", value, code.constant(1 << type_bits(scalar) - 1, words)))


def flushed_result(code: Coder, compute: Callable[..., Rows], sources: Sequence[Rows], scalar: str) -> Rows:
    """A product, a quotient or a conversion under `.ftz`, whose result is proportional to its first and third source.

    The hardware rounds as if the exponent had no limit, and flushes what is then below the least normal number. So
    it also flushes some results that would round up to that number.
    """
    result = compute(*sources)
    if scalar == "f16":
        return code.compute("flush_below.f32", result, result, number(code, 2.0**-14 - 2.0**-26, "f32"))
    if scalar != "f32":
        return result
    doubled = [
        each if at == 1 else code.compute(f"add.f{32 * len(each)}", each, each) for at, each in enumerate(sources)
    ]
    return code.compute("flush_below.f32", result, compute(*doubled), number(code, 2.0**-125, "f32"))


def number(code: Coder, value: float, name: str) -> Rows:
    return code.raw(Real.of(value), name)


def narrowed(
    code: Coder, op: Op, values: Sequence[Rows], name: str, rounding: str = "rn", *, flushes: bool = False
) -> Rows:
    """The bits of a result or a pair, with the instruction's `.sat`, `.relu` and `.satfinite`.

    For a format narrower than f32, `values` must be exact, or rounded so that this second rounding does no harm.
    """
    scalar, parts = scalar_of(name), []
    for value in values:
        if "sat" in op.has or ("relu" in op.has and len(value) == 1):
            value = code.compute(f"{'sat' if 'sat' in op.has else 'relu'}.f{32 * len(value)}", value)
        if scalar not in ("f32", "f64"):
            value = code.compute(f"narrow.{scalar}.f32", value, code.known.roundings[rounding], "satfinite" in op.has)
        if scalar == "tf32":
            value = code.compute("shl.u32", value, TF32_SPARE_BITS)
        parts.append(flushed(code, value, scalar) if flushes else value)
    return code.joined(parts, type_bits(scalar))


@contextmanager
def rounded(code: Coder, rounding: str) -> Iterator[None]:
    """The f32 and f64 operations that are written inside round this way."""
    is_directed = rounding in ("rz", "rm", "rp")
    if is_directed:
        code.do("set_rounding", numbers=[code.known.roundings[rounding]])
    yield
    if is_directed:
        code.do("set_rounding", numbers=[code.known.roundings["rn"]])


def magnitude(code: Coder, value: Rows) -> Rows:
    return value[:-1] + code.compute("and.u32", value[-1:], ~SIGN)
