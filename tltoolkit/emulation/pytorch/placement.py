"""Which tensors are on the card, and where."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tltoolkit.emulation import records
from tltoolkit.emulation.heap import Allocation
from tltoolkit.emulation.seams import around
from tltoolkit.sim.names import View

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
Unseen = torch._C.DisableTorchFunction
"""A context in which PyTorch is plain, as far as `functions` goes."""

_ALLOCATION = "_tltoolkit_allocation"
_host_address = torch._C.StorageBase.data_ptr


class _Target(threading.local):
    is_device: bool | None = None
    """Where the call that is running puts its results. With None, they go where an operator's inputs are."""
    is_backward_on_device: bool = False

    @contextmanager
    def set_to(self, is_device: bool | None, *, is_backward_on_device: bool | None = None) -> Iterator[None]:
        """For one call. Unless it is given, the side of the backward pass stays."""
        outer = self.is_device, self.is_backward_on_device
        self.is_device = is_device
        if is_backward_on_device is not None:
            self.is_backward_on_device = is_backward_on_device
        try:
            yield
        finally:
            self.is_device, self.is_backward_on_device = outer


target = _Target()


class _Storage(Allocation):
    """It is an attribute of its storage, and goes with that."""

    def __init__(self, storage: Any, *, is_device: bool) -> None:
        self._storage = weakref.ref(storage)
        super().__init__(is_device=is_device)

    def locate(self) -> tuple[int, int, object]:
        storage = self._storage()
        return (0, 0, None) if storage is None else (_host_address(storage), storage.nbytes(), storage)


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has none. Call it where `functions` is off."""
    if hasattr(tensor, "__tensor_flatten__"):  # a subclass that wraps others
        return storage_of(getattr(tensor, tensor.__tensor_flatten__()[0][0]))
    try:
        return torch._C.TensorBase.untyped_storage(tensor)
    except RuntimeError:
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(torch._C._functorch.get_unwrapped(tensor))
        if tensor.layout in (torch.strided, torch._mkldnn):
            return None
        return storage_of(tensor._values() if tensor.layout == torch.sparse_coo else tensor.values())


def allocation_of(tensor: Any) -> Allocation | None:
    allocation: Allocation | None = getattr(storage_of(tensor), _ALLOCATION, None)
    return allocation


def is_storage_on_device(storage: Any) -> bool:
    allocation: Allocation | None = getattr(storage, _ALLOCATION, None)
    return allocation is not None and allocation.is_device


def is_on_device(tensor: Any) -> bool:
    return is_storage_on_device(storage_of(tensor))


def place(tensor: Any, allocation: Allocation | None = None, *, is_device: bool = True) -> None:
    """Put it on the card or, without `is_device`, pin it. `allocation` is one that its bytes already belong to."""
    storage = storage_of(tensor)
    if storage is not None and not hasattr(storage, _ALLOCATION):
        setattr(storage, _ALLOCATION, allocation or _Storage(storage, is_device=is_device))


def address_on_card(allocation: Allocation | None, host: int) -> int:
    return allocation.address_of(host) if allocation and host else host


def view_of(value: object) -> View | None:
    """Of a tensor that kernels can reach."""
    with Unseen():
        if not isinstance(value, torch.Tensor) or not allocation_of(value):
            return None
        return View("", value.data_ptr(), value.element_size(), list(value.shape), value.stride())


def tensors_in(values: Iterable[object]) -> Iterator[Any]:
    for each in values:
        if isinstance(each, torch.Tensor):
            yield each
        elif isinstance(each, list | tuple) and each and not isinstance(each[0], int | float):
            yield from tensors_in(each)


def means_device(device: object) -> bool:
    """For anything that PyTorch takes as a device."""
    with Unseen():
        if not isinstance(device, int):
            parsed = torch.device(device)
            if parsed.type != "cuda":
                return False
            device = parsed.index
    if device:
        records.refuse("a second GPU")
    return True


def serve() -> None:
    """Addresses are those of the card everywhere, since a program may put them in a table for its kernels."""

    def of_tensor(original: Callable[[Any], int], tensor: Any) -> int:
        with Unseen():
            return address_on_card(allocation_of(tensor), original(tensor))

    def of_storage(original: Callable[[Any], int], storage: Any) -> int:
        return address_on_card(getattr(storage, _ALLOCATION, None), original(storage))

    around(torch.Tensor, "data_ptr", of_tensor)
    around(torch.UntypedStorage, "data_ptr", of_storage)
