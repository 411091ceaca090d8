"""CUDA's functions for the device, its streams and its events."""

import ctypes
import sys
from ctypes import c_float, c_int, c_uint64

from tltoolkit.emulation import records
from tltoolkit.emulation.driver.calls import HANDLES, low, put, serves
from tltoolkit.emulation.properties import properties
from tltoolkit.emulation.timing import unmeasured

_NOTHING_TO_DO = """cuCtxResetPersistingL2Cache cuCtxSetLimit cuCtxSynchronize cuFuncSetAttribute cuStreamSetAttribute
    cudaDeviceSynchronize cudaEventDestroy cudaEventRecord cudaEventSynchronize cudaFuncSetAttribute cudaGetLastError
    cudaPeekAtLastError cudaStreamDestroy cudaStreamSynchronize cudaStreamWaitEvent"""


@serves(*_NOTHING_TO_DO.split())
def _nothing(*_: int) -> None:
    """Every launch has ended when its call returns."""


@serves("cudaGetDevice", "cuCtxGetDevice")
def _device(result: int, *_: int) -> None:
    put(c_int, result, 0)


@serves("cudaSetDevice")
def _set_device(number: int, *_: int) -> None:
    if low(number):
        records.refuse("a second GPU")


@serves("cudaGetDeviceCount")
def _device_count(result: int, *_: int) -> None:
    """Only TVM's runtime is to see the card. The libraries of PyTorch's CUDA build ask too."""
    put(c_int, result, "tvm" in sys.modules)


@serves("cuDeviceGetName")
def _device_name(result: int, size: int, *_: int) -> None:
    put(ctypes.c_char * low(size), result, properties().name.encode()[: low(size) - 1])


@serves("cudaDeviceGetAttribute", "cuDeviceGetAttribute")
def _attribute(result: int, number: int, *_: int) -> None:
    gpu = properties()
    threads, registers = gpu.max_threads_per_block, gpu.regs_per_multiprocessor
    values = {1: threads, 2: threads, 3: threads, 4: 64, 5: 2**31 - 1, 6: 65535, 7: 65535, 12: registers, 82: registers}
    values |= {8: gpu.shared_memory_per_block, 10: gpu.warp_size, 13: gpu.clock_rate, 16: gpu.multi_processor_count}
    values |= {36: gpu.memory_clock_rate, 37: gpu.memory_bus_width, 38: gpu.L2_cache_size, 108: gpu.L2_cache_size}
    values |= {39: gpu.max_threads_per_multi_processor, 75: gpu.major, 76: gpu.minor, 109: gpu.L2_cache_size}
    values |= {81: gpu.shared_memory_per_multiprocessor, 97: gpu.shared_memory_per_block_optin}
    values |= {106: gpu.max_blocks_per_multi_processor} | dict.fromkeys((19, 41, 95), 1)  # mapping, cooperative launch
    if low(number) not in values:
        records.refuse(f"CUDA's device attribute {low(number)}")
    put(c_int, result, values[low(number)])


@serves("cuCtxGetLimit")
def _limit(result: int, *_: int) -> None:
    put(c_uint64, result, 0)


@serves("cudaStreamCreate", "cudaStreamCreateWithFlags")
def _stream(result: int, *_: int) -> None:
    put(c_uint64, result, next(HANDLES))


@serves("cudaEventCreate")
def _event(result: int, *_: int) -> None:
    put(c_uint64, result, next(HANDLES))


@serves("cudaEventElapsedTime")
def _elapsed(result: int, *_: int) -> None:
    put(c_float, result, unmeasured())


@serves("cudaStreamBeginCapture", "cudaGraphInstantiate", "cudaGraphLaunch")
def _graph(*_: int) -> None:
    records.refuse("a CUDA graph")


@serves("cudaLaunchKernel", "cudaLaunchKernelExC")
def _extension(*_: int) -> None:
    records.refuse("a kernel of a compiled extension")
