"""What a call from Python does, when tensors may be on the card: those that ask for or change a tensor's side."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tltoolkit.emulation import records
from tltoolkit.emulation.pytorch.general import call_generally
from tltoolkit.emulation.pytorch.placement import (
    CPU,
    CUDA,
    Unseen,
    allocation_of,
    is_on_device,
    means_device,
    place,
    target,
    tensors_in,
)
from tltoolkit.emulation.pytorch.transfers import transfer
from tltoolkit.emulation.pytorch.unset import resizing

Function = Callable[..., Any]

_SPECIAL: dict[object, Function] = {}
_PLAIN = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "layout", "requires_grad", "grad", "data")),
    *(getattr(Tensor, name) for name in ("size", "stride", "dim", "numel", "element_size", "is_contiguous", "item")),
}
"""Frequent, and the same on either side."""


def call(function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    if function in _PLAIN:
        return function(*arguments, **options)
    if special := _SPECIAL.get(function):
        return special(function, *arguments, **options)
    return call_generally(function, arguments, options)


def _serves(*functions: object) -> Callable[[Function], Function]:
    def register(special: Function) -> Function:
        _SPECIAL.update(dict.fromkeys(functions, special))
        return special

    return register


def _is_device(tensor: Any) -> bool:
    with Unseen():
        return is_on_device(tensor)


def _on_device(answer: object) -> Function:
    return lambda original, tensor: answer if _is_device(tensor) else original(tensor)


_SPECIAL |= {
    Tensor.device.__get__: _on_device(CUDA),
    Tensor.is_cuda.__get__: _on_device(True),
    Tensor.is_cpu.__get__: _on_device(False),
    Tensor.get_device: _on_device(0),
    torch.get_device: _on_device(0),
}


@_serves(torch.device)
def _device(original: Function, *arguments: Any, **options: Any) -> Any:
    """A bare number is a device of the accelerator."""
    is_number = len(arguments) == 1 and isinstance(arguments[0], int)
    return original(*("cuda",) * is_number, *arguments, **options)


@_serves(torch._C._nn._parse_to)
def _parse_to(original: Function, *arguments: Any, **options: Any) -> Any:
    def spelled(value: Any) -> Any:
        return torch.device("cuda", value) if type(value) is int else value

    options = {name: spelled(each) for name, each in options.items()}
    device, *rest = original(*map(spelled, arguments[:1]), *arguments[1:], **options)
    return CUDA if arguments and isinstance(arguments[0], Tensor) and _is_device(arguments[0]) else device, *rest


@_serves(Tensor.to)
def _to(original: Function, tensor: Any, *arguments: Any, **options: Any) -> Any:
    must_copy = options.pop("copy", False)
    if len(arguments) == 4 or (len(arguments) == 3 and isinstance(arguments[1], bool)):
        arguments, must_copy = arguments[:-1], arguments[-1]
    if "tensor" in options:
        arguments = (options.pop("tensor"),)
    device, dtype, _, memory_format = _parse_to(torch._C._nn._parse_to, *arguments, **options)
    was_device = _is_device(tensor)
    is_device = was_device if device is None else means_device(device)
    rest = {"dtype": dtype, "copy": must_copy} | ({"memory_format": memory_format} if memory_format else {})
    with target.set_to(was_device):
        converted = original(tensor, device=CPU if is_device else device, **rest)
    with Unseen():
        return converted if converted.is_meta else transfer(converted, is_device)


@_serves(Tensor.cuda)
def _cuda(_: Function, tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    return _to(Tensor.to, tensor, CUDA if device is None else device, **options)


@_serves(Tensor.cpu)
def _cpu(_: Function, tensor: Any, **options: Any) -> Any:
    return _to(Tensor.to, tensor, CPU, **options)


@_serves(Tensor.type_as)
def _type_as(_: Function, tensor: Any, other: Any) -> Any:
    return _to(Tensor.to, tensor, other)


@_serves(Tensor.type)
def _type(original: Function, tensor: Any, dtype: Any = None, *_: Any, **__: Any) -> Any:
    """A legacy type, such as `torch.cuda.FloatTensor`, names the side too."""
    if dtype is None:
        return original(tensor).replace("torch.", "torch.cuda.") if _is_device(tensor) else original(tensor)
    if isinstance(dtype, torch.dtype):
        return _to(Tensor.to, tensor, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    return _to(Tensor.to, tensor, CUDA if ".cuda." in name else CPU, getattr(torch, name.rpartition(".")[2]).dtype)


@_serves(Tensor.numpy, Tensor.__array__)
def _numpy(original: Function, tensor: Any, *arguments: Any, **options: Any) -> Any:
    if _is_device(tensor) and not options.get("force"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    return original(_to(Tensor.to, tensor, CPU), *arguments, **options)


@_serves(Tensor.pin_memory)
def _pin(_: Function, tensor: Any, *__: Any, **___: Any) -> Any:
    if _is_device(tensor):
        raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
    with Unseen():
        pinned = tensor if allocation_of(tensor) else tensor.clone()
        place(pinned, is_device=False)
    return pinned


@_serves(Tensor.is_pinned)
def _is_pinned(_: Function, tensor: Any, *__: Any, **___: Any) -> bool:
    with Unseen():
        return allocation_of(tensor) is not None and not is_on_device(tensor)


@_serves(Tensor.resize_, Tensor.resize_as_)
def _resize(original: Function, tensor: Any, *arguments: Any, **options: Any) -> Any:
    """Only the program's own calls. PyTorch's operators fill what they resize, some without the dispatcher."""
    with resizing(tensor):
        return call_generally(original, (tensor, *arguments), options)


@_serves(Tensor.record_stream)
def _record_stream(*_: Any, **__: Any) -> None:
    """Memory is never reused."""


@_serves(Tensor.__cuda_array_interface__.__get__)
def _array_interface(original: Function, tensor: Any) -> Any:
    return records.refuse("handing a tensor to CuPy or Numba") if _is_device(tensor) else original(tensor)


@_serves(Tensor.__repr__)
def _repr(original: Function, tensor: Any, **options: Any) -> str:
    text: str = original(tensor, **options)
    if not _is_device(tensor) or not text.endswith(")"):
        return text
    end = max(text.rfind("]"), 0)
    end = text.find(",", end) if "," in text[end:] else len(text) - 1
    return f"{text[:end]}, device='cuda:0'{text[end:]}"


@_serves(Tensor.__deepcopy__)
def _deepcopy(original: Function, tensor: Any, memo: Any) -> Any:
    """It copies the storage, which passes the dispatcher by."""
    copy = original(tensor, memo)
    with Unseen():
        if is_on_device(tensor):
            place(copy)
    return copy


@_serves(torch.nn.functional.scaled_dot_product_attention)
def _attention(original: Function, *arguments: Any, **options: Any) -> Any:
    """A program may allow only back ends that the CPU lacks."""
    was_allowed = torch.backends.cuda.math_sdp_enabled()
    torch.backends.cuda.enable_math_sdp(True)
    try:
        return call_generally(original, arguments, options)
    finally:
        torch.backends.cuda.enable_math_sdp(was_allowed)


@_serves(Tensor.backward, torch.autograd.backward, torch.autograd.grad)
def _backward(original: Function, outputs: Any, *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    with target.set_to(None, is_backward_on_device=any(map(_is_device, tensors_in([outputs])))):
        return original(outputs, *arguments, **options)
