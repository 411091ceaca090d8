"""Make a pass of a rule for single Relax calls."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax
from tvm.relax.expr_functor import PyExprMutator, mutator

Rule = Callable[[Any, relax.BlockBuilder], Any]
"""Gives a call's replacement, or the call itself. It may emit bindings before it."""


def has_known_shape(value: Any) -> bool:
    return isinstance(value.ty, relax.TensorType) and isinstance(value.ty.shape, relax.ShapeExpr)


def call_rewriter(name: str, rule: Rule) -> Any:
    """Values that nothing reads afterwards are removed."""

    @mutator
    class Rewriter(PyExprMutator):  # type: ignore[misc]
        def visit_call_(self, call: Any) -> Any:
            return rule(self.visit_expr_post_order(call), self.builder_)

    def rewrite(mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
        rewriter = Rewriter(mod)
        for symbol, func in mod.functions_items():
            if isinstance(func, relax.Function):
                rewriter.builder_.update_func(symbol, relax.analysis.remove_all_unused(rewriter.visit_expr(func)))
        return rewriter.builder_.get()

    return tvm.transform.module_pass(rewrite, opt_level=0, name=f"tltoolkit.{name}")
