"""Apache TVM. Its own runtime, with the Relax virtual machine, calls the stand-in driver."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from math import prod
from typing import Any

from tltoolkit.emulation import imports, timing
from tltoolkit.emulation.driver import modules
from tltoolkit.emulation.driver.launch_calls import current_call
from tltoolkit.emulation.driver.runtime import host_code
from tltoolkit.emulation.seams import Framework, around, returning
from tltoolkit.emulation.settings import settings
from tltoolkit.isa.features import Feature
from tltoolkit.sim.names import View
from tltoolkit.tir.compat.prelude import prepare_for_nvrtc
from tltoolkit.toolchain import nvrtc, ptxas, wheels

_TESTED = ("0.27",)
_CUDA = 2
"""In DLPack."""
_CALLBACK = "tvm_callback_cuda_compile"


def serve(tvm: Any) -> None:
    if "tilelang" in sys.modules:  # it has a TVM of its own
        return
    framework = Framework("TVM", tvm.__version__, _TESTED)
    wheels.FURTHER_FOLDERS += settings().wheel_folders
    with framework.seams():
        ffi, nvcc = (importlib.import_module(each) for each in ("tvm_ffi", "tvm.support.nvcc"))
        if not tvm.runtime.enabled("cuda"):
            framework.refuse("this build has no CUDA runtime, or that did not load")
        if not ffi.get_global_func(_CALLBACK, allow_missing=True):
            framework.refuse(f"it has no {_CALLBACK}")
        ffi.register_global_func(_CALLBACK, lambda code: _compile(tvm, nvcc, str(code)), override=True)
        around(tvm.runtime.Module, "time_evaluator", lambda *_, **__: _evaluator(tvm))
        for owner in (tvm.runtime.Executable, tvm.runtime.Module):
            around(owner, "__call__", partial(_call, ffi))
        around(tvm.runtime.Executable, "__getitem__", lambda find, *which: partial(_call, ffi, find(*which)))
    imports.after_import("tvm.runtime.vm", partial(_serve_virtual_machine, framework, ffi))


def _call(ffi: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    __tracebackhide__ = True
    tensors = [each for each in arguments if hasattr(each, "__dlpack__") and each.__dlpack_device__()[0] == _CUDA]
    with host_code(_view(each if isinstance(each, ffi.Tensor) else ffi.convert(each)) for each in tensors):
        return function(*arguments)


def _serve_virtual_machine(framework: Framework, ffi: Any, vm: Any) -> None:
    """It carves tensors out of larger allocations. An instrument sees each call with its tensors."""

    def start(original: Callable[..., None], machine: Any, *arguments: Any, **options: Any) -> None:
        original(machine, *arguments, **options)
        machine.set_instrument(returning(0))

    def set_instrument(original: Callable[..., None], machine: Any, users: Callable[..., Any]) -> None:
        def instrument(function: object, name: str, is_before: bool, result: object, *arguments: Any) -> Any:
            tensors = [each for each in arguments if is_before and isinstance(each, ffi.Tensor)]
            current_call.views = list(map(_view, tensors))
            return users(function, name, is_before, result, *arguments)

        original(machine, instrument)

    with framework.seams():
        around(vm.VirtualMachine, "set_instrument", set_instrument)
        around(vm.VirtualMachine, "__init__", start)


def _view(tensor: Any) -> View:
    """Types narrower than a byte count in bytes."""
    bits, shape = tensor.dtype.bits * tensor.dtype.lanes, list(map(int, tensor.shape))
    if bits % 8:
        return View("", tensor.data_ptr(), 1, [-(-bits * prod(shape) // 8)], [1])
    return View("", tensor.data_ptr(), bits // 8, shape, list(map(int, tensor.strides)))


def _compile(tvm: Any, nvcc: Any, code: str) -> bytearray:
    """By the compiler that TVM would take. Where it has no NVRTC, that of our own environment stands in."""
    target, compiler = tvm.target.Target.current(allow_none=True), os.environ.get("TVM_CUDA_COMPILE_MODE", "nvrtc")
    arch = str(target.attrs["arch"]) if target and "arch" in target.attrs else settings().arch.target_with(Feature)
    if compiler.lower() != "nvrtc" or (find_spec("cuda") and find_spec("cuda.bindings")):
        ptx = bytes(nvcc.compile_cuda(code, "ptx", arch, compiler=compiler.lower())).decode().rstrip("\0")
        binary = ptx.encode()  # CUDA's driver takes PTX as well
    else:
        ptx = nvrtc.compile_cuda(prepare_for_nvrtc(code), arch)
        binary = ptxas.assemble(ptx, arch).cubin
    modules.remember_tvm(binary, ptx, code)
    return bytearray(binary)


def _evaluator(tvm: Any) -> Callable[..., Any]:
    return lambda *_: tvm.runtime.module.BenchmarkResult([timing.benchmark()])
