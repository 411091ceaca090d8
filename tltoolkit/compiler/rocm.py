"""The LLVM IR of a function for an AMD GPU, with no ROCm installed.

TVM's own LLVM compiles for AMD, but its codegen asks two global functions for ROCm's device libraries and linker.
Standing in for them changes the whole process, so that happens only in our workers.
"""

from typing import Any

import tvm
import tvm_ffi

from tltoolkit.compiler.build import NoKernelError, as_module
from tltoolkit.errors import CompileError, InputError, ToolkitError
from tltoolkit.stages.inject_warp_sync import wave_size
from tltoolkit.stages.pipeline import pipeline
from tltoolkit.workers import run_isolated

_TIMEOUT_SECONDS = 120

Job = tuple[tvm.IRModule, str, str | None]
"""A module, a processor such as `gfx942`, and the name of a pipeline to take in place of ours."""


def llvm_ir(func: Any, processor: str, *, tir_pipeline: str | None = None) -> str:
    """Lower a PrimFunc, IRModule or Schedule for a processor such as `gfx942`, and return its optimised LLVM IR."""
    job = (as_module(func), processor, tir_pipeline)
    ((_, outcome),) = run_isolated(llvm_ir_in_worker, [job], 1, _TIMEOUT_SECONDS)
    if isinstance(outcome, ToolkitError):
        raise outcome
    return outcome


def llvm_ir_in_worker(job: Job) -> str:
    """After this, the process can build nothing that runs on an AMD GPU."""
    mod, processor, tir_pipeline = job
    amdgcn = tvm.target.Target({"kind": "llvm", "mtriple": "amdgcn-amd-amdhsa"})
    if processor not in tvm.target.codegen.llvm_get_cpu_archlist(amdgcn):
        raise InputError(f"LLVM knows no AMD processor {processor}; use one such as gfx942 or gfx1100")
    tvm_ffi.register_global_func("tvm_callback_rocm_bitcode_path", list, override=True)
    tvm_ffi.register_global_func("tvm_callback_rocm_link", bytearray, override=True)
    options = {"kind": "rocm", "mcpu": processor, "thread_warp_size": wave_size(processor)}
    try:
        built = tvm.compile(mod, tvm.target.Target(options, host="llvm"), tir_pipeline=tir_pipeline or pipeline())
    except ToolkitError:
        raise
    except Exception as error:  # TVM's checks surface as many built-in types
        raise CompileError(f"TVM could not lower the function: {error}") from error
    if not built.mod.imports:
        raise NoKernelError("the function launches no kernel; bind its loops to threads")
    return str(built.mod.imports[0].inspect_source("llvm"))


def require_intrinsic(name: str) -> None:
    if not tvm.target.codegen.llvm_lookup_intrinsic_id(name):
        raise InputError(f"{name!r} is no intrinsic of LLVM; write a whole name, such as llvm.amdgcn.wave.barrier")
