"""Schedule a user's own plain matmul onto the Tensor Cores."""

from typing import Any

from tvm import s_tir, tirx

from tltoolkit.errors import InputError
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.stages.build import as_module
from tltoolkit.stages.generate import generate
from tltoolkit.stages.selection import plan, select
from tltoolkit.stages.support.ir import identity, substitute
from tltoolkit.stages.support.matching import match_matmul


def tensorize(func: Any, arch: str, path: str = "auto") -> s_tir.Schedule:
    """Schedule a plain matmul for `arch`, on `wmma`, `mma`, `wgmma` or the path that selection prefers.

    `func` is a PrimFunc, or an IRModule or Schedule with one. It is not changed: the result is a new schedule of a
    function with the same name and parameters. float32 inputs are multiplied as tf32. Raises InputError, saying what
    could not be matched, or which limit is in the way.
    """
    functions = list(as_module(func).functions.values())
    if len(functions) != 1:
        raise InputError(f"the module holds {len(functions)} functions; pass the one that is the matmul")
    (original,), chosen_arch = functions, parse_arch(arch)
    matmul = match_matmul(original)
    if (wanted := str(path).strip().lower()) == "auto":
        selection = select(matmul.gemm, chosen_arch)
        if selection.winner is None:
            raise InputError(
                f"no path takes {matmul.gemm.dtype} on {chosen_arch}: {'; '.join(selection.losers.values())}"
            )
        wanted = selection.winner
    if wanted not in list(TensorPath):
        raise InputError(f"{path!r} is not a path; use one of auto, {', '.join(TensorPath)}")

    scheduled = generate(plan(matmul.gemm, chosen_arch, TensorPath(wanted), may_pipeline=False))
    theirs_and_ours = list(zip(matmul.operands, scheduled.params, strict=True))
    renamed = {identity(theirs): tirx.Var(theirs.name, ours.ty) for theirs, ours in theirs_and_ours}
    body = substitute(scheduled.body, {identity(ours): renamed[identity(theirs)] for theirs, ours in theirs_and_ours})
    result = tirx.PrimFunc([renamed[identity(each)] for each in original.params], body, attrs=scheduled.attrs)
    return s_tir.Schedule(result.with_attr("global_symbol", original.attrs["global_symbol"]))
