"""Fold a transpose into the Relax matmul that reads it, so that a linear layer does not copy its weight in each call.

TVM 0.27's FuseTransposeMatmul throws on `x @ x.T`, and on a `permute_dims` with no axes unless it has two dimensions.
"""

from functools import partial
from typing import Any

from tvm import relax, te

from tltoolkit.tir.graph.rewriting import call_rewriter, has_known_shape
from tltoolkit.tir.ir import op_name, provably_equal


def _swaps_last_axes(value: Any) -> bool:
    if op_name(value) != "permute_dims" or not has_known_shape(value.args[0]) or (rank := value.ty.ndim) < 2:
        return False
    axes = range(rank)[::-1] if value.attrs.axes is None else value.attrs.axes
    return [int(each) % rank for each in axes] == [*range(rank - 2), rank - 1, rank - 2]


def _product_with_transpose(a: Any, b: Any, result: Any) -> Any:
    """`a @ b.T`, as NumPy broadcasts it. `result` is its type in Relax."""
    k, dtype = te.reduce_axis((0, a.shape[-1]), "k"), str(result.dtype.dtype)

    def element(matrices: Any, batch: list[Any], row: list[Any]) -> Any:
        sizes = list(matrices.shape)[:-2]
        own = zip(batch[len(batch) - len(sizes) :], sizes, strict=True)
        return matrices(*(0 if provably_equal(size, 1) else each for each, size in own), *row, k).astype(dtype)

    def product(*indices: Any) -> Any:
        *outer, column = indices
        batch, row = outer[:-1], outer[-1:]
        if a.ndim == 1:
            batch, row = outer, []
        return te.sum(element(a, batch, row) * element(b, batch, [column]), k)

    return te.compute(list(result.shape.values), product, "NT_matmul")


def _fused(call: Any, builder: relax.BlockBuilder) -> Any:
    if op_name(call) != "matmul" or not all(map(has_known_shape, (call, *call.args))):
        return call
    a, b = call.args
    if not (isinstance(b, relax.Var) and _swaps_last_axes(transpose := builder.lookup_binding(b))):
        return call
    compute = partial(_product_with_transpose, result=call.ty)
    return builder.call_te(compute, a, transpose.args[0], primfunc_name_hint="NT_matmul")


def FuseTransposedWeights() -> Any:
    return call_rewriter("FuseTransposedWeights", _fused)
