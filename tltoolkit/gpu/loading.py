"""A result folder's kernels, loaded on the card with buffers of their own."""

import copy
from math import prod
from typing import Any, Self

import cupy
import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.folder import CUBIN, PTX, ResultFolder
from tltoolkit.evidence.launch import Argument, Launch, LaunchPlan, Matrix
from tltoolkit.gpu import device, driver
from tltoolkit.isa.archs import loadable_as, parse_target
from tltoolkit.isa.arrays import Array, numpy_dtype
from tltoolkit.isa.descriptors import TiledMap, tensor_map_type

_POISON = 0xFF
"""In every byte this is a NaN of each float type."""
_INTEGER_POISON = 0x80
"""Far from any sum that the inputs can make, which -1 is not."""


class Buffer:
    """An allocation of exactly the matrix's size, so that compute-sanitizer sees any access beyond it."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.dtype = matrix, numpy_dtype(matrix.dtype)
        self.size_bytes = prod(matrix.shape) * self.dtype.itemsize
        try:
            self._memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(self.size_bytes), 0)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise UndecidedError(f"the matrices do not fit on this card: {error}") from None
        self.pointer = int(self._memory.ptr)

    def upload(self, values: Array) -> None:
        contiguous = np.ascontiguousarray(values, self.dtype)
        self._memory.copy_from_host(contiguous.ctypes.data, self.size_bytes)

    def download(self) -> Array:
        values = np.empty(self.matrix.shape, self.dtype)
        self._memory.copy_to_host(values.ctypes.data, self.size_bytes)
        return values

    def copy_from(self, other: "Buffer") -> None:
        self._memory.copy_from_device_async(other._memory, self.size_bytes)

    def fill(self, byte: int) -> None:
        self._memory.memset_async(byte, self.size_bytes)

    def poison(self) -> None:
        self.fill(_INTEGER_POISON if self.dtype.kind == "i" else _POISON)


class LoadedPlan:
    """A cubin or PTX on the card, with a buffer for each matrix of its launch plan."""

    def __init__(self, image: bytes, plan: LaunchPlan) -> None:
        self._plan, self._module = plan, cupy.cuda.Module()
        self._module.load(image + b"\0")
        self._functions = {each.kernel: self._module.get_function(each.kernel).ptr for each in plan.launches}
        for launch in sorted(plan.launches, key=lambda each: each.shared_bytes):
            driver.allow(self._functions[launch.kernel], launch.shared_bytes, launch.cluster)
        self._workspaces = [Buffer(matrix) for matrix in plan.workspaces]
        for workspace in self._workspaces:
            workspace.fill(0)
        self._allocate()

    def _allocate(self) -> None:
        *self.inputs, self.output = map(Buffer, self._plan.buffers)
        self._buffers = {each.matrix.name: each for each in (*self.inputs, self.output, *self._workspaces)}
        self._launches = [self._prepare(launch) for launch in self._plan.launches]

    def _prepare(self, launch: Launch) -> driver.PreparedLaunch:
        def value(argument: Argument) -> Any:
            if argument.tensor_map is None:
                return driver.word(self._buffers[str(argument.buffer)].pointer)
            spec = launch.tensor_maps[argument.tensor_map]
            buffer = self._buffers[spec.buffer]
            dtype, steps = tensor_map_type(buffer.dtype.name, buffer.dtype.itemsize), (1,) * len(spec.dims)
            modes = 0, spec.swizzle_bytes, spec.l2_promotion_bytes
            tiled = TiledMap(dtype, spec.dims, spec.stride_bytes, spec.box, steps, *modes)
            return driver.encode_tiled(tiled, buffer.pointer)

        return driver.PreparedLaunch(self._functions[launch.kernel], launch, list(map(value, launch.arguments)))

    def duplicate(self) -> Self:
        """The same kernels and workspaces, with copies of the inputs and an output of its own."""
        other = copy.copy(self)
        other._allocate()
        for new, old in zip(other.inputs, self.inputs, strict=True):
            new.copy_from(old)
        return other

    def enqueue(self) -> None:
        """On CuPy's current stream."""
        for launch in self._launches:
            launch(cupy.cuda.get_current_stream().ptr)

    def run(self, *inputs: Array) -> Array:
        """Run once into a poisoned output, so that an element that is never written shows."""
        for buffer, values in zip(self.inputs, inputs, strict=True):
            buffer.upload(values)
        self.output.poison()
        self.enqueue()
        device.finish()
        return self.output.download()


class LoadedFolder(LoadedPlan):
    """A result folder's cubin if the card is of its architecture, else its PTX."""

    def __init__(self, folder: ResultFolder) -> None:
        evidence, plan = folder.evidence, folder.launch_plan()
        card = device.card_arch()
        self.loaded_as = loadable_as(parse_target(evidence.target), card)
        if self.loaded_as is None:
            raise UndecidedError(f"code for {evidence.target} cannot run on this {card} card")
        if max(each.shared_bytes for each in plan.launches) > device.attribute("MaxSharedMemoryPerBlockOptin"):
            raise UndecidedError(
                f"this {card} card has too little shared memory for a kernel tiled for {evidence.arch}"
            )
        is_native = self.loaded_as == "cubin"
        self.provenance = (
            f"ran the {evidence.target} cubin"
            if is_native
            else f"ran {evidence.target} PTX by JIT on {card}, not on {evidence.arch} hardware"
        )
        super().__init__(folder.read(CUBIN if is_native else PTX), plan)
