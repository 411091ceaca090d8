"""Inputs for a GEMM, its result in NumPy, and how close a kernel must come to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt

import numpy as np

from tltoolkit.gemm.problem import Gemm
from tltoolkit.isa.arrays import Array, numpy_dtype
from tltoolkit.isa.dtypes import E4M3, E5M2, F16, TF32, DType

_EXACT_SUM_SPREAD = 200
"""Sums with this standard deviation stay far below 2048, up to which even f16 holds every integer."""
_FP8_SUM_BITS = 14
"""Tensor Cores keep about this much of an "f32" sum of fp8 products."""
_PEAK = 6
"""The largest of many normal values, in standard deviations."""


def small_integers(gemm: Gemm, rng: np.random.Generator) -> tuple[Array, Array]:
    """A and B such that every product and partial sum is exact, in any order and any accumulator type."""
    dense_variance = 2.0  # of the integers from -2 to 2
    density = min(1.0, _EXACT_SUM_SPREAD / (dense_variance * sqrt(gemm.shape.k)))
    values = np.arange(-2, 3).astype(numpy_dtype(gemm.dtype.storage))

    def draw(shape: tuple[int, ...]) -> Array:
        picks = rng.integers(0, len(values), shape, dtype=np.uint8)
        if density < 1:
            picks[rng.random(shape, dtype=np.float32) >= density] = 2
        return values[picks]

    return draw(gemm.stacked(gemm.a_shape)), draw(gemm.stacked(gemm.b_shape))


def random_inputs(gemm: Gemm, rng: np.random.Generator) -> tuple[Array, Array]:
    """Standard normal values that the input type holds exactly, or its whole range for integers."""

    def draw(shape: tuple[int, ...]) -> Array:
        if gemm.dtype.is_integer:
            return rng.integers(-128, 128, shape, dtype=np.int8)
        values = rng.standard_normal(shape, dtype=np.float32)
        if gemm.dtype == TF32:
            values.view(np.uint32)[...] &= np.uint32(0xFFFFE000)
        return values.astype(numpy_dtype(gemm.dtype.storage))

    return draw(gemm.stacked(gemm.a_shape)), draw(gemm.stacked(gemm.b_shape))


def product(gemm: Gemm, a: Array, b: Array) -> Array:
    """A @ B in float64 for each of the batch, from the operands as they are stored."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    result: Array = (a if gemm.layout.a_k_major else a.swapaxes(-1, -2)) @ (
        b.swapaxes(-1, -2) if gemm.layout.b_k_major else b
    )
    return result


def tolerance(gemm: Gemm) -> float:
    """The largest error allowed on `random_inputs`, as a fraction of `sqrt(K) + |element|`.

    sqrt(K) is the size of a typical sum, so an element that cancels to almost nothing is not held to more.

    The bound is one rounding to the output type, plus one in the accumulator for every 4 products. Roundings to f16
    go to nearest and add up like a random walk. The others truncate, so they add up in full.
    """
    if gemm.dtype.is_integer:
        return 0.0
    roundings = gemm.shape.k / 4 + 1
    if gemm.acc == F16:
        summing = sqrt(roundings) * epsilon(F16) / 2
    elif gemm.dtype in (E4M3, E5M2):
        summing = (roundings / 8 + 4) * 2.0**-_FP8_SUM_BITS
    else:
        summing = roundings * epsilon(gemm.acc)
    return _PEAK * summing + epsilon(gemm.out)


def epsilon(dtype: DType) -> float:
    return 2.0 ** (1 - (dtype.significand_bits or 0))


@dataclass(frozen=True)
class Comparison:
    wrong: int
    """Elements outside the tolerance; NaN is always outside."""
    max_error: float | None
    """In the unit of `tolerance`; None if some element is not finite."""
    tolerance: float
    first_wrong: str | None


def compare(gemm: Gemm, output: Array, expected: Array, allowed: float) -> Comparison:
    """With nothing allowed, `output` must be `expected` rounded once to its type."""
    if not allowed:
        expected = expected.astype(output.dtype)
    expected = expected.astype(np.float64, copy=False)
    with np.errstate(invalid="ignore"):
        errors = np.abs(output.astype(np.float64) - expected) / (sqrt(gemm.shape.k) + np.abs(expected))
    outside = ~(errors <= allowed)
    wrong, worst = int(np.count_nonzero(outside)), float(errors.max())
    return Comparison(wrong, worst if np.isfinite(worst) else None, allowed, first_wrong(outside, output, expected))


def first_wrong(is_wrong: Array, output: Array, expected: Array) -> str | None:
    if not is_wrong.any():
        return None
    index = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
    return f"{element_of_c(index)} is {float(output[index]):g}, not {float(expected[index]):g}"


def element_of_c(index: Iterable[object]) -> str:
    return f"C[{', '.join(map(str, index))}]"
