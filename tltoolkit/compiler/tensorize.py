"""Schedule a user's own matmul onto the Tensor Cores."""

from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.compiler.build import as_module
from tltoolkit.errors import InputError
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.stages.tensorize_matmuls import Variant, Wishes, planned, replacement


def tensorize(func: Any, arch: str, path: str = "auto") -> s_tir.Schedule:
    """Schedule a matmul for `arch`, on `wmma`, `mma`, `wgmma` or the path that selection prefers.

    `func` is a PrimFunc, or an IRModule or Schedule with one. It may have batches, symbolic extents, and elementwise
    work before and after its sum. It is not changed: the result is a new schedule of a function with the same name,
    parameters and attributes. The pipelined Hopper kernel is no schedule; `TensorizeMatmuls` gives that.

    float32 inputs are truncated to tf32, which biases each product towards zero. Raises InputError, saying what could
    not be matched or honoured, or which limit is in the way.
    """
    name, original = _only_function(func)
    return s_tir.Schedule(tvm.IRModule({name: replacement(original, variants_for(original, arch, path))}))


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


def variants_for(func: tirx.PrimFunc, arch: str, path: str = "auto") -> list[Variant]:
    """What `tensorize` would make of a function. Raises InputError as it does."""
    chosen_arch, wanted = parse_arch(arch), str(path).strip().lower()
    if wanted not in ("auto", *TensorPath):
        raise InputError(f"{path!r} is not a path; use one of auto, {', '.join(TensorPath)}")
    return planned(func, Wishes(chosen_arch, None if wanted == "auto" else TensorPath(wanted), may_pipeline=False))
