"""Fold a transpose into the Relax matmul that reads it, so that a linear layer does not copy its weight in each call.

TVM 0.27's FuseTransposeMatmul throws on `x @ x.T`, and on a `permute_dims` with no axes unless it has two dimensions.
"""

from functools import partial
from typing import Any

import tvm
from tvm import relax, te
from tvm.relax.expr_functor import PyExprMutator, mutator

from tltoolkit.tir.ir import op_name, provably_equal


def _has_known_shape(value: Any) -> bool:
    return isinstance(value.ty, relax.TensorType) and isinstance(value.ty.shape, relax.ShapeExpr)


def _swaps_last_axes(value: Any) -> bool:
    if op_name(value) != "permute_dims" or not _has_known_shape(value.args[0]) or (rank := value.ty.ndim) < 2:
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


@mutator
class _Fuser(PyExprMutator):  # type: ignore[misc]
    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        if op_name(call) != "matmul" or not all(map(_has_known_shape, (call, *call.args))):
            return call
        a, b = call.args
        if not (isinstance(b, relax.Var) and _swaps_last_axes(transpose := self.lookup_binding(b))):
            return call
        compute = partial(_product_with_transpose, result=call.ty)
        return self.builder_.call_te(compute, a, transpose.args[0], primfunc_name_hint="NT_matmul")


@tvm.transform.module_pass(opt_level=0, name="tltoolkit.FuseTransposedWeights")
class FuseTransposedWeights:
    """A transpose that nothing else reads is removed."""

    def transform_module(self, mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
        fuser = _Fuser(mod)
        for symbol, func in mod.functions_items():
            if isinstance(func, relax.Function):
                fuser.builder_.update_func(symbol, relax.analysis.remove_all_unused(fuser.visit_expr(func)))
        return fuser.builder_.get()
