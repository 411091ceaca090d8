"""Which elements of a tensor from `torch.empty`, or one that has grown, nothing has written."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tltoolkit.emulation.pytorch.placement import Unseen, allocation_of, is_on_device, storage_of
from tltoolkit.sim.memory import POISON
from tltoolkit.sim.names import View

_IS_POISONED = "_tltoolkit_is_poisoned"
_WIDEST_BYTES = 8


def mark_unset(tensor: Any) -> None:
    """It also gets NaN, so that a result which no kernel wrote compares wrongly."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta or not tensor.numel():
        return
    storage, allocation = storage_of(tensor), allocation_of(tensor)
    if allocation and allocation.is_device:
        allocation.mark_unset()
    elif _shows_poison(tensor):
        setattr(storage, _IS_POISONED, True)
    else:
        return
    _poison(tensor, 0)


@contextmanager
def resizing(tensor: Any) -> Iterator[None]:
    """What its storage gains meanwhile is unset."""
    with Unseen():
        allocation = allocation_of(tensor) if tensor.layout == torch.strided and is_on_device(tensor) else None
    old_size = allocation.locate()[1] if allocation else 0
    yield
    if allocation and allocation.locate()[1] > old_size:
        allocation.mark_grown(old_size)
        with Unseen():
            _poison(tensor, old_size)


def _poison(tensor: Any, first_byte: int) -> None:
    storage, byte = storage_of(tensor), 1 if tensor.dtype == torch.bool else POISON
    ctypes.memset(torch._C.StorageBase.data_ptr(storage) + first_byte, byte, storage.nbytes() - first_byte)


def mark_set(tensor: Any) -> None:
    """After an operator has written to it, perhaps only to some elements."""
    if (allocation := allocation_of(tensor)) and allocation.has_unset_bytes:
        start, size = torch._C.TensorBase.data_ptr(tensor) - allocation.locate()[0], tensor.element_size()
        if size > _WIDEST_BYTES:
            return mark_set(torch.view_as_real(tensor))
        view = View("", start, size, list(tensor.shape), tensor.stride())
        allocation.mark_set(view, but_poison=_shows_poison(tensor))
    return None


def carry_over(source: Any, copy: Any) -> None:
    """To the copy on the card of a tensor of the host."""
    if hasattr(storage_of(source), _IS_POISONED) and is_on_device(copy) and (allocation := allocation_of(copy)):
        allocation.mark_unset()
        mark_set(copy)


def _shows_poison(tensor: Any) -> bool:
    """In any narrower or whole type, all bits set may be a value that was meant."""
    return bool(tensor.is_floating_point() and tensor.element_size() > 1)
