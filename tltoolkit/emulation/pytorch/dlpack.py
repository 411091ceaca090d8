"""Tensors that cross to TVM and back by DLPack get the card's device and addresses on the way."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.dlpack

from tltoolkit.emulation import imports
from tltoolkit.emulation.heap import HEAP
from tltoolkit.emulation.pytorch.placement import Unseen, allocation_of, is_on_device, place
from tltoolkit.emulation.seams import around, returning

_CPU, _CUDA = 1, 2
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (("data", ctypes.c_size_t), ("device_type", ctypes.c_int32))


def _head(capsule: object) -> _Head:
    name = _name_of(capsule)
    return _Head.from_address(_pointer_of(capsule, name) + _OFFSETS[name])


def _export(original: Callable[..., Any], tensor: Any, *arguments: Any, **options: Any) -> Any:
    with Unseen():
        allocation = allocation_of(tensor)
        if not allocation or not allocation.is_device:
            return original(tensor, *arguments, **options)
        capsule = original(tensor, **{name: each for name, each in options.items() if name in ("max_version", "copy")})
    head = _head(capsule)
    head.data = head.data and allocation.address_of(head.data)
    head.device_type = _CUDA
    return capsule


def _device(original: Callable[..., Any], tensor: Any) -> Any:
    with Unseen():
        return (torch.utils.dlpack.DLDeviceType(_CUDA), 0) if is_on_device(tensor) else original(tensor)


def _import(original: Callable[..., Any], capsule: Any) -> Any:
    head = _head(capsule) if _name_of(capsule) in _OFFSETS else None
    if head is None or head.device_type != _CUDA:
        return original(capsule)
    allocation = HEAP.find(head.data)
    head.device_type = _CPU
    if allocation:
        head.data += allocation.locate()[0] - allocation.address
    with Unseen():
        place(tensor := original(capsule), allocation)
    return tensor


def _keep_from_building(add_on: Any) -> None:
    """TVM would otherwise compile that interface for itself, into the user's cache."""
    add_on.load_torch_c_dlpack_extension = returning(None)


def serve() -> None:
    for name in ("__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__"):  # it would pass all this by
        if name in vars(torch.Tensor):
            delattr(torch.Tensor, name)
    imports.after_import("tvm_ffi._optional_torch_c_dlpack", _keep_from_building)
    around(torch.Tensor, "__dlpack__", _export)
    around(torch.Tensor, "__dlpack_device__", _device)
    around(torch.utils.dlpack, "to_dlpack", _export)
    torch.to_dlpack = torch.utils.dlpack.to_dlpack
    around(torch._C, "_from_dlpack", _import)
