"""A storage stays on the card when it is saved and loaded, or sent to another process."""

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.multiprocessing.reductions

from tltoolkit.emulation.pytorch.placement import (
    CPU,
    CUDA,
    Unseen,
    allocation_of,
    is_storage_on_device,
    means_device,
    place,
)
from tltoolkit.emulation.pytorch.transfers import transfer
from tltoolkit.emulation.pytorch.unset import resizing
from tltoolkit.emulation.seams import around


def _as_tensor(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=CPU).set_(storage)


def _moved(storage: Any, to_device: bool) -> Any:
    with Unseen():
        return transfer(_as_tensor(storage), to_device).untyped_storage()


def _location(storage: Any) -> str | None:
    return str(CUDA) if is_storage_on_device(storage) else None


def _restore(storage: Any, location: str) -> Any:
    return _moved(storage, means_device(location)) if location.startswith("cuda") else None


def _send(storage: Any) -> Any:
    """Both processes then have the same bytes, and neither knows what the other writes."""
    reduced = torch.multiprocessing.reductions.reduce_storage(storage)
    with Unseen():
        allocation = allocation_of(_as_tensor(storage))
    if not allocation or not allocation.is_device:
        return reduced
    allocation.mark_all_set()
    return _receive, reduced


def _receive(rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    storage = rebuild(*arguments)
    with Unseen():
        place(_as_tensor(storage))
    return storage


def _resize(original: Callable[[Any, int], Any], storage: Any, size: int) -> Any:
    if storage.device.type == "meta":  # it has no bytes; `torch.export` traces with such
        return original(storage, size)
    with Unseen(), resizing(_as_tensor(storage)):
        return original(storage, size)


def serve() -> None:
    torch.serialization.register_package(0, _location, _restore)
    ForkingPickler.register(torch.UntypedStorage, _send)
    around(torch.UntypedStorage, "resize_", _resize)
    around(torch.UntypedStorage, "cpu", lambda _, storage: _moved(storage, to_device=False))
