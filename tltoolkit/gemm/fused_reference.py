"""Inputs for a GEMM's epilogue, its result in NumPy, and how far each element of a kernel's may be from that.

One tolerance cannot serve: a gate shrinks an error, and a bias can cancel a large sum and leave its error. So each
element carries a bound of its own through the steps. It stays zero while the output type holds every value exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import erf, sqrt

import numpy as np

from tltoolkit.gemm.epilogue import EpilogueStep
from tltoolkit.gemm.problem import Gemm
from tltoolkit.gemm.reference import Comparison, epsilon, first_wrong
from tltoolkit.isa.arrays import Array, numpy_dtype
from tltoolkit.isa.dtypes import F16, DType

_LARGEST_ADDEND = 8
_MOST_DOUBLINGS = 4
"""Sums below 2048 then stay within the range of f16."""
_STEEPEST = 1.13
"""The greatest slope of gelu. That of silu is 1.1."""
_SMOOTH_ROUNDINGS = 4
"""What gelu or silu may lose, in units in the last place of its argument."""
_S8_VARIANCE = 256**2 / 12
_ERF_IS_ONE = 6
_F16_UNDERFLOW = 2.0**-24


def small_integers(gemm: Gemm, rng: np.random.Generator) -> list[Array]:
    """The further inputs, in their order. None holds a zero, which would hide its step or those before it."""
    inputs, factors = [], 0
    for step, operand in zip(gemm.steps_with_inputs, gemm.further_inputs, strict=True):
        factors += step.multiplies
        largest = _LARGEST_ADDEND if step.adds else 2 if factors <= _MOST_DOUBLINGS else 1
        values = np.array([*range(-largest, 0), *range(1, largest + 1)]).astype(numpy_dtype(gemm.out.storage))
        inputs.append(values[rng.integers(0, len(values), operand.shape, dtype=np.uint8)])
    return inputs


def random_inputs(gemm: Gemm, rng: np.random.Generator) -> list[Array]:
    """Addends as large as a typical sum, and factors from -1.25 to 1.25. For an integer output, small integers."""
    if gemm.out.is_integer:
        return small_integers(gemm, rng)
    typical_product = _S8_VARIANCE if gemm.dtype.is_integer else 1.0

    def draw(step: EpilogueStep, shape: tuple[int, ...]) -> Array:
        if step.adds:
            return rng.standard_normal(shape, dtype=np.float32) * typical_product * sqrt(gemm.shape.k)
        return (rng.random(shape, dtype=np.float32) - 0.5) * 2.5

    pairs = zip(gemm.steps_with_inputs, gemm.further_inputs, strict=True)
    return [draw(step, operand.shape).astype(numpy_dtype(gemm.out.storage)) for step, operand in pairs]


def _gelu(x: Array) -> Array:
    """NumPy has no erf, so Python's takes the elements at which it is not yet 1 or -1."""
    erfs, is_near = np.sign(x), np.abs(x) < _ERF_IS_ONE * sqrt(2)
    erfs[is_near] = np.fromiter(map(erf, x[is_near] / sqrt(2)), np.float64)
    return np.asarray(x * (1 + erfs) / 2)


_FUNCTIONS: dict[EpilogueStep, Callable[..., Array]] = {
    EpilogueStep.BIAS: np.add,
    EpilogueStep.SCALE: np.multiply,
    EpilogueStep.RESIDUAL: np.add,
    EpilogueStep.GATE: np.multiply,
    EpilogueStep.RELU: lambda x: np.maximum(x, 0),
    EpilogueStep.GELU: _gelu,
    EpilogueStep.SILU: lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


@dataclass(frozen=True)
class Expected:
    values: Array
    """In float64, never rounded."""
    bounds: Array
    """The error that each element may have."""


def finish(gemm: Gemm, sums: Array, inputs: Sequence[Array], allowed: float = 0.0) -> Expected:
    """The epilogue on float64 `sums`, which may already be off by `allowed`, in the unit of `reference.tolerance`."""
    values, remaining = sums, iter(inputs)
    bounds = _after_rounding(gemm.out, values, allowed * (sqrt(gemm.shape.k) + np.abs(sums)))
    for step in gemm.epilogue:
        operands = [next(remaining).astype(np.float64)] if step.has_input else []
        if step.multiplies:
            bounds = bounds * np.abs(operands[0])
        elif step.is_smooth:
            bounds = _STEEPEST * bounds + _SMOOTH_ROUNDINGS * epsilon(gemm.out) * (np.abs(values) + bounds)
        values = _FUNCTIONS[step](values, *operands)
        if step is not EpilogueStep.RELU:
            bounds = _after_rounding(gemm.out, values, bounds)
    return Expected(values, bounds)


def _after_rounding(dtype: DType, values: Array, bounds: Array) -> Array:
    """This also covers a compiler that leaves the rounding out, as it does in a fused multiply-add."""
    if dtype.is_integer:
        return bounds
    is_exact = (bounds == 0) & (values.astype(numpy_dtype(dtype.storage)).astype(np.float64) == values)
    rounding = epsilon(dtype) / 2 * (np.abs(values) + bounds) + (_F16_UNDERFLOW if dtype == F16 else 0)
    return np.where(is_exact, 0.0, bounds + rounding)


def compare(output: Array, expected: Expected) -> Comparison:
    """The unit of its errors is each element's own bound. So its tolerance is 1, or 0 if all must be exact."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(output.astype(np.float64) - expected.values)
        outside = ~(errors <= expected.bounds)
        worst = float((errors / np.where(expected.bounds > 0, expected.bounds, 1)).max())
    wrong, first = int(np.count_nonzero(outside)), first_wrong(outside, output, expected.values)
    return Comparison(wrong, worst if np.isfinite(worst) else None, float(expected.bounds.any()), first)


def closeness(gemm: Gemm, *, is_exact: bool) -> str:
    """In words, what a result has been held to."""
    return "exact" if is_exact else f"within the {gemm.out} roundings of its epilogue"
