"""Carry out a function's launches on a GPU, with PyTorch's or CuPy's tensors."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from numbers import Number
from typing import Any

import numpy as np

from tltoolkit.compiler.host_program import HostProgram
from tltoolkit.compiler.host_running import MapArgument, Pointer, TensorLayout, require_count, run_host_program
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.gpu import driver
from tltoolkit.gpu.modules import GpuCode
from tltoolkit.gpu.tensors import Library, library_of
from tltoolkit.isa.archs import VECTOR_BYTES

_MOST_SHAPES = 256
_MOST_ADDRESSES = 1024
_WORKSPACE_ALIGNMENT = 256


class _Call:
    """A function's launches for tensors of given shapes on one device, wherever they lie."""

    def __init__(self, program: HostProgram, code: GpuCode, device: int, arguments: Sequence[object]) -> None:
        run = run_host_program(program, arguments)
        if flags := [flag for step in run.steps for flag in step.other_flags]:
            raise UndecidedError(f"{program.name} launches with {flags[0]}, which only TVM's own runtime can do")
        self.device, self._steps = device, run.steps
        self._names = [each.name for each in program.parameters] + [each.name for each in run.workspaces]
        self._positions = [at for at, each in enumerate(program.parameters) if each.is_buffer]
        # All workspaces lie in one allocation.
        sizes = (each.size_bytes + -each.size_bytes % _WORKSPACE_ALIGNMENT for each in run.workspaces)
        *starts, self.workspace_bytes = accumulate(sizes, initial=0)
        self._starts = dict(enumerate(starts, len(arguments)))
        with driver.on_device(device):
            self._functions = [code.function(device, step.launch) for step in run.steps]

    def prepare(self, workspace: int, *tensors: int) -> list[driver.PreparedLaunch]:
        """For these addresses."""
        addresses = dict(zip(self._positions, tensors, strict=True))
        for at, address in addresses.items():
            if address % VECTOR_BYTES:
                raise InputError(
                    f"{self._names[at]} must be aligned to {VECTOR_BYTES} bytes, and starts at {address:#x}; "
                    "give a copy of it"
                )
        addresses |= {at: workspace + start for at, start in self._starts.items()}
        return [
            driver.PreparedLaunch(function, step.launch, [self._packed(each, addresses) for each in step.values])
            for function, step in zip(self._functions, self._steps, strict=True)
        ]

    def _packed(self, value: Any, addresses: dict[int, int]) -> Any:
        if isinstance(value, Pointer):
            return driver.word(addresses[value.buffer] + value.offset_bytes)
        if isinstance(value, MapArgument):
            try:
                return driver.encode_tiled(value.tiled, addresses[value.data.buffer] + value.data.offset_bytes)
            except driver.RefusedError:
                raise InputError(
                    f"CUDA refuses the tensor map of {self._names[value.data.buffer]}: {value.tiled}"
                ) from None
        return driver.word(value if isinstance(value, int) else int.from_bytes(np.asarray(value).tobytes(), "little"))


class GpuFunction:
    """Remembers its latest calls: what the host code does by shapes and numbers, and the launches by addresses."""

    def __init__(self, program: HostProgram, code: GpuCode) -> None:
        self.program, self.code = program, code
        self._buffers = [at for at, each in enumerate(program.parameters) if each.is_buffer]
        self._numbers = [at for at, each in enumerate(program.parameters) if not each.is_buffer]
        self._call_for = lru_cache(_MOST_SHAPES)(self._new_call)
        self._launches_for = lru_cache(_MOST_ADDRESSES)(_Call.prepare)

    def __call__(self, arguments: Sequence[Any]) -> None:
        require_count(self.program, arguments)
        tensors = [arguments[at] for at in self._buffers]
        library = self._library(tensors)
        numbers = [self._number(at, arguments[at]) for at in self._numbers]
        call = self._call_for(library, tuple(map(library.signature, tensors)), tuple(numbers))
        stream = library.current_stream(call.device)
        with driver.on_device(call.device):
            # It goes back to the library's allocator on return, which hands it out again only in this stream's order.
            _owner, workspace = library.allocate(call.device, call.workspace_bytes) if call.workspace_bytes else (0, 0)
            try:
                for launch in self._launches_for(call, workspace, *map(library.address, tensors)):
                    launch(stream)
            except driver.RefusedError as error:
                raise InputError(f"{self.program.name} cannot run with these arguments: {error}") from None

    def _library(self, tensors: Sequence[object]) -> Library:
        libraries = list(map(library_of, map(type, tensors)))
        if not libraries:
            raise InputError(f"{self.program.name} takes no tensor, so nothing says on which GPU to run it")
        if (first := libraries[0]) and libraries.count(first) == len(libraries):
            return first
        at = (
            libraries.index(None)
            if None in libraries
            else next(at for at, each in enumerate(libraries) if each != first)
        )
        names, given = [self.program.parameters[at].name for at in self._buffers], type(tensors[at])
        if libraries[at]:
            raise InputError(
                f"{names[0]} and {names[at]} are tensors of different libraries; give all as PyTorch's or CuPy's"
            )
        advice = "; kernel.simulate runs it on the CPU" if issubclass(given, np.ndarray) else ""
        kind = f"{given.__module__}.{given.__name__}".removeprefix("builtins.")
        raise InputError(f"{names[at]} must be a PyTorch or CuPy tensor on a GPU, not a {kind}{advice}")

    def _number(self, position: int, value: object) -> tuple[object, str]:
        """With its spelling, because 1 equals 1.0, and 0.0 equals -0.0."""
        if not isinstance(value, Number | np.generic):
            name, dtype, _ = self.program.parameters[position]
            raise InputError(f"{name} is {dtype}, and cannot be given a {type(value).__name__}")
        return value, repr(value)

    def _new_call(self, library: Library, signatures: Sequence[Any], numbers: Sequence[tuple[object, str]]) -> _Call:
        arguments = {at: value for at, (value, _) in zip(self._numbers, numbers, strict=True)}
        devices: dict[int, str] = {}
        for at, signature in zip(self._buffers, signatures, strict=True):
            name = self.program.parameters[at].name
            tensor = library.describe(signature, name)
            devices.setdefault(tensor.device, name)
            arguments[at] = TensorLayout(tensor.dtype, tensor.shape, None if tensor.is_dense else tensor.strides)
        if len(devices) > 1:
            places = " and ".join(f"{name} is on GPU {device}" for device, name in devices.items())
            raise InputError(f"{places}; all tensors must be on one")
        return _Call(self.program, self.code, next(iter(devices)), [arguments[at] for at in sorted(arguments)])
