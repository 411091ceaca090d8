"""The plain TensorIR matmul that every tensorized kernel starts from."""

from collections.abc import Callable
from math import sqrt
from typing import Any

from tvm import te, tirx

from tltoolkit.gemm import Gemm
from tltoolkit.gemm.epilogue import EpilogueStep


def _constant(value: float, like: Any) -> Any:
    return tirx.const(value, str(like.ty.dtype))


_STEPS: dict[EpilogueStep, Callable[..., Any]] = {
    EpilogueStep.BIAS: lambda x, bias: x + bias,
    EpilogueStep.SCALE: lambda x, scale: x * scale,
    EpilogueStep.RESIDUAL: lambda x, residual: x + residual,
    EpilogueStep.GATE: lambda x, gate: x * gate,
    EpilogueStep.RELU: lambda x: te.max(x, _constant(0, x)),
    EpilogueStep.GELU: lambda x: x * (_constant(0.5, x) + te.erf(x * _constant(sqrt(0.5), x)) * _constant(0.5, x)),
    EpilogueStep.SILU: lambda x: x * te.sigmoid(x),
}
"""As Relax legalises them."""


def plain_matmul(gemm: Gemm) -> tirx.PrimFunc:
    """Loops and no schedule, with the parameters A, B, the inputs of the epilogue, and C."""
    index_type, sums = index_dtype(gemm), gemm.fused.sums if gemm.fused else gemm.acc

    def extents(shape: tuple[int, ...]) -> list[tirx.IntImm]:
        return [tirx.IntImm(index_type, extent) for extent in shape]

    def like_c(element: Callable[..., Any], name: str) -> Any:
        shape = gemm.stacked(gemm.c_shape)
        return te.compute(extents(shape), element, name=name, varargs_names=["batch", "i", "j"][-len(shape) :])

    *given, _ = gemm.buffers
    a, b, *further = (te.placeholder(extents(each.shape), each.dtype.storage, name=each.name) for each in given)
    k = te.reduce_axis(tuple(extents((0, gemm.shape.k))), name="k")

    def product(*axes: Any) -> Any:
        *batch, i, j = axes
        left = a[(*batch, i, k)] if gemm.layout.a_k_major else a[(*batch, k, i)]
        right = b[(*batch, j, k)] if gemm.layout.b_k_major else b[(*batch, k, j)]
        return te.sum(left.astype(sums.storage) * right.astype(sums.storage), axis=k)

    def finished(*axes: Any) -> Any:
        value, inputs = total[axes].astype(gemm.out.storage), iter(further)
        for step in gemm.epilogue:
            operands = [next(inputs)[axes[-1:] if step.is_by_column else axes]] if step.has_input else []
            value = _STEPS[step](value, *operands)
        return value

    is_bare = gemm.out == sums and not gemm.epilogue
    total = like_c(product, "C" if is_bare else "C_sum")
    c = total if is_bare else like_c(finished, "C")
    return te.create_prim_func([a, b, *further, c]).with_attr("global_symbol", "gemm")


def index_dtype(gemm: Gemm) -> str:
    """32-bit indices, unless an offset into matrices padded to whole tiles could overflow them."""
    m, n, k = (extent + 256 for extent in gemm.shape)
    return "int32" if gemm.batch * max(m * n, m * k, n * k) < 2**31 else "int64"
