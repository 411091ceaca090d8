"""Compile a Relax model, with its matmuls on the Tensor Cores."""

from typing import Any

import tvm
from tvm import relax
from tvm.relax.backend.cuda import pipeline as cuda_passes

from tltoolkit.compiler.build import target_for
from tltoolkit.errors import CompileError, InputError, ToolkitError
from tltoolkit.isa.archs import MAX_BLOCK_THREADS, parse_arch, parse_target
from tltoolkit.stages.pipeline import pipeline
from tltoolkit.stages.tensorize_matmuls import TensorizeMatmuls
from tltoolkit.tir.compat.versions import require_tested_tvm
from tltoolkit.tir.graph.attention import SplitAttention
from tltoolkit.tir.graph.transposes import FuseTransposedWeights
from tltoolkit.tir.ir import collect

_STATIC_SHARED_BYTES = 48 * 1024
"""What dlight may use: it declares shared memory statically."""


def cuda_target(name: str) -> tvm.target.Target:
    limits = {"max_shared_memory_per_block": _STATIC_SHARED_BYTES, "max_threads_per_block": MAX_BLOCK_THREADS}
    return tvm.target.Target({"kind": "cuda", "arch": name, **limits}, host="llvm")


def has_relax(mod: Any) -> bool:
    return isinstance(mod, tvm.IRModule) and any(isinstance(each, relax.Function) for each in mod.functions.values())


def has_operators(mod: Any) -> bool:
    """Whether it is a Relax module that is yet to be legalised. TVM makes reshapes again afterwards, as views."""
    if not has_relax(mod):
        return False
    functions = [each for each in mod.functions.values() if isinstance(each, relax.Function)]
    operators = [call.op for call in collect(functions, tvm.ir.Call) if isinstance(call.op, tvm.ir.Op)]
    return any(each.name != "relax.reshape" and each.get_attr("FLegalize") is not None for each in operators)


def _legalising(target: tvm.target.Target) -> tuple[list[Any], Any]:
    """TVM's own passes for CUDA up to the last, and the last, which is dlight."""
    *fusing, dlight = cuda_passes.legalize_passes(target)
    before, after = [SplitAttention(), FuseTransposedWeights()], relax.transform.DeadCodeElimination()
    return [*cuda_passes.library_dispatch_passes(target), *before, *fusing, after], dlight


def fused(mod: tvm.IRModule, arch: str) -> tvm.IRModule:
    """The module as `TensorizeMatmuls` gets it: legalised to TIR, and fused."""
    with cuda_target(str(parse_arch(arch))) as target:
        return tvm.transform.Sequential(_legalising(target)[0])(mod)


def with_default_schedules(mod: tvm.IRModule, arch: str) -> tvm.IRModule:
    """dlight on what is not yet scheduled. It reads an arch as a number, so it must not see the suffix of `sm_90a`."""
    with cuda_target(str(parse_arch(arch))) as target:
        return _legalising(target)[1](mod)


def compile(mod: Any, arch: str, *, multiprocessors: int | None = None, tf32: bool = False) -> Any:
    """Compile a Relax module, as it was exported, to an executable for `relax.VirtualMachine`. Needs no GPU.

    `TensorizeMatmuls`, whose options these are, takes the matmuls, and TVM's dlight the other functions. All are
    lowered with our pipeline. On Hopper the target becomes `sm_90a` if a kernel uses wgmma.

    Raises InputError for a bad argument, and CompileError if TVM refuses the module.
    """
    tensorize_matmuls: Any = TensorizeMatmuls(arch, multiprocessors=multiprocessors, tf32=tf32)
    if not has_relax(mod):
        given = "a module with no Relax function" if isinstance(mod, tvm.IRModule) else type(mod).__name__
        hint = "of what export_tvm returns, pass the first" if isinstance(mod, tuple) else "tltoolkit.build takes TIR"
        raise InputError(f"expected an IRModule with a Relax function, not {given}; {hint}")
    require_tested_tvm()
    try:
        scheduled = with_default_schedules(tensorize_matmuls(fused(mod, arch)), arch)
        target = cuda_target(target_for(scheduled, parse_target(arch)))
        lowering = [*cuda_passes.dataflow_lower_passes(target), *cuda_passes.finalize_passes(target)]
        with target:  # where there is a driver, TVM compiles the CUDA at once, for the target in scope
            return tvm.compile(
                scheduled, target, relax_pipeline=tvm.transform.Sequential(lowering), tir_pipeline=pipeline()
            )
    except ToolkitError:
        raise
    except Exception as error:  # TVM's checks surface as many built-in types
        remedy = "`tltoolkit trace FILE` shows each of its functions"
        raise CompileError(f"TVM could not compile the module ({remedy}): {str(error).strip()}") from error
