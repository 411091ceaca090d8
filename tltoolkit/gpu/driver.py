"""The CUDA driver, by ctypes: modules, tensor maps and launches. It needs neither CuPy nor PyTorch."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import byref, c_int, c_uint, c_uint32, c_uint64, c_void_p
from functools import cache
from math import prod
from typing import Any

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.launch import Launch
from tltoolkit.isa.descriptors import TENSOR_MAP_L2_PROMOTIONS, TENSOR_MAP_SWIZZLES, TENSOR_MAP_TYPES, TiledMap

# From cuda.h: attributes of a device, of a function and of a launch.
_MAJOR, _MINOR, _BLOCK_SHARED_BYTES = 75, 76, 97
_MAX_DYNAMIC_SHARED_SIZE_BYTES, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 8, 14
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 2, 4, 6
_CAPTURE_MODE_RELAXED = 2
_REFUSALS = (1, 701, 720, 912)
"""An invalid value, too few registers, too large a cooperative launch, and an invalid cluster."""

_PORTABLE_CLUSTER_BLOCKS = 8
_TENSOR_MAP_BYTES, _TENSOR_MAP_ALIGNMENT = 128, 64
_STAY = nullcontext()


class RefusedError(RuntimeError):
    """The driver finds fault with a call's values. Unlike a kernel's fault, that leaves the context usable."""


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(_LaunchAttribute)),
        ("attribute_count", c_uint),
    )


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UndecidedError("no GPU here: the NVIDIA driver does not load") from None


def _error(what: str, status: int) -> RuntimeError:
    message = ctypes.c_char_p()
    _library().cuGetErrorString(status, byref(message))
    kind = RefusedError if status in _REFUSALS else RuntimeError
    return kind(f"{what} failed: {(message.value or b'unknown error').decode()}")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise _error(name, status)


def _handle(name: str, *arguments: Any) -> int:
    _call(name, byref(handle := c_void_p()), *arguments)
    return handle.value or 0


def _attribute(device: int, number: int) -> int:
    _call("cuDeviceGetAttribute", byref(value := c_int()), number, device)
    return value.value


def card_arch(device: int) -> str:
    """Such as `sm_90`. It need not have a row in `isa/`."""
    return f"sm_{_attribute(device, _MAJOR)}{_attribute(device, _MINOR)}"


def block_shared_bytes(device: int) -> int:
    return _attribute(device, _BLOCK_SHARED_BYTES)


def on_device(device: int) -> AbstractContextManager[None]:
    """Make this device the thread's current one for a while. A new thread has none."""
    is_current = not _library().cuCtxGetDevice(byref(current := c_int())) and current.value == device
    return _STAY if is_current else _in_context(_primary_context(device))


@cache
def _primary_context(device: int) -> int:
    """The one that PyTorch and CuPy use."""
    return _handle("cuDevicePrimaryCtxRetain", device)


@contextmanager
def _in_context(context: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", c_void_p(context))
    try:
        yield
    finally:
        _handle("cuCtxPopCurrent_v2")


def capture_id(stream: int) -> int | None:
    """The number of the graph capture that the stream is in."""
    status, number = c_int(), c_uint64()
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(status), byref(number), None, None, None)
    return number.value if status.value else None


@contextmanager
def beside_capture() -> Iterator[None]:
    """Let this thread allocate, which otherwise ends a graph capture with an error."""
    _call("cuThreadExchangeStreamCaptureMode", byref(mode := c_int(_CAPTURE_MODE_RELAXED)))
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))


def load_module(image: bytes) -> int:
    """A cubin, or PTX for the driver to compile."""
    return _handle("cuModuleLoadData", image + b"\0")


def find_function(module: int, name: str) -> int:
    return _handle("cuModuleGetFunction", c_void_p(module), name.encode())


def allow(function: int, shared_bytes: int, cluster: Sequence[int] = ()) -> None:
    """A kernel must opt in to much dynamic shared memory, and to a large cluster."""
    _call("cuFuncSetAttribute", c_void_p(function), _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    if prod(cluster) > _PORTABLE_CLUSTER_BLOCKS:
        _call("cuFuncSetAttribute", c_void_p(function), _NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)


def word(bits: int) -> Any:
    """An argument of up to 8 bytes. The driver takes as many of the low ones as the parameter has."""
    return c_uint64(bits)


def encode_tiled(tiled: TiledMap, address: int) -> Any:
    storage = ctypes.create_string_buffer(_TENSOR_MAP_BYTES + _TENSOR_MAP_ALIGNMENT)
    encoded = (ctypes.c_char * _TENSOR_MAP_BYTES).from_buffer(
        storage, -ctypes.addressof(storage) % _TENSOR_MAP_ALIGNMENT
    )
    rank = len(tiled.dims)
    _call(
        "cuTensorMapEncodeTiled",
        *(encoded, TENSOR_MAP_TYPES.index(tiled.dtype), rank, c_void_p(address)),
        (c_uint64 * rank)(*tiled.dims),
        (c_uint64 * rank)(*tiled.strides),
        (c_uint32 * rank)(*tiled.box),
        (c_uint32 * rank)(*tiled.element_strides),
        tiled.interleave // 16,
        TENSOR_MAP_SWIZZLES.index(tiled.swizzle),
        TENSOR_MAP_L2_PROMOTIONS.index(tiled.l2_promotion),
        int(tiled.nan_fill),
    )
    return encoded


class PreparedLaunch:
    """A launch with its arguments packed, so that calling it costs one driver call. `allow` comes first."""

    def __init__(self, function: int, launch: Launch, arguments: Sequence[Any]) -> None:
        self._function, self._launch, self._arguments = c_void_p(function), launch, arguments
        self._pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        wanted = (
            (_CLUSTER_DIMENSION, launch.cluster, max(launch.cluster) > 1),
            (_PROGRAMMATIC_STREAM_SERIALIZATION, (1,), launch.programmatic_dependent),
            (_COOPERATIVE, (1,), launch.cooperative),
        )
        chosen = [_LaunchAttribute(number, 0, value) for number, value, is_wanted in wanted if is_wanted]
        attributes = (_LaunchAttribute * len(chosen))(*chosen)
        self._config = _LaunchConfig(launch.grid, launch.block, launch.shared_bytes, None, attributes, len(chosen))

    def __call__(self, stream: int = 0) -> None:
        config = _LaunchConfig.from_buffer_copy(self._config)  # another thread may be launching on another stream
        config.stream = stream
        if status := _library().cuLaunchKernelEx(byref(config), self._function, self._pointers, None):
            launch = self._launch
            raise _error(f"the launch of {launch.kernel}, with grid {launch.grid} and block {launch.block},", status)
