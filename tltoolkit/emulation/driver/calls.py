"""CUDA's functions, as far as the host code of TVM and TileLang uses them. `cuda.h` gives their arguments."""

import ctypes
import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from ctypes import c_float, c_int, c_int32, c_uint32, c_uint64
from typing import Any

import numpy as np

from tltoolkit.emulation import records, streams
from tltoolkit.emulation.card import LaunchError, card
from tltoolkit.emulation.driver import modules
from tltoolkit.emulation.heap import HEAP, Allocation, RawAllocation, host_bytes
from tltoolkit.emulation.maps import encode_im2col, encode_tiled
from tltoolkit.emulation.properties import properties
from tltoolkit.emulation.timing import unmeasured
from tltoolkit.isa.arrays import Array
from tltoolkit.ptx.layout import size_bytes
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.names import Names, View

CALLS: dict[str, Callable[..., None]] = {}
"""Each takes all the words that may be arguments. Those of 32 bits have junk above."""

_CLUSTER_DIMENSION, _ATTRIBUTE_BYTES = 4, 72
_HOST_MEMORY_IS_MAPPED = 2
_NOTHING_TO_DO = """cuCtxResetPersistingL2Cache cuCtxSetLimit cuCtxSynchronize cuFuncSetAttribute cuStreamSetAttribute
    cudaDeviceSynchronize cudaEventDestroy cudaEventRecord cudaEventSynchronize cudaFuncSetAttribute cudaGetLastError
    cudaPeekAtLastError cudaStreamDestroy cudaStreamSynchronize cudaStreamWaitEvent"""

_handles: dict[int, Any] = {}
_numbers = itertools.count(1)
_blocks: dict[int, RawAllocation] = {}


class _Call(threading.local):
    views: Sequence[View] = ()
    """The tensors that the host code which is running was given, with their names if those are known."""

    def view_at(self, address: int, name: str) -> View | None:
        """Of several that start there, the one with this name, or else the largest."""
        there = [each for each in self.views if each.address == address]
        return max(there, key=lambda each: (each.name == name, each.reach), default=None)


current_call = _Call()


def _serves(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(function: Callable[..., None]) -> Callable[..., None]:
        CALLS.update(dict.fromkeys(names, function))
        return function

    return register


def _low(word: int) -> int:
    return word & 0xFFFFFFFF


def _read(kind: Any, address: int, count: int) -> list[int]:
    return list((kind * count).from_address(address)) if count else []


def _put(kind: Any, address: int, value: object) -> None:
    kind.from_address(address).value = value


def _handle(address: int, thing: object) -> None:
    _handles[number := next(_numbers)] = thing
    _put(c_uint64, address, number)


# The device


@_serves(*_NOTHING_TO_DO.split())
def _nothing(*_: int) -> None:
    """Every launch has ended when its call returns."""


@_serves("cudaGetDevice", "cuCtxGetDevice")
def _device(result: int, *_: int) -> None:
    _put(c_int, result, 0)


@_serves("cudaSetDevice")
def _set_device(number: int, *_: int) -> None:
    if _low(number):
        records.refuse("a second GPU")


@_serves("cudaGetDeviceCount")
def _device_count(result: int, *_: int) -> None:
    """Only TVM's runtime is to see the card. The libraries of PyTorch's CUDA build ask too."""
    _put(c_int, result, "tvm" in sys.modules)


@_serves("cuDeviceGetName")
def _device_name(result: int, size: int, *_: int) -> None:
    _put(ctypes.c_char * _low(size), result, properties().name.encode()[: _low(size) - 1])


@_serves("cudaDeviceGetAttribute", "cuDeviceGetAttribute")
def _attribute(result: int, number: int, *_: int) -> None:
    gpu = properties()
    threads, registers = gpu.max_threads_per_block, gpu.regs_per_multiprocessor
    values = {1: threads, 2: threads, 3: threads, 4: 64, 5: 2**31 - 1, 6: 65535, 7: 65535, 12: registers, 82: registers}
    values |= {8: gpu.shared_memory_per_block, 10: gpu.warp_size, 13: gpu.clock_rate, 16: gpu.multi_processor_count}
    values |= {36: gpu.memory_clock_rate, 37: gpu.memory_bus_width, 38: gpu.L2_cache_size, 108: gpu.L2_cache_size}
    values |= {39: gpu.max_threads_per_multi_processor, 75: gpu.major, 76: gpu.minor, 109: gpu.L2_cache_size}
    values |= {81: gpu.shared_memory_per_multiprocessor, 97: gpu.shared_memory_per_block_optin}
    values |= {106: gpu.max_blocks_per_multi_processor} | dict.fromkeys((19, 41, 95), 1)  # mapping, cooperative launch
    if _low(number) not in values:
        records.refuse(f"CUDA's device attribute {_low(number)}")
    _put(c_int, result, values[_low(number)])


@_serves("cuCtxGetLimit")
def _limit(result: int, *_: int) -> None:
    _put(c_uint64, result, 0)


@_serves("cudaStreamCreate", "cudaStreamCreateWithFlags")
def _stream(result: int, *_: int) -> None:
    _put(c_uint64, result, next(_numbers))


@_serves("cudaEventCreate")
def _event(result: int, *_: int) -> None:
    _put(c_uint64, result, next(_numbers))


@_serves("cudaEventElapsedTime")
def _elapsed(result: int, *_: int) -> None:
    _put(c_float, result, unmeasured())


@_serves("cudaStreamBeginCapture", "cudaGraphInstantiate", "cudaGraphLaunch")
def _graph(*_: int) -> None:
    records.refuse("a CUDA graph")


@_serves("cudaLaunchKernel", "cudaLaunchKernelExC")
def _extension(*_: int) -> None:
    records.refuse("a kernel of a compiled extension")


# Memory


@_serves("cudaMemGetInfo")
def _memory_info(free: int, total: int, *_: int) -> None:
    _put(c_uint64, free, properties().total_memory)
    _put(c_uint64, total, properties().total_memory)


@_serves("cudaMalloc", "cuMemAlloc_v2")
def _allocate(result: int, size: int, *_: int) -> None:
    block = RawAllocation(size)
    _blocks[block.address] = block
    _put(c_uint64, result, block.address)


@_serves("cudaMallocHost")
def _allocate_on_host(result: int, size: int, *_: int) -> None:
    block = RawAllocation(size, is_device=False)
    _blocks[block.address] = block
    _put(c_uint64, result, block.address)


@_serves("cudaFree", "cudaFreeHost", "cuMemFree_v2")
def _free(address: int, *_: int) -> None:
    _blocks.pop(address, None)


@_serves("cuMemHostGetDevicePointer_v2")
def _mapped_address(result: int, host: int, *_: int) -> None:
    _put(c_uint64, result, _pinned(host).address_of(host))


@_serves("cuMemHostGetFlags")
def _host_flags(result: int, host: int, *_: int) -> None:
    _pinned(host)
    _put(c_uint32, result, _HOST_MEMORY_IS_MAPPED)


def _pinned(host: int) -> Allocation:
    if allocation := not HEAP.is_on_card(host) and HEAP.find(host):
        return allocation
    raise LaunchError("CUDA error: invalid argument: that memory of the host is not pinned")


def _bytes_at(address: int, size: int, *, is_written: bool = False) -> Array:
    """On the card or the host."""
    if allocation := HEAP.find(address):
        host, room, _ = allocation.locate()
        offset = address - allocation.address
        if not 0 <= offset <= room - size:
            raise LaunchError(f"CUDA error: a copy of {size} bytes at offset {offset} leaves an allocation of {room}")
        if is_written:
            allocation.mark_set(View("", offset, 1, [size], [1]))
        address = host + offset
    elif HEAP.is_on_card(address):
        raise LaunchError("CUDA error: a copy reaches memory that has been freed")
    return host_bytes(address, size)


@_serves("cudaMemcpy", "cudaMemcpyAsync", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2")
def _copy(target: int, source: int, size: int, *_: int) -> None:
    _bytes_at(target, size, is_written=True)[:] = _bytes_at(source, size)


@_serves("cudaMemset", "cudaMemsetAsync")
def _fill(target: int, value: int, size: int, *_: int) -> None:
    _bytes_at(target, size, is_written=True)[:] = value & 0xFF


@_serves("cuMemsetD32_v2")
def _fill_words(target: int, value: int, count: int, *_: int) -> None:
    _bytes_at(target, 4 * count, is_written=True).view(np.uint32)[:] = _low(value)


# Tensor maps


def _tensor(dtype: int, rank: int, address: int, dims: int, strides: int) -> tuple[int, int, list[int], list[int]]:
    return _low(dtype), address, _read(c_uint64, dims, rank), _read(c_uint64, strides, rank - 1)


@_serves("cuTensorMapEncodeTiled")
def _tiled(result: int, dtype: int, rank: int, address: int, dims: int, strides: int, *rest: int) -> None:
    rank, (box, steps, *modes) = _low(rank), rest[:6]
    sizes = _read(c_uint32, box, rank), _read(c_uint32, steps, rank)
    encoded = encode_tiled(*_tensor(dtype, rank, address, dims, strides), *sizes, *map(_low, modes))
    ctypes.memmove(result, encoded, len(encoded))


@_serves("cuTensorMapEncodeIm2col")
def _im2col(result: int, dtype: int, rank: int, address: int, dims: int, strides: int, *rest: int) -> None:
    rank, (lower, upper, channels, pixels, steps, *modes) = _low(rank), rest[:9]
    corners = _read(c_int32, lower, rank - 2), _read(c_int32, upper, rank - 2)
    window = *corners, _low(channels), _low(pixels), _read(c_uint32, steps, rank)
    arguments = *_tensor(dtype, rank, address, dims, strides), *window
    encoded = encode_im2col(*arguments, *map(_low, modes))
    ctypes.memmove(result, encoded, len(encoded))


# Modules and launches


@_serves("cuModuleLoadData", "cuModuleLoadDataEx")
def _load(result: int, image: int, *_: int) -> None:
    _handle(result, modules.load(image))


@_serves("cuModuleGetFunction")
def _function(result: int, module: int, name: int, *_: int) -> None:
    _handle(result, (module, ctypes.string_at(name).decode()))


@_serves("cuModuleUnload")
def _unload(module: int, *_: int) -> None:
    _handles.pop(module, None)


@_serves("cuLaunchKernel", "cuLaunchCooperativeKernel")
def _launch_plainly(function: int, *rest: int) -> None:
    _launch(function, [_low(each) for each in rest[:7]], None, rest[7], rest[8])


@_serves("cuLaunchKernelEx")
def _launch_configured(config: int, function: int, parameters: int, *_: int) -> None:
    stream, first, count = _read(c_uint64, config + 32, 3)
    attributes = [_read(c_uint32, first + _ATTRIBUTE_BYTES * at, 5) for at in range(_low(count))]
    cluster = next((each[2:] for each in attributes if each[0] == _CLUSTER_DIMENSION), None)
    _launch(function, _read(c_uint32, config, 7), cluster, stream, parameters)


def _launch(function: int, sizes: list[int], cluster: list[int] | None, stream: int, parameters: int) -> None:
    """`sizes` are the grid, the block and the dynamic shared memory. Only the PTX has the sizes of the parameters."""
    module, name = _handles[function]
    image: modules.Image = _handles[module]
    kernel = card().kernel(image.code, name)
    places = _read(c_uint64, parameters, len(kernel.parameters))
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
    room = max(0, allocation.address + allocation.locate()[1] - address)
    if not element_bytes or room % element_bytes:
        return View(f"bytes of {name}", address, 1, [room], [1])
    return View(name, address, element_bytes, [room // element_bytes], [1])
