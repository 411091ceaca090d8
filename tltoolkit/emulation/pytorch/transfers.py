"""Copies between the host and the card."""

from typing import Any

import torch

from tltoolkit.emulation.pytorch.placement import is_on_device, place, target
from tltoolkit.emulation.pytorch.unset import carry_over


def transfer(tensor: Any, to_device: bool) -> Any:
    """Itself if it is there already."""
    if is_on_device(tensor) == to_device:
        return tensor
    if tensor.requires_grad and torch.is_grad_enabled():
        return _Transfer.apply(tensor, to_device)
    return _copy(tensor, to_device)


def _copy(tensor: Any, to_device: bool) -> Any:
    with target.set_to(to_device):
        copy = tensor.clone()
    if to_device:
        place(copy)
        carry_over(tensor, copy)
    return copy


class _Transfer(torch.autograd.Function):  # type: ignore[misc]
    """Its gradient goes back the other way."""

    @staticmethod
    def forward(context: Any, tensor: Any, to_device: bool) -> Any:
        context.came_from = "cpu" if to_device else "cuda"
        return _copy(tensor, to_device)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient.to(context.came_from), None
