"""Triton, with Gluon: a driver whose launcher runs the PTX on the card."""

import importlib
import itertools
import threading
from collections.abc import Callable
from typing import Any

from tltoolkit.emulation import imports, maps, records
from tltoolkit.emulation.card import Code
from tltoolkit.emulation.driver.runtime import start_serving
from tltoolkit.emulation.frameworks import triton_tuning
from tltoolkit.emulation.frameworks.triton_launcher import LoadedKernel, TritonLauncher
from tltoolkit.emulation.properties import properties
from tltoolkit.emulation.seams import Framework, around, refusing, replace, returning
from tltoolkit.emulation.settings import settings
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.toolchain.cubin import read_cubin

_TESTED = ("3.8", "3.9")
_REGISTERS_AT_ONCE = 8
_WARPS_AT_ONCE = 4
_L2_PROMOTION = 2


def serve(triton: Any) -> None:
    framework = Framework("Triton", triton.__version__, _TESTED)
    start_serving()  # without PyTorch, a program allocates through the driver
    with framework.seams():
        nvidia = importlib.import_module("triton.backends.nvidia.driver")
        utilities = _Utilities()
        replace(nvidia, "CudaUtils", lambda: utilities)
        replace(nvidia, "CudaLauncher", lambda source, metadata: TritonLauncher(framework, nvidia, source, metadata))
        replace(nvidia.CudaDriver, "is_active", staticmethod(returning(True)))
        around(triton.compiler.CompiledKernel, "_init_handles", utilities.load)
        imports.after_import("triton.runtime.interpreter", _refuse_interpreter)
        triton_tuning.serve(triton, framework)
        replace(triton._C.libtriton.nvidia.cublas, "CublasLt", _Blas)


def _refuse_interpreter(interpreter: Any) -> None:
    interpreter.GridExecutor.__call__ = refusing(
        "Triton's interpreter", "unset TRITON_INTERPRET to have kernels checked"
    )


class _Utilities:
    """In place of Triton's C module for CUDA."""

    def __init__(self) -> None:
        self.functions: dict[int, LoadedKernel] = {}
        self._numbers, self._loading = itertools.count(1), threading.local()
        self.get_current_device = self.get_default_stream = returning(0)
        self.set_current_device = self.set_printf_fifo_size = returning(None)
        self.is_stream_capturing = returning(False)

    def load(self, original: Callable[[Any], None], kernel: Any) -> None:
        """`load_binary` is given only the cubin."""
        self._loading.kernel = kernel
        try:
            original(kernel)
        finally:
            self._loading.kernel = None

    def load_binary(self, name: str, cubin: bytes, _shared: int, _device: int) -> tuple[int, ...]:
        compiled, gpu = getattr(self._loading, "kernel", None), properties()
        if compiled is None or "ptx" not in compiled.asm:
            records.refuse("a Triton kernel that has no PTX")
        paths = [str(path) for each, path in getattr(compiled, "metadata_group", {}).items() if each.endswith(".ptx")]
        self.functions[number := next(self._numbers)] = LoadedKernel(Code(compiled.asm["ptx"], [*paths, name][0]), name)
        resources = read_cubin(cubin, name).kernels[name]
        registers = resources.registers or 1
        warps = gpu.regs_per_multiprocessor // (WARP_THREADS * (registers + -registers % _REGISTERS_AT_ONCE))
        threads = min(gpu.max_threads_per_block, (warps - warps % _WARPS_AT_ONCE) * WARP_THREADS)
        return number, number, registers, resources.stack_bytes // 4, threads

    def unload_module(self, number: int) -> None:
        self.functions.pop(number, None)

    def get_device_capability(self, _device: int = 0) -> tuple[int, int]:
        return properties().major, properties().minor

    def get_device_properties(self, _device: int = 0) -> dict[str, int]:
        gpu = properties()
        return {
            "max_shared_mem": gpu.shared_memory_per_block_optin,
            "max_num_regs": gpu.regs_per_multiprocessor,
            "multiprocessor_count": gpu.multi_processor_count,
            "warpSize": gpu.warp_size,
            "sm_clock_rate": gpu.clock_rate,
            "mem_clock_rate": gpu.memory_clock_rate,
            "mem_bus_width": gpu.memory_bus_width,
        }

    def cuOccupancyMaxActiveClusters(self, _function: int, shared_bytes: int, *cluster: int) -> int:
        x, y, z = (*cluster, 1, 1)[:3]
        shape = LaunchShape((x, y, z), (4 * WARP_THREADS, 1, 1), (x, y, z), shared_bytes)
        return shape.resident_clusters(settings().arch, settings().multiprocessors, shared_bytes)

    def fill_tma_descriptor_tiled(
        self, address: int, swizzle: int, element_bytes: int, dtype: int, *sizes_and_padding: Any
    ) -> bytes:
        """Triton gives sizes outermost first, and strides in elements."""
        box, shape, strides, padding = sizes_and_padding
        tensor = dtype, address, shape[::-1], [element_bytes * each for each in strides[-2::-1]]
        return maps.encode_tiled(*tensor, box[::-1], [1] * len(box), 0, swizzle, _L2_PROMOTION, padding)

    fill_tma_descriptor = fill_tma_descriptor_tiled

    def fill_tma_descriptor_im2col(
        self, address: int, swizzle: int, element_bytes: int, dtype: int, *sizes_and_padding: Any
    ) -> bytes:
        (pixels, channels), shape, strides, padding, lower, upper, steps = sizes_and_padding
        tensor = dtype, address, shape[::-1], [element_bytes * each for each in strides[-2::-1]]
        window = lower[::-1], upper[::-1], channels, pixels, steps[::-1]
        return maps.encode_im2col(*tensor, *window, 0, swizzle, _L2_PROMOTION, padding)


class _Blas:
    """Triton's wrapper of cuBLASLt, which its tutorials and tests take as their reference. `b` is transposed."""

    def __init__(self, _workspace: object) -> None:
        records.note("Triton's cuBLAS wrapper was computed by PyTorch on the CPU")

    def matmul(self, a: Any, b: Any, result: Any) -> None:
        result.copy_(a.float() @ b.float().T)

    def gemm(self, a: Any, b: Any, c: Any, result: Any, alpha: float, beta: float) -> None:
        result.copy_(alpha * (a.float() @ b.float().T) + beta * c.float())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        records.refuse(f"{name} of Triton's cuBLAS wrapper")
