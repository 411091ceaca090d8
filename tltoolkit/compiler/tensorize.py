"""Schedule a user's own plain matmul onto the Tensor Cores."""

import re
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.compiler.build import as_module
from tltoolkit.compiler.generate import generate
from tltoolkit.compiler.matching import Matmul, match_matmul
from tltoolkit.errors import InputError
from tltoolkit.isa.archs import ARCHS, in_words, parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.stages.selection import Plan, plan, select
from tltoolkit.tir.ir import bodies_of, identity, may_have, substitute, with_bodies
from tltoolkit.tir.storage import is_transposed

_OPAQUE_PATTERN = 8
"""`OpPatternKind::kOpaque`, which Relax fuses with nothing."""


def tensorize(func: Any, arch: str, path: str = "auto") -> s_tir.Schedule:
    """Schedule a plain matmul for `arch`, on `wmma`, `mma`, `wgmma` or the path that selection prefers.

    `func` is a PrimFunc, or an IRModule or Schedule with one. It is not changed: the result is a new schedule of a
    function with the same name, parameters and attributes. float32 inputs are truncated to tf32, which biases
    each product towards zero. Raises InputError, saying what could not be matched or honoured, or which limit is in
    the way.
    """
    name, original = _only_function(func)
    matmul, chosen = plan_for(original, arch, path)
    scheduled = generate(chosen)
    parameters, views, stand_ins = {}, [], {}
    for theirs, ours in zip(matmul.operands, scheduled.params, strict=True):
        parameters[identity(theirs)] = stand_ins[identity(ours)] = parameter = _parameter(theirs, ours)
        if is_transposed(theirs):
            stand_ins[identity(ours)] = view = _buffer(f"{parameter.name}_transposed", ours.shape, like=theirs)
            views.append(tirx.DeclBuffer(view, data=parameter.data))
    root = substitute(scheduled.body, stand_ins)
    init, body = bodies_of(root)
    root = with_bodies(root, [init, [*views, *body]])
    result = tirx.PrimFunc([parameters[identity(each)] for each in original.params], root, attrs=original.attrs)
    # `is_scheduled` keeps dlight and DefaultGPUSchedule off it, and `op_pattern` Relax's FuseOps.
    attributes = dict(scheduled.without_attr("global_symbol").attrs)
    attributes |= {"tirx.is_scheduled": True, "op_pattern": _OPAQUE_PATTERN}
    return s_tir.Schedule(tvm.IRModule({name: result.with_attr(attributes)}))


def _parameter(theirs: Any, ours: Any) -> Any:
    """To a caller the same as `theirs`. Its extents are `ours`, whose type is wide enough for the padded indices."""
    name = re.sub(r"(?a)\W|^(?=\d|$)", "_", theirs.name)  # codegen prints a name as it is
    if is_transposed(theirs):
        return _buffer(name, list(ours.shape)[::-1], like=theirs, layout=theirs.ty.layout)
    return _buffer(name, ours.shape, like=theirs)


def _buffer(name: str, shape: Any, *, like: Any, layout: Any = None) -> Any:
    return tirx.decl_buffer(shape, like.dtype, name, data_alignment=like.data_alignment, layout=layout)


def _only_function(source: Any) -> tuple[str, tirx.PrimFunc]:
    if isinstance(source, tirx.PrimFunc):
        return "main", source
    mod = source if isinstance(source, tvm.IRModule) else as_module(source)
    functions = {str(symbol.name_hint): func for symbol, func in mod.functions.items()}
    names = sorted(name for name, func in functions.items() if isinstance(func, tirx.PrimFunc))
    if not names:
        raise InputError("the module holds no PrimFunc; for Relax, run LegalizeOps first")
    if len(functions) > 1:
        choices = " or ".join(f'mod["{name}"]' for name in names)
        raise InputError(f"the module holds {len(functions)} functions; pass the one that is the matmul: {choices}")
    return names[0], functions[names[0]]


def plan_for(func: tirx.PrimFunc, arch: str, path: str = "auto") -> tuple[Matmul, Plan]:
    """What `tensorize` would make of a function. Raises InputError as it does."""
    chosen_arch, wanted = parse_arch(arch), str(path).strip().lower()
    if wanted not in ("auto", *TensorPath):
        raise InputError(f"{path!r} is not a path; use one of auto, {', '.join(TensorPath)}")
    matmul = match_matmul(func)
    gemm = matmul.gemm
    if wanted == "auto":
        selection = select(gemm, chosen_arch)
        if selection.winner is None:
            able = [each for each in ARCHS if select(gemm, each).winner]
            remedy = f"build for {in_words(able)}" if able else "change the types"
            obstacle = selection.losers[TensorPath.MMA]
            raise InputError(f"no path takes {gemm.dtype} into {gemm.acc} on {chosen_arch} ({obstacle}); {remedy}")
        wanted = selection.winner
    chosen = plan(gemm, chosen_arch, TensorPath(wanted), may_pipeline=False)
    # Lowering goes by the target that a function is bound to, and would leave out the fences that wgmma needs.
    bound = func.attrs.get("target") if func.attrs else None
    if bound is not None and not may_have(bound, chosen.instruction.needs):
        raise InputError(f"the function's attribute target names a GPU with no {chosen.opcode}; remove it")
    return matmul, chosen
