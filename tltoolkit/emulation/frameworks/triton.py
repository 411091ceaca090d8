"""Triton, with Gluon: a driver whose launcher runs the PTX on the card."""

import importlib
import inspect
import itertools
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tltoolkit.emulation import imports, maps, records, streams
from tltoolkit.emulation.card import Code, card
from tltoolkit.emulation.driver.runtime import start_serving
from tltoolkit.emulation.frameworks import triton_tuning
from tltoolkit.emulation.heap import HEAP
from tltoolkit.emulation.properties import properties
from tltoolkit.emulation.seams import Framework, around, refusing, replace, returning
from tltoolkit.emulation.settings import settings
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.ptx.layout import size_bytes
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.names import Names, View
from tltoolkit.toolchain.cubin import read_cubin

_TESTED = ("3.8", "3.9")
_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}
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
        replace(nvidia, "CudaLauncher", lambda source, metadata: _Launcher(framework, nvidia, source, metadata))
        replace(nvidia.CudaDriver, "is_active", staticmethod(returning(True)))
        around(triton.compiler.CompiledKernel, "_init_handles", utilities.load)
        imports.after_import("triton.runtime.interpreter", _refuse_interpreter)
        triton_tuning.serve(triton, framework)
        replace(triton._C.libtriton.nvidia.cublas, "CublasLt", _Blas)


def _refuse_interpreter(interpreter: Any) -> None:
    interpreter.GridExecutor.__call__ = refusing(
        "Triton's interpreter", "unset TRITON_INTERPRET to have kernels checked"
    )


@dataclass
class _Function:
    code: Code
    name: str


class _Utilities:
    """In place of Triton's C module for CUDA."""

    def __init__(self) -> None:
        self.functions: dict[int, _Function] = {}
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
        self.functions[number := next(self._numbers)] = _Function(Code(compiled.asm["ptx"], [*paths, name][0]), name)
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


class _Launcher:
    def __init__(self, framework: Framework, nvidia: Any, source: Any, metadata: Any) -> None:
        self._framework, self._nvidia, self._metadata = framework, nvidia, metadata
        with framework.seams():
            self._signature = dict(source.signature)
            self._functions: dict[int, _Function] = nvidia.CudaUtils().functions
            self._allocation = importlib.import_module("triton.runtime._allocation")
            self._threads, self._blocks = WARP_THREADS * metadata.num_warps, metadata.num_ctas
        self._scratches = [
            (kind, allocator, getattr(metadata, f"{kind}_scratch_size", 0))
            for kind, allocator in (("global", "_allocator"), ("profile", "_profile_allocator"))
        ]
        if "gsan" in str(getattr(metadata, "instrumentation_mode", "")):
            records.refuse("Triton's global sanitizer")

    def __call__(self, x: int, y: int, z: int, stream: int, number: int, _packed: object, *rest: Any) -> None:
        __tracebackhide__ = True
        about, on_enter, on_exit, *given = rest
        if len(given) != len(self._signature) or number not in self._functions:
            self._framework.refuse("its launcher is called with other arguments")
        if on_enter is not None:
            on_enter(about)
        descriptors = iter(getattr(self._metadata, "tensordesc_meta", None) or ())
        flat = [
            part
            for (name, kind), value in zip(self._signature.items(), given, strict=True)
            for part in self._flattened(name if isinstance(name, str) else f"argument {name}", kind, value, descriptors)
        ]
        scratch = self._scratch(x * y * z * self._blocks, stream)
        if x * y * z > 0 and not triton_tuning.trial.only_compiles:
            streams.launches_on(stream or 0)
            self._launch(self._functions[number], (x * self._blocks, y, z), flat, scratch)
        if on_exit is not None:
            on_exit(about)

    def _launch(self, function: _Function, grid: Sequence[int], flat: list[Any], scratch: list[Any]) -> None:
        __tracebackhide__ = True
        kernel = card().kernel(function.code, function.name)
        if not 0 <= len(kernel.parameters) - len(flat) <= len(scratch):
            self._framework.refuse(f"{function.name} has {len(kernel.parameters)} parameters for {len(flat)} arguments")
        arguments, views = [], {}
        for at, (parameter, (value, view)) in enumerate(zip(kernel.parameters, flat + scratch, strict=False)):
            size = size_bytes(parameter) or 0
            arguments.append(value if isinstance(value, bytes) else (value % 256**size).to_bytes(size, "little"))
            if view:
                views[at] = view
        shape = LaunchShape.of(kernel, grid, self._threads, self._blocks, self._metadata.shared)
        names = Names(views, has_programs=True)
        card().launch(function.code, function.name, arguments, shape, names, triton_tuning.trial.configuration)

    def _scratch(self, blocks: int, stream: int) -> list[tuple["_Address", View | None]]:
        """The two pointers that Triton appends."""
        pointers = []
        for kind, name, block_bytes in self._scratches:
            size, memory = blocks * block_bytes, None
            if size > 0:
                with self._framework.seams():
                    allocate = getattr(self._allocation, name).get()
                    alignment = getattr(self._metadata, f"{kind}_scratch_align")
                    if kind == "profile" and not self._allocation.has_profile_allocator():
                        allocate = importlib.import_module(
                            "triton"
                        ).runtime.driver.active.allocate_default_profile_scratch
                memory = allocate(size, alignment, stream)
            pointers.append(_pointer(f"Triton's {kind} scratch", memory))
        return pointers

    def _flattened(
        self, name: str, kind: Any, value: Any, descriptors: Iterator[Any]
    ) -> Iterator[tuple[int | bytes, View | None]]:
        """What an argument becomes among the kernel's parameters."""
        if isinstance(kind, tuple):
            fields = [f".{each}" for each in getattr(value, "_fields", ())] or [f"[{at}]" for at in range(len(kind))]
            for field, inner, part in zip(fields, kind, value, strict=True):
                yield from self._flattened(name + field, inner, part, descriptors)
        elif kind.startswith("tensordesc"):
            with self._framework.seams():
                expand = self._nvidia.make_tensordesc_arg
            first, *sizes = expand(*(value, next(descriptors, None), None)[: len(inspect.signature(expand).parameters)])
            address, view = _pointer(name, value.base)
            yield first if isinstance(first, bytes) else address, view
            yield from ((int(each), None) for each in sizes)
        elif kind.startswith("*"):
            yield _pointer(name, value)
        elif kind == "bf16":
            yield _packed("<f", value)[2:], None  # Triton cuts it off too
        elif kind in _FLOATS:
            yield _packed(_FLOATS[kind], value), None
        elif kind != "constexpr":
            yield value if isinstance(value, bytes) else int(value), None


class _Address(int):
    """Keeps its memory alive."""

    owner: object = None


def _packed(form: str, value: float) -> bytes:
    try:
        return struct.pack(form, value)
    except OverflowError:
        return struct.pack(form, value * float("inf"))


def _pointer(name: str, value: Any) -> tuple[_Address, View | None]:
    if value is not None and not isinstance(value, int) and not hasattr(value, "data_ptr"):
        raise TypeError(f"Pointer argument {name} must be either uint64 or have data_ptr method")
    address = _Address(value.data_ptr() if hasattr(value, "data_ptr") else value or 0)
    address.owner, allocation = value, HEAP.find(address)
    if address and not allocation and not isinstance(value, int):
        raise ValueError(f"Pointer argument cannot be accessed from Triton (cpu tensor?): {name}")
    tensor = getattr(value, "base", value)  # `triton.reinterpret` wraps one
    if not address or not allocation:
        is_empty = hasattr(tensor, "stride")
        return address, View(name, 0, tensor.element_size(), list(tensor.shape), tensor.stride()) if is_empty else None
    if not hasattr(tensor, "stride"):
        room = allocation.address + allocation.locate()[1] - address
        return address, View(f"bytes of {name}", int(address), 1, [max(0, room)], [1])
    return address, View(name, int(address), tensor.element_size(), list(tensor.shape), tensor.stride())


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
