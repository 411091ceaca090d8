"""CUDA's functions that allocate, copy and fill memory."""

from ctypes import c_uint32, c_uint64

import numpy as np

from tltoolkit.emulation.card import LaunchError
from tltoolkit.emulation.driver.calls import low, put, serves
from tltoolkit.emulation.heap import HEAP, Allocation, RawAllocation, host_bytes
from tltoolkit.emulation.properties import properties
from tltoolkit.isa.arrays import Array
from tltoolkit.sim.names import View

_HOST_MEMORY_IS_MAPPED = 2

_blocks: dict[int, RawAllocation] = {}


@serves("cudaMemGetInfo")
def _memory_info(free: int, total: int, *_: int) -> None:
    put(c_uint64, free, properties().total_memory)
    put(c_uint64, total, properties().total_memory)


@serves("cudaMalloc", "cuMemAlloc_v2")
def _allocate(result: int, size: int, *_: int, is_device: bool = True) -> None:
    block = RawAllocation(size, is_device=is_device)
    _blocks[block.address] = block
    put(c_uint64, result, block.address)


@serves("cudaMallocHost")
def _allocate_on_host(result: int, size: int, *_: int) -> None:
    _allocate(result, size, is_device=False)


@serves("cudaFree", "cudaFreeHost", "cuMemFree_v2")
def _free(address: int, *_: int) -> None:
    _blocks.pop(address, None)


@serves("cuMemHostGetDevicePointer_v2")
def _mapped_address(result: int, host: int, *_: int) -> None:
    put(c_uint64, result, _pinned(host).address_of(host))


@serves("cuMemHostGetFlags")
def _host_flags(result: int, host: int, *_: int) -> None:
    _pinned(host)
    put(c_uint32, result, _HOST_MEMORY_IS_MAPPED)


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


@serves("cudaMemcpy", "cudaMemcpyAsync", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2")
def _copy(target: int, source: int, size: int, *_: int) -> None:
    _bytes_at(target, size, is_written=True)[:] = _bytes_at(source, size)


@serves("cudaMemset", "cudaMemsetAsync")
def _fill(target: int, value: int, size: int, *_: int) -> None:
    _bytes_at(target, size, is_written=True)[:] = value & 0xFF


@serves("cuMemsetD32_v2")
def _fill_words(target: int, value: int, count: int, *_: int) -> None:
    _bytes_at(target, 4 * count, is_written=True).view(np.uint32)[:] = low(value)
