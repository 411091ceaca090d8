"""Questions about vector loads and stores, after TVM has vectorised and flattened them."""

from math import gcd
from typing import Any

import tvm
from tvm import tirx

from tltoolkit.tir.ir import op_name


def dtype_of(expression: Any) -> tvm.DataType:
    return tvm.DataType(str(expression.ty.dtype))


def is_cuda_vector(dtype: tvm.DataType, lanes: int) -> bool:
    """Whether TVM's CUDA codegen has a type for that many lanes of a scalar type."""
    if lanes <= 4:
        return lanes != 3 or dtype.bits > 16 or "int" in str(dtype)
    return str(dtype) != "bool" and lanes in {8: (8, 16), 16: (6, 8), 32: (6, 8)}.get(dtype.bits, ())


def first_lane(index: Any) -> Any:
    """The index of lane 0, if the lanes are consecutive; else None."""
    if isinstance(index, tirx.Ramp):
        return index.base if isinstance(index.stride, tirx.IntImm) and index.stride.value == 1 else None
    if isinstance(index, tirx.Add) and isinstance(index.b, tirx.Broadcast):
        base = first_lane(index.a)
        return None if base is None else base + index.b.value
    return index if dtype_of(index).lanes == 1 else None


def is_zero(value: Any) -> bool:
    """Whether all its bits are zero, which those of -0.0 are not."""
    scalar = value.value if isinstance(value, tirx.Broadcast) else value
    return isinstance(scalar, tirx.IntImm | tirx.FloatImm) and str(scalar.value) in ("0", "0.0")


def zero_filled(value: Any) -> tuple[Any, Any]:
    """Split `x if inside else 0` into `x` and `inside`. Any other value comes back with None."""
    if op_name(value) == "if_then_else" and is_zero(value.args[2]):
        return value.args[1], value.args[0]
    return value, None


def known_divisor(analyzer: tvm.sym.Analyzer, expression: Any) -> int:
    """The greatest number that provably divides `expression`; 0 if the expression is 0."""
    residues = analyzer.modular_set(expression)
    return gcd(int(residues.coeff), int(residues.base))
