"""The executor for Python callers: `simulate`, which copies its arrays, and `Device`, which does not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tltoolkit.errors import InputError
from tltoolkit.inputs import BuildOptions, Input, read_object
from tltoolkit.isa.archs import DEFAULT_TARGET, loadable_as, parse_arch, parse_target
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.features import Feature
from tltoolkit.ptx.model import Function, Module
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.arguments import require_list
from tltoolkit.sim.executor import Executor, arch_for, choose_kernel
from tltoolkit.sim.host_arrays import copy_arguments, in_place
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.options import MAX_STEPS, MOST_MULTIPROCESSORS, RunOptions
from tltoolkit.sim.running import Simulation


def simulate(
    ptx: object,
    arguments: Sequence[object],
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    cluster: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    kernel: str | None = None,
    max_steps: int = MAX_STEPS,
    arch: str | None = None,
    schedules: int | None = None,
    seed: int = 0,
    profile: bool = False,
) -> Simulation:
    """Run a kernel on the CPU, and report the races and faults in that run. Needs no GPU and no TVM.

    `ptx` is text, a path or a compiled kernel, as for `tltoolkit.testing`. Each argument is a NumPy array or a PyTorch
    tensor (a buffer), a `TensorMap`, a number, or the bytes of a struct. `shared_bytes` is the dynamic shared memory.

    Buffers are copied, and the results are in `Simulation.buffers`. A tensor keeps its strides, and a NumPy array is
    packed in row-major order. Views of one tensor share their copy, and so do contiguous views of one array.

    The launch must be within the limits of `arch`, by default the PTX's own target. CUDA C++ is compiled for `arch`,
    by default sm_90a. What the kernel prints goes to standard output when it ends.

    Several orders of warps and blocks are tried: `schedules` of them, or as many as a budget of steps allows, starting
    with number `seed`. With `profile`, bank conflicts and sectors are counted.

    Raises InputError for a bad launch, and UndecidedError at an unsupported instruction or the limit on steps.
    """
    require_list(arguments)
    options = RunOptions(max_steps, schedules, seed, profile)
    module, function = _find_kernel(read_object(ptx, BuildOptions(parse_target(arch or DEFAULT_TARGET))), kernel)
    shape = LaunchShape.of(function, grid, block, cluster, shared_bytes)
    executor = Executor(parse_arch(arch) if arch else arch_for(module), Memory(is_private=True))
    return executor.launch(module, function, copy_arguments(executor.memory, arguments), shape, options)


class Device:
    """The executor as a card whose memory lasts: the host's own arrays, used in place and at their own addresses.

    So views, aliases, tables of pointers and structs that hold pointers all work as on a GPU, and so do a module's
    `__device__` variables from one launch to the next. `multiprocessors` decides how many blocks can run together.
    """

    def __init__(self, arch: str = DEFAULT_TARGET, *, multiprocessors: int | None = None) -> None:
        if multiprocessors is not None and multiprocessors not in range(1, MOST_MULTIPROCESSORS + 1):
            raise InputError(f"multiprocessors must be from 1 to {MOST_MULTIPROCESSORS}, not {multiprocessors!r}")
        self._executor = Executor(parse_arch(arch), Memory(is_private=False), multiprocessors and int(multiprocessors))
        self._inputs: dict[object, Input] = {}

    def map(self, array: object) -> int:
        """Let kernels reach a NumPy array or a PyTorch tensor, until `unmap`. Returns the address of its first element.

        Nothing is copied. A launch maps the arrays among its arguments by itself.
        """
        if (view := _view(array)) is None:
            raise InputError(f"a {type(array).__name__} cannot be mapped; give a NumPy array or a PyTorch tensor")
        return self._executor.memory.address_of(view)

    def unmap(self, array: object) -> None:
        """Let go of an array and its views. An access to it is then out of bounds."""
        if (view := _view(array)) is None or not self._executor.memory.unmap(view):
            raise InputError("that is no array which this device has mapped")

    def encode_tiled(
        self,
        dtype: str,
        address: object,
        dims: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        **options: Any,
    ) -> bytes:
        """The 128 bytes of a tensor map, from the arguments of `cuTensorMapEncodeTiled`: innermost dimension first.

        `dtype` is PTX's name for it, such as `f16`, `u8`, `tf32` or `f32.ftz`. `address` may be an array, which gets
        mapped. `strides` are in bytes, for all dimensions but the first. The options are `element_strides`, then
        `interleave`, `swizzle` and `l2_promotion` in bytes, and `nan_fill`. Raises InputError where the driver would
        refuse.
        """
        return tensor_maps.encode_tiled(box, **self._tensor(dtype, address, dims, strides), **options)

    def encode_im2col(
        self,
        dtype: str,
        address: object,
        dims: Sequence[int],
        strides: Sequence[int],
        lower_corner: Sequence[int],
        upper_corner: Sequence[int],
        channels: int,
        pixels: int,
        **options: Any,
    ) -> bytes:
        """Like `encode_tiled`, for `cuTensorMapEncodeIm2col`: `channels` of each pixel, and `pixels` in a column."""
        tensor = self._tensor(dtype, address, dims, strides)
        return tensor_maps.encode_im2col(lower_corner, upper_corner, channels, pixels, **tensor, **options)

    def launch(
        self,
        ptx: object,
        arguments: Sequence[object],
        *,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        cluster: int | Sequence[int] | None = None,
        shared_bytes: int | None = None,
        kernel: str | None = None,
        max_steps: int = MAX_STEPS,
        schedules: int | None = None,
        seed: int = 0,
        profile: bool = False,
    ) -> Simulation:
        """Like `simulate`, but arrays are read and written in place, with their own strides.

        An argument may also be an address from `map`, an encoded tensor map, or a struct that holds such things, as
        bytes, a `ctypes.Structure` or a NumPy record.
        """
        require_list(arguments)
        arch = self._executor.arch
        module, function = _find_kernel(self._read(ptx), kernel)
        if loadable_as(module.target, str(arch)) is None:
            raise InputError(f"{function.name} is built for {module.target}, which does not run on {arch}")
        shape = LaunchShape.of(function, grid, block, cluster, shared_bytes)
        return self._executor.launch(
            module, function, arguments, shape, RunOptions(max_steps, schedules, seed, profile)
        )

    def _read(self, ptx: object) -> list[Any]:
        """The same PTX is one module, whose variables last."""
        text = getattr(ptx, "ptx", ptx)
        if isinstance(text, str | bytes) and text in self._inputs:
            return [self._inputs[text]]
        found = read_object(ptx, BuildOptions(self._executor.arch.target_with(Feature)))
        found = [self._inputs.setdefault(each.texts, each) if isinstance(each, Input) else each for each in found]
        if isinstance(text, str) and "\n" in text and isinstance(found[0], Input) and len(found) == 1:
            self._inputs[text] = found[0]
        return found

    def _tensor(self, dtype: str, address: object, dims: Sequence[int], strides: Sequence[int]) -> dict[str, object]:
        arch, is_array = self._executor.arch, in_place(address, "the address") is not None
        if not arch.has(Feature.ASYNC_PROXY):
            raise InputError(f"{arch} has no tensor maps")
        return {"dtype": dtype, "address": self.map(address) if is_array else address, "dims": dims, "strides": strides}


def _view(array: object) -> Array | None:
    return in_place(np.atleast_1d(array) if isinstance(array, np.ndarray) else array, "the array")


def _find_kernel(results: Sequence[object], name: str | None) -> tuple[Module, Function]:
    modules = [module for each in results if isinstance(each, Input) for module in each.modules]
    if not any(each.name == name for module in modules for each in module.kernels):
        for each in results:  # the kernel that is meant may be in what could not be read
            if isinstance(each, InputError):
                raise each
    return choose_kernel(modules, name)
