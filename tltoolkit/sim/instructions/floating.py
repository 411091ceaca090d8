"""Arithmetic on f64, f32, f16, bf16 and their pairs."""

from collections.abc import Callable
from functools import reduce

from tltoolkit.ptx.layout import type_bits, types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Unsupported
from tltoolkit.sim.floats import (
    NAN,
    ROUNDINGS,
    SIGN,
    flushed_result,
    magnitude,
    narrowed,
    number,
    rounded,
    scalar_of,
    widened,
)
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.table import instruction, last_type, one_of
from tltoolkit.sim.types import FLOATS, HALVES, core_type, words_in

_PLAIN = "f32 f64"
_MIXED = ("f32", "f16 bf16")
_PRODUCTS = ("mul", "fma", "mad", "div")
_LEAST_NORMAL = {"f32": 2.0**-126, "f64": 2.0**-1022}


def _each_element(code: Coder, op: Op, compute: Callable[..., Rows]) -> None:
    """`compute` gets the sources as f32 or f64. In mixed precision, all but the last are of the narrow type."""
    (name, *narrow), flushes, sources = types_in(op.modifiers), "ftz" in op.has, op.operands[1:]
    types = [*(narrow or [name]) * (len(sources) - 1), name]
    elements = [widened(code, each, its, flushes=flushes) for each, its in zip(sources, types, strict=True)]
    with rounded(code, one_of(op, ROUNDINGS, "rn")):
        results = [
            flushed_result(code, compute, each, scalar_of(name))
            if flushes and op.mnemonic in _PRODUCTS
            else compute(*each)
            for each in zip(*elements, strict=True)
        ]
    code.write(op.operands[0], narrowed(code, op, results, name, flushes=flushes))


@instruction("add sub mul", f"{ROUNDINGS} ftz sat", types=f"{_PLAIN} f32x2", operands=3)
@instruction("add sub mul", "rn ftz sat", types=HALVES, operands=3)
@instruction("add sub", f"{ROUNDINGS} sat", types=_MIXED, operands=3)
@instruction("div", f"{ROUNDINGS} ftz full", types=_PLAIN, operands=3)
@instruction("sqrt", f"{ROUNDINGS} ftz approx", types=_PLAIN, operands=2)
@instruction("lg2 sin cos", "approx ftz", types="f32", operands=2)
@instruction("ex2 tanh", "approx ftz", types=f"f32 {HALVES}", operands=2)
def arithmetic(code: Coder, op: Op) -> None:
    """f32 has more than twice the precision of f16 and bf16, so rounding their sums and products twice does no harm."""
    _each_element(code, op, lambda *sources: code.compute(f"{op.mnemonic}.{core_type(last_type(op))}", *sources))


@instruction("fma mad", f"{ROUNDINGS} ftz sat", types=f"{_PLAIN} f32x2", operands=4)
@instruction("fma", "rn ftz sat relu", types=HALVES, operands=4)
@instruction("fma", f"{ROUNDINGS} sat", types=_MIXED, operands=4)
def fused(code: Coder, op: Op) -> None:
    name = types_in(op.modifiers)[0]
    operation = "fma_to_odd.f32" if name in HALVES.split() else f"fma.{core_type(name)}"
    _each_element(code, op, lambda *sources: code.compute(operation, *sources))


@instruction("div.approx", "ftz", types="f32", operands=3)
def divide_roughly(code: Coder, op: Op) -> None:
    """It multiplies by the reciprocal, which for a divisor beyond 2^126 is zero."""

    def compute(a: Rows, b: Rows) -> Rows:
        is_huge = code.compute("lt.f32", number(code, 2.0**126, "f32"), magnitude(code, b))
        vanished = code.compute("mul.f32", a, code.compute("and.u32", b, SIGN))
        return code.select(is_huge, vanished, code.compute("div.f32", a, b))

    _each_element(code, op, compute)


@instruction("rcp", f"{ROUNDINGS} ftz approx", types=_PLAIN, operands=2)
@instruction("rsqrt", "approx ftz", types=_PLAIN, operands=2)
def reciprocal(code: Coder, op: Op) -> None:
    name = last_type(op)

    def compute(a: Rows) -> Rows:
        if op.mnemonic == "rsqrt" and name == "f32":
            return code.compute("rsqrt.f32", a)
        return code.compute(
            f"div.{name}", code.raw(1, name), a if op.mnemonic == "rcp" else code.compute("sqrt.f64", a)
        )

    _each_element(code, op, compute)


@instruction("min max", "ftz NaN xorsign abs", types="f32", operands=(3, 4))
@instruction("min max", "ftz NaN xorsign abs", types=HALVES, operands=3)
@instruction("min max", types="f64", operands=3)
def extreme(code: Coder, op: Op) -> None:
    name = core_type(last_type(op))
    if "xorsign" in op.has and ("abs" not in op.has or len(op.operands) != 3):
        raise Unsupported(".xorsign without .abs, or on three inputs")

    def of_two(a: Rows, b: Rows) -> Rows:
        result = code.compute(f"{op.mnemonic}.{name}", a, b)
        return code.select(code.compute("nan.f32", a, b), code.constant(NAN), result) if "NaN" in op.has else result

    def compute(*sources: Rows) -> Rows:
        result = reduce(of_two, (magnitude(code, each) if "abs" in op.has else each for each in sources))
        if "xorsign" not in op.has:
            return result
        sign = code.compute("and.u32", code.compute("xor.u32", *sources), SIGN)
        return code.select(code.compute("nan.f32", result, result), result, code.compute("or.u32", result, sign))

    _each_element(code, op, compute)


@instruction("neg abs", "ftz", types=FLOATS, operands=2)
def sign(code: Coder, op: Op) -> None:
    name = last_type(op)
    operation, keeps = ("xor", 0) if op.mnemonic == "neg" else ("and", -1)
    if "ftz" in op.has:
        return _each_element(code, op, lambda a: a[:-1] + code.compute(f"{operation}.u32", a[-1:], SIGN ^ keeps))
    width = type_bits(scalar_of(name))
    signs = sum(1 << top - 1 for top in range(width, type_bits(name) + 1, width))
    bits = code.constant(signs ^ keeps, words_in(name))
    code.write(op.operands[0], code.bitwise(operation, code.raw(op.operands[1], name), bits))


@instruction("copysign", types=_PLAIN, operands=3)
def copy_sign(code: Coder, op: Op) -> None:
    a, b = (code.raw(each, last_type(op)) for each in op.operands[1:])
    code.write(op.operands[0], b[:-1] + code.compute("bfi.u32", b[-1:], a[-1:], 0, 31))


@instruction("testp", "finite infinite number notanumber normal subnormal", types=_PLAIN, operands=2)
def classify(code: Coder, op: Op) -> None:
    name, test = last_type(op), one_of(op, "finite infinite number notanumber normal subnormal")
    size, infinity = magnitude(code, code.raw(op.operands[1], name)), number(code, float("inf"), name)
    if test in ("normal", "subnormal"):  # zero counts as normal
        is_small = code.compute(f"lt.{name}", size, number(code, _LEAST_NORMAL[name], name))
        result = code.bitwise("and", is_small, code.compute(f"ne.{name}", size, code.raw(0, name)))
        if test == "normal":
            result = code.bitwise("xor", result, code.compute(f"lt.{name}", size, infinity))
    else:
        relation = {"finite": "lt", "infinite": "eq", "number": "le", "notanumber": "nan"}[test]
        result = code.compute(f"{relation}.{name}", size, infinity)
    code.write(op.operands[0], result)
