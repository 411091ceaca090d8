"""Keep the guard on the final store of a reduction across threads.

LowerCrossThreadReduction builds that store's condition from the operands of each `and` in the block's guard. So it
drops a guard of one clause, such as `row < 100`, and the rows beyond are stored too. dlight's matrix-vector product has
such a guard whenever its tile does not divide the rows. We hand TVM `clause and clause`, which it simplifies later.
"""

from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.tir.ir import collect, identity, mentions


def _reduces_across(realize: Any, threads: set[int]) -> bool:
    axes = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    return any(axis.iter_type == tirx.IterVar.CommReduce and mentions(value, threads) for axis, value in axes)


def _keep_guards(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    threads = {identity(loop.loop_var) for loop in collect(func.body, tirx.For) if loop.thread_binding is not None}

    def visit(realize: Any) -> Any:
        guard = realize.predicate
        if isinstance(guard, tirx.And | tirx.IntImm) or not _reduces_across(realize, threads):
            return realize
        return s_tir.SBlockRealize(realize.iter_values, tirx.And(guard, guard), realize.block)

    return func.with_body(tvm_ffi.structural_map(func.body, (s_tir.SBlockRealize, visit))) if threads else func


def KeepReductionGuards() -> Any:
    return tirx.transform.prim_func_pass(_keep_guards, opt_level=0, name="tltoolkit.KeepReductionGuards")
