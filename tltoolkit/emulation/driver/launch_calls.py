"""CUDA's functions for tensor maps, modules and launches."""

import ctypes
import threading
from collections.abc import Sequence
from ctypes import c_int32, c_uint32, c_uint64
from typing import Any

from tltoolkit.emulation import records, streams
from tltoolkit.emulation.card import card
from tltoolkit.emulation.driver import modules
from tltoolkit.emulation.driver.calls import HANDLES, low, put, read, serves
from tltoolkit.emulation.heap import HEAP, RawAllocation
from tltoolkit.emulation.maps import encode_im2col, encode_tiled
from tltoolkit.ptx.layout import size_bytes
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.names import Names, View

_CLUSTER_DIMENSION, _ATTRIBUTE_BYTES = 4, 72

_handles: dict[int, Any] = {}


class _Call(threading.local):
    views: Sequence[View] = ()
    """The tensors that the host code which is running was given, with their names if those are known."""

    def view_at(self, address: int, name: str) -> View | None:
        """Of several that start there, the one with this name, or else the largest."""
        there = [each for each in self.views if each.address == address]
        return max(there, key=lambda each: (each.name == name, each.reach), default=None)


current_call = _Call()


def _handle(address: int, thing: object) -> None:
    _handles[number := next(HANDLES)] = thing
    put(c_uint64, address, number)


def _tensor(dtype: int, rank: int, address: int, dims: int, strides: int) -> tuple[int, int, list[int], list[int]]:
    return low(dtype), address, read(c_uint64, dims, rank), read(c_uint64, strides, rank - 1)


@serves("cuTensorMapEncodeTiled")
def _tiled(result: int, dtype: int, rank: int, address: int, dims: int, strides: int, *rest: int) -> None:
    rank, (box, steps, *modes) = low(rank), rest[:6]
    sizes = read(c_uint32, box, rank), read(c_uint32, steps, rank)
    encoded = encode_tiled(*_tensor(dtype, rank, address, dims, strides), *sizes, *map(low, modes))
    ctypes.memmove(result, encoded, len(encoded))


@serves("cuTensorMapEncodeIm2col")
def _im2col(result: int, dtype: int, rank: int, address: int, dims: int, strides: int, *rest: int) -> None:
    rank, (lower, upper, channels, pixels, steps, *modes) = low(rank), rest[:9]
    corners = read(c_int32, lower, rank - 2), read(c_int32, upper, rank - 2)
    window = *corners, low(channels), low(pixels), read(c_uint32, steps, rank)
    arguments = *_tensor(dtype, rank, address, dims, strides), *window
    encoded = encode_im2col(*arguments, *map(low, modes))
    ctypes.memmove(result, encoded, len(encoded))


@serves("cuModuleLoadData", "cuModuleLoadDataEx")
def _load(result: int, image: int, *_: int) -> None:
    _handle(result, modules.load(image))


@serves("cuModuleGetFunction")
def _function(result: int, module: int, name: int, *_: int) -> None:
    _handle(result, (module, ctypes.string_at(name).decode()))


@serves("cuModuleUnload")
def _unload(module: int, *_: int) -> None:
    _handles.pop(module, None)


@serves("cuLaunchKernel", "cuLaunchCooperativeKernel")
def _launch_plainly(function: int, *rest: int) -> None:
    _launch(function, [low(each) for each in rest[:7]], None, rest[7], rest[8])


@serves("cuLaunchKernelEx")
def _launch_configured(config: int, function: int, parameters: int, *_: int) -> None:
    stream, first, count = read(c_uint64, config + 32, 3)
    attributes = [read(c_uint32, first + _ATTRIBUTE_BYTES * at, 5) for at in range(low(count))]
    cluster = next((each[2:] for each in attributes if each[0] == _CLUSTER_DIMENSION), None)
    _launch(function, read(c_uint32, config, 7), cluster, stream, parameters)


def _launch(function: int, sizes: list[int], cluster: list[int] | None, stream: int, parameters: int) -> None:
    """`sizes` are the grid, the block and the dynamic shared memory. Only the PTX has the sizes of the parameters."""
    module, name = _handles[function]
    image: modules.Image = _handles[module]
    kernel = card().kernel(image.code, name)
    places = read(c_uint64, parameters, len(kernel.parameters))
    arguments = [
        ctypes.string_at(at, size_bytes(each) or 0) for at, each in zip(places, kernel.parameters, strict=True)
    ]
    declared = image.parameters.get(name, ())
    if len(declared) != len(arguments):
        declared = [(f"argument {at}", 0) for at in range(len(arguments))]
    views = {at: view for at, each in enumerate(arguments) if (view := _view(each, *declared[at]))}
    streams.launches_on(stream)
    shape = LaunchShape.of(kernel, sizes[:3], sizes[3:6], cluster, sizes[6])
    card().launch(image.code, name, arguments, shape, Names(views, image.shared.get(name, {})))


def _view(argument: bytes, name: str, element_bytes: int) -> View | None:
    """Where the host code was given no tensor at that address, it is all the rest of the allocation."""
    address = int.from_bytes(argument[:8], "little")  # a tensor map starts with its tensor's
    if len(argument) not in (8, tensor_maps.SIZE_BYTES) or not (allocation := HEAP.find(address)):
        return None
    name = name.removesuffix("_desc") if len(argument) > 8 else name
    if given := current_call.view_at(address, name):
        return given._replace(name=name)
    if not isinstance(allocation, RawAllocation):
        records.note("a PyTorch tensor reached a kernel without its shape, so leaving its view would not be found")
    room = allocation.bytes_from(address)
    if not element_bytes or room % element_bytes:
        return View(f"bytes of {name}", address, 1, [room], [1])
    return View(name, address, element_bytes, [room // element_bytes], [1])
