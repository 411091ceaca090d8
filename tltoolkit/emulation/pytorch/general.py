"""On which side a call from Python runs, for all functions that have no case of their own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tltoolkit.emulation.pytorch import autocast
from tltoolkit.emulation.pytorch.placement import (
    CPU,
    Unseen,
    is_on_device,
    means_device,
    place,
    storage_of,
    target,
    tensors_in,
)
from tltoolkit.emulation.pytorch.transfers import transfer
from tltoolkit.emulation.pytorch.unset import mark_unset

Function = Callable[..., Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNSET = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
_FROM_DATA = _names("tensor as_tensor asarray")
_FROM_NUMBERS = _names("arange empty eye full linspace logspace ones rand randint randn randperm zeros")
"""A tensor among their arguments stands for its value."""
_FOLLOW_THE_FIRST = _names(
    """__getitem__ __setitem__ __set__ copy_ index_put index_put_ set_ new_tensor expand_as view_as reshape_as
    is_same_size is_set_to result_type _has_compatible_shallow_copy_type tensor_split ctc_loss _pack_padded_sequence
    _pad_packed_sequence lstm gru rnn_tanh rnn_relu broadcast_tensors atleast_1d atleast_2d atleast_3d resize_as_
    _foreach_copy_ view reshape repeat expand narrow split chunk select unflatten topk roll tile pad new_zeros new_ones
    new_full new_empty"""
)
"""These may have tensors of both sides."""


def call_generally(function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    name, is_pytorchs = getattr(function, "__name__", "").partition(".")[0], _is_pytorchs(function)
    with Unseen():
        given = list(tensors_in((*arguments, *options.values())))
        deciding = _deciding(name, arguments, options, given)
        is_device, sides = any(map(is_on_device, deciding)), set(map(is_on_device, given))
        if len(sides) > 1 and is_pytorchs:
            _require_one_side(name, deciding, given)
            if name in ("copy_", "__setitem__") or name not in _FOLLOW_THE_FIRST:
                arguments, options = _with_gradients_going_back(is_device, arguments, options)
    if options.get("device") is not None:
        is_device = means_device(options["device"])
        options = options | {"device": CPU} if is_device else options
    if is_pinned := bool(options.get("pin_memory")):
        options = options | {"pin_memory": False}
    if is_device:
        _require_device_generator(name, options.get("generator"))
        arguments, options = autocast.cast(name, arguments, options)
    with target.set_to(is_device if is_pytorchs else None):
        result = function(*arguments, **options)
    with Unseen():
        if name in _FROM_DATA and isinstance(result, Tensor) and _is_shared(result, deciding):
            return transfer(result, is_device)
        if is_pinned or (is_device and (not deciding or name in _FROM_DATA or name.startswith("new"))):
            for each in tensors_in([result]):  # some constructors pass the dispatcher by
                place(each, is_device=is_device)
        is_unset = name in _UNSET or (name == "new" and is_only_a_shape(arguments[1:]))
        if is_unset and is_pytorchs and options.get("out") is None:
            mark_unset(result)
    return result


def is_only_a_shape(arguments: tuple[object, ...]) -> bool:
    """A legacy constructor takes either a shape or the values."""
    return all(type(each) in (int, torch.Size) for each in arguments)


def _is_pytorchs(function: Function) -> bool:
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(function).startswith("aten.")
    return (getattr(function, "__module__", None) or "torch").partition(".")[0] == "torch"


def _deciding(name: str, arguments: tuple[Any, ...], options: dict[str, Any], given: list[Any]) -> list[Any]:
    """The tensors whose side the call takes, unless it names a device."""
    if name in _FROM_NUMBERS:
        return list(tensors_in([options.get("out")]))
    if name in _FROM_DATA:
        return [each for each in arguments[:1] if isinstance(each, Tensor)]
    return list(tensors_in(arguments[:1])) if name in _FOLLOW_THE_FIRST and arguments else given


def _require_one_side(name: str, deciding: list[Any], given: list[Any]) -> None:
    """A scalar of the host may join tensors of the card."""
    __tracebackhide__ = True
    on_host = [each for each in deciding if not is_on_device(each) and not each.is_meta and not each.is_nested]
    if name == "__getitem__":
        is_mixed = bool(on_host) and any(each.dim() and is_on_device(each) for each in given)
    elif len(on_host) == len(deciding) or "nested" in name:
        is_mixed = False
    else:
        writes_to_host = name.endswith("_") and not name.startswith("_") and not is_on_device(deciding[0])
        is_mixed = writes_to_host or any(each.dim() for each in on_host)
    if is_mixed:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {name}")


def _with_gradients_going_back(to_device: bool, *values: Any) -> Any:
    return tree_map_only(Tensor, lambda each: transfer(each, to_device) if each.requires_grad else each, values)


def _require_device_generator(name: str, generator: Any) -> None:
    if generator is not None and generator.device.type != "cuda" and name != "randperm":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def _is_shared(result: Any, sources: list[Any]) -> bool:
    """Whether it has the memory of the tensor or the array that it was made from."""
    storage = storage_of(result)
    return storage is not None and (any(storage_of(each) is storage for each in sources) or not storage.resizable())
