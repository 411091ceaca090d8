"""From the arguments of a Triton launch to the bytes of the kernel's parameters, and their names."""

import importlib
import inspect
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tltoolkit.emulation import records, streams
from tltoolkit.emulation.card import Code, card
from tltoolkit.emulation.frameworks import triton_tuning
from tltoolkit.emulation.heap import HEAP
from tltoolkit.emulation.seams import Framework
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.ptx.layout import size_bytes
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.names import Names, View

_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}


@dataclass
class LoadedKernel:
    code: Code
    name: str


class TritonLauncher:
    def __init__(self, framework: Framework, nvidia: Any, source: Any, metadata: Any) -> None:
        self._framework, self._nvidia, self._metadata = framework, nvidia, metadata
        with framework.seams():
            self._signature = dict(source.signature)
            self._functions: dict[int, LoadedKernel] = nvidia.CudaUtils().functions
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

    def _launch(self, function: LoadedKernel, grid: Sequence[int], flat: list[Any], scratch: list[Any]) -> None:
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
        return address, View(f"bytes of {name}", int(address), 1, [allocation.bytes_from(address)], [1])
    return address, View(name, int(address), tensor.element_size(), list(tensor.shape), tensor.stride())
