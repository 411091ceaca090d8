"""NumPy arrays and PyTorch tensors as a kernel's buffers."""

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tltoolkit.errors import InputError
from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.isa.arrays import Array, byte_bounds, numpy_dtype
from tltoolkit.sim.launch import TensorMap
from tltoolkit.sim.memory import Memory


def is_tensor(value: object) -> bool:
    """Whoever has a tensor has imported PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: object, name: str, *, pins: bool = False) -> Array | None:
    """An array or a tensor as an array over the same memory; None for anything else, such as a scalar.

    With `pins`, PyTorch will from then on refuse to move the tensor's memory by resizing it.
    """
    if is_tensor(value):
        return _tensor_view(value, name, pins)
    if not isinstance(value, np.ndarray) or not value.ndim:
        return None
    if value.dtype.hasobject:
        raise InputError(f"{name} holds Python objects; give an array of numbers")
    return value


def in_place(value: object, name: str) -> Array | None:
    """Like `as_array`, for memory that a kernel is to use as it lies."""
    array = as_array(value, name, pins=True)
    if array is not None and not array.dtype.isnative:
        raise InputError(f"{name} is big-endian, and a GPU is not; convert it with .astype")
    return array


def _tensor_view(tensor: Any, name: str, pins: bool) -> Array:
    import ml_dtypes  # here, for the reason in `numpy_dtype`

    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise InputError(f"{name} is a tensor on {tensor.device}; move it with .cpu()")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        raise InputError(f"{name} is a sparse, nested, quantized or lazily conjugated tensor; give a plain one")
    dtype, plain = str(tensor.dtype).removeprefix("torch."), tensor.detach()
    if dtype not in np.sctypeDict or hasattr(ml_dtypes, dtype):
        plain = plain.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    array: Array = np.atleast_1d(plain.numpy() if pins else np.from_dlpack(plain))
    return array.view(numpy_dtype(dtype)) if hasattr(ml_dtypes, dtype) else array


def copy_arguments(memory: Memory, arguments: Sequence[object]) -> list[object]:
    """The arguments, with each array replaced by a copy in `memory`.

    A tensor keeps its strides, and a NumPy array is seen in row-major order. Those that already lie as the kernel is to
    see them share their copy where they have elements in common. Any other array is packed into a copy of its own.
    """
    given = {at: each.array if isinstance(each, TensorMap) else each for at, each in enumerate(arguments)}
    arrays = {at: array for at, each in given.items() if (array := as_array(each, f"argument {at}")) is not None}
    tensors = {at for at in arrays if is_tensor(given[at])}
    as_seen = {
        at: each for at, each in arrays.items() if at in tensors or (each.flags.c_contiguous and each.dtype.isnative)
    }
    copies: dict[int, Array] = {}
    for group in _overlapping({at: each for at, each in as_seen.items() if each.size}):
        views = [arrays[at] for at in group]
        copied = _copy_as_they_lie(memory, f"argument {group[0]}", views, not tensors.isdisjoint(group))
        copies.update(zip(group, copied, strict=True))
    packed: dict[object, Array] = {}
    for at, array in arrays.items():
        if at not in copies and _layout(array) not in packed:
            packed[_layout(array)] = memory.allocate_array(f"argument {at}", array.shape, _native(array.dtype))
            packed[_layout(array)][...] = array
        copies.setdefault(at, packed.get(_layout(array), array))
    return [
        each if at not in copies else replace(each, array=copies[at]) if isinstance(each, TensorMap) else copies[at]
        for at, each in enumerate(arguments)
    ]


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _layout(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _overlapping(arrays: dict[int, Array]) -> list[list[int]]:
    groups: list[list[int]] = []
    for at, array in arrays.items():
        joined = [group for group in groups if any(np.shares_memory(array, arrays[each]) for each in group)]
        groups = [group for group in groups if group not in joined]
        groups.append(sorted([at, *(each for group in joined for each in group)]))
    return sorted(groups)


def _copy_as_they_lie(memory: Memory, name: str, views: Sequence[Array], has_tensor: bool) -> list[Array]:
    """A tensor stays as misaligned as it would be on a GPU."""
    lows, highs = zip(*map(byte_bounds, views), strict=True)
    low, size = min(lows), max(highs) - min(lows)
    alignment = VECTOR_BYTES if has_tensor else max(each.dtype.alignment for each in views)
    copy = memory.allocate(name, size, low % alignment if has_tensor or len(set(lows)) > 1 else 0)
    ctypes.memmove(copy.ctypes.data, low, size)
    return [np.ndarray(each.shape, each.dtype, copy, each.ctypes.data - low, each.strides) for each in views]
