"""Walk and rewrite a user's elementwise expression."""

from collections.abc import Callable
from functools import reduce
from math import e, log2
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.tir.ir import identity, op_name
from tltoolkit.tir.vectors import zero_filled

_HALVES = ("float16", "bfloat16")
_BY_BITS = ("if_then_else", "reinterpret", "nextafter")
"""Calls whose result would differ, or gain nothing, in a wider type."""


def operands_of(value: Any) -> list[Any]:
    """A load has none: its indices do not count."""
    if isinstance(value, tvm.ir.Call):
        return list(value.args)
    if isinstance(value, tirx.Select):
        return [value.condition, value.true_value, value.false_value]
    if isinstance(value, tirx.Cast):
        return [value.value]
    return [getattr(value, field) for field in "ab" if hasattr(type(value), field)]


def with_operands(value: Any, operands: list[Any]) -> Any:
    if not operands:
        return value
    if isinstance(value, tvm.ir.Call):
        return tvm.ir.Call(value.op, operands, attrs=value.attrs, ret_ty=value.ty)
    return tirx.Cast(value.ty.dtype, *operands) if isinstance(value, tirx.Cast) else type(value)(*operands)


def size_of(value: Any) -> int:
    """Its nodes, with a shared one counted for each use."""
    sizes: dict[int, int] = {}

    def size(node: Any) -> int:
        if (key := identity(node)) not in sizes:
            sizes[key] = 1 + sum(map(size, operands_of(node)))
        return sizes[key]

    return size(value)


def all_of(conditions: list[Any]) -> Any:
    """None if there are none."""
    return reduce(tirx.And, conditions) if conditions else None


def zero_unless(conditions: list[Any], value: Any) -> Any:
    """`value if all(conditions) else 0`. A value that has this form already gets no second test around it."""
    inner, condition = zero_filled(value)
    if condition is not None:
        return zero_unless([*conditions, condition], inner)
    if not conditions:
        return value
    return tirx.if_then_else(all_of(conditions), value, tirx.const(0, str(value.ty.dtype)))


def map_loads(value: Any, replace: Callable[[Any, list[Any]], Any], guards: tuple[Any, ...] = ()) -> Any:
    """Replace each load by `replace(load, guards)`. The load may be made only where all of its guards hold."""
    if isinstance(value, tvm.ir.TensorLoad):
        return replace(value, list(guards))
    operands = operands_of(value)
    extra: list[tuple[Any, ...]] = [()] * len(operands)
    if isinstance(value, tirx.Select) or op_name(value) == "if_then_else":
        extra = [(), (operands[0],), (tirx.Not(operands[0]),)]
    elif isinstance(value, tirx.And | tirx.Or):
        extra = [(), (operands[0] if isinstance(value, tirx.And) else tirx.Not(operands[0]),)]
    mapped = [map_loads(each, replace, (*guards, *more)) for each, more in zip(operands, extra, strict=True)]
    return with_operands(value, mapped)


def _approximate(mnemonic: str, x: Any) -> Any:
    """One instruction, which takes values below 2^-126 as zero. CUDA's `__expf` spends three more on those."""
    name, body = f"tltoolkit_{mnemonic}", f'asm("{mnemonic}.approx.ftz.f32 %0, %0;" : "+f"(x)); return x;'
    source = f"\n__forceinline__ __device__ float {name}(float x) {{ {body} }}\n"
    return T.cuda.func_call(name, x, source_code=source, return_type="float32")


def with_functions_in_f32(value: Any) -> Any:
    """Compute each function of 16-bit floats, and each f16 division, in f32, and round it once.

    CUDA's own 16-bit functions are slower, and some are missing. The approximate exponential and division are off by
    a few units in the last place of an f32, which is far below the rounding that follows.
    """

    def wide(node: Any) -> Any:
        return tirx.Cast("float32", node)

    def exponential(x: Any) -> Any:
        return _approximate("ex2", x * tirx.const(log2(e), "float32"))

    def quotient(x: Any, y: Any) -> Any:
        return x * _approximate("rcp", y)

    def call(node: Any) -> Any:
        dtype, name, one = str(node.ty.dtype), op_name(node), tirx.const(1, "float32")
        takes_halves = all(str(getattr(each.ty, "dtype", "")) == dtype for each in node.args)
        if dtype not in _HALVES or name in _BY_BITS or not takes_halves:
            return node
        arguments = list(map(wide, node.args))
        if name == "sigmoid":
            return tirx.Cast(dtype, quotient(one, one + exponential(-arguments[0])))
        if name == "exp":
            return tirx.Cast(dtype, exponential(*arguments))
        return tirx.Cast(dtype, tvm.ir.Call(node.op, arguments, ret_ty=one.ty))

    def division(node: Any) -> Any:
        # A bf16 divisor may be over 2^126, where the approximate division gives 0.
        is_f16 = str(node.ty.dtype) == "float16"
        return tirx.Cast("float16", quotient(wide(node.a), wide(node.b))) if is_f16 else node

    return tvm_ffi.structural_map(value, [(tvm.ir.Call, call), (tirx.Div, division)])
