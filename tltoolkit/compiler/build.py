"""From TIR to CUDA C++ and on to a kernel, with no GPU."""

from dataclasses import dataclass, replace
from typing import Any

import tvm
from tvm import s_tir, tirx
from tvm.tirx.build import split_host_device_mods

from tltoolkit.compiler.failures import explained, failing_pass, failing_statement
from tltoolkit.compiler.host_recording import record_host
from tltoolkit.compiler.kernel import Kernel
from tltoolkit.errors import InputError
from tltoolkit.isa.archs import parse_arch, parse_target
from tltoolkit.isa.features import Feature
from tltoolkit.stages.pipeline import create_pipeline
from tltoolkit.tir.compat.prelude import prepare_for_nvrtc
from tltoolkit.tir.compat.source_only import cuda_source
from tltoolkit.tir.compat.versions import require_tested_tvm
from tltoolkit.tir.events import ptx_opcodes
from tltoolkit.tir.ir import collect, op_name


class NoKernelError(InputError):
    """Lowering went through, and left nothing for the GPU."""


@dataclass(frozen=True)
class Lowered:
    host: tvm.IRModule
    device: tvm.IRModule
    cuda: str


def as_module(source: Any) -> tvm.IRModule:
    if isinstance(source, s_tir.Schedule):
        source = source.mod
    if isinstance(source, tirx.PrimFunc):
        source = tvm.IRModule({"main": source})
    if not isinstance(source, tvm.IRModule):
        raise InputError(f"expected a PrimFunc, IRModule or Schedule, not {type(source).__name__}")
    functions = dict(source.functions.items())
    if not functions or not all(isinstance(func, tirx.PrimFunc) for func in functions.values()):
        raise InputError("the module must hold PrimFuncs and nothing else; pass the PrimFunc that you want built")
    if not any(func.attrs and "global_symbol" in func.attrs for func in functions.values()):
        functions = {name: func.with_attr("global_symbol", name.name_hint) for name, func in functions.items()}
    return tvm.IRModule(functions, attrs=source.attrs)


def target_for(mod: tvm.IRModule, target: str) -> str:
    """`target`, with the suffix `a` if it has none and the module uses an instruction that needs one."""
    arch = parse_arch(target)
    if target != str(arch) or not arch.suffixes:
        return target
    calls = [call for func in mod.functions.values() for call in collect(func, tvm.ir.Call)]
    used = set()
    if any(op_name(call) == "ptx.setmaxnreg" for call in calls):
        used.add(Feature.SETMAXNREG)
    if any(opcode.startswith("wgmma") for call in calls for opcode in ptx_opcodes(call)):
        used.add(Feature.WGMMA)
    return arch.target_with(used)


def lower(mod: tvm.IRModule, target_name: str, tir_pipeline: str | None = None) -> Lowered:
    """Run our pipeline, or the one named, and TVM's CUDA codegen."""
    require_tested_tvm()
    target = tvm.target.Target({"kind": "cuda", "arch": target_name}, host="llvm")
    try:
        lowering, _, finalize_device = tirx.get_tir_pipeline(tir_pipeline) if tir_pipeline else create_pipeline()
    except ValueError:
        raise InputError(f"TVM has no pipeline named {tir_pipeline!r}; its own are 's_tir' and 'tirx'") from None

    def run_passes() -> tuple[tvm.IRModule, tvm.IRModule, tvm.IRModule, tvm.target.Target]:
        host, devices = split_host_device_mods(lowering(tirx.transform.BindTarget(target)(mod)))
        if len(devices) != 1:
            raise NoKernelError("the function launches no kernel; bind its loops to threads, or tensorize it first")
        ((device_target, device),) = devices.items()
        return host, device, finalize_device()(device), device_target

    with target:
        with explained(lambda: failing_pass(run_passes)):
            host, device, finalized, device_target = run_passes()
        with explained(lambda: failing_statement(finalized, device_target)):
            source = cuda_source(finalized, device_target)
    return Lowered(host, device, prepare_for_nvrtc(source))


def build(func: Any, arch: str, *, tir_pipeline: str | None = None) -> Kernel:
    """Lower a PrimFunc, IRModule or Schedule with our passes, and compile it for `arch`. Needs no GPU.

    The kernel knows its launch, so `kernel.simulate(*arrays)` runs it on the CPU.

    `tir_pipeline="s_tir"` or `"tirx"` lowers with TVM's own pipeline instead, for comparison.

    A target gets its suffix, as in `sm_90a`, if the function uses wgmma or setmaxnreg and the architecture has it.
    Raises InputError for a bad argument, and CompileError if TVM, NVRTC or ptxas refuses the function.
    """
    mod = as_module(func)
    target = target_for(mod, parse_target(arch))
    lowered = lower(mod, target, tir_pipeline)
    return replace(Kernel.compile(lowered.cuda, target), _programs=record_host(mod, lowered.host))
