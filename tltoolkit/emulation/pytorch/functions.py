"""What a call from Python does, when tensors may be on the card."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tltoolkit.emulation import records
from tltoolkit.emulation.pytorch import autocast
from tltoolkit.emulation.pytorch.placement import (
    CPU,
    CUDA,
    Unseen,
    allocation_of,
    is_on_device,
    mark_unset,
    means_device,
    place,
    storage_of,
    target,
    tensors_in,
)
from tltoolkit.emulation.pytorch.transfers import transfer

Function = Callable[..., Any]

_UNSET = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
_FROM_DATA = frozenset({"tensor", "as_tensor", "asarray"})
_FOLLOW_THE_FIRST = frozenset(
    """__getitem__ __setitem__ __set__ copy_ index_put index_put_ set_ new_tensor expand_as view_as reshape_as
    is_same_size is_set_to result_type _has_compatible_shallow_copy_type tensor_split ctc_loss _pack_padded_sequence
    _pad_packed_sequence lstm gru rnn_tanh rnn_relu broadcast_tensors atleast_1d atleast_2d atleast_3d
    resize_as_ _foreach_copy_""".split()  # noqa: SIM905
)
"""These may have tensors of both sides."""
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
    return _call_plainly(function, arguments, options)


def _call_plainly(function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    name = getattr(function, "__name__", "").partition(".")[0]
    with Unseen():
        inputs = list(tensors_in(arguments[:1] if name in _FOLLOW_THE_FIRST else (*arguments, *options.values())))
        if name in _FROM_DATA and not (arguments and isinstance(arguments[0], Tensor)):
            inputs = []
        sides = list(map(is_on_device, inputs))
        is_device = any(sides)
        if is_device and not all(sides) and _is_pytorchs(function):
            _require_one_side(name, inputs, sides)
    if options.get("device") is not None:
        is_device = means_device(options["device"])
        options = options | {"device": CPU} if is_device else options
    is_pinned = options.get("pin_memory")
    if is_pinned:
        options = options | {"pin_memory": False}
    if is_device:
        _require_device_generator(name, options.get("generator"))
        arguments, options = autocast.cast(name, arguments, options)
    outer, target.is_device = target.is_device, is_device if _is_pytorchs(function) else None
    try:
        result = function(*arguments, **options)
    finally:
        target.is_device = outer
    with Unseen():
        if name in _FROM_DATA and isinstance(result, Tensor):
            return _from_data(result, inputs, is_device, bool(is_pinned))
        if is_pinned:
            place(result, is_device=False)
        elif is_device and name in _UNSET and options.get("out") is None:
            place(result)
            mark_unset(result)
        elif is_device and (not inputs or name.startswith("new")):  # some constructors pass the dispatcher by
            for each in tensors_in([result]):
                place(each)
    return result


def _is_pytorchs(function: Function) -> bool:
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(function).startswith("aten.")
    return (getattr(function, "__module__", None) or "torch").partition(".")[0] == "torch"


def _require_one_side(name: str, inputs: list[Any], sides: list[bool]) -> None:
    __tracebackhide__ = True
    is_in_place = name.endswith("_") and not name.endswith("__")
    if any(not side and each.dim() and not each.is_meta for each, side in zip(inputs, sides, strict=True)) or (
        is_in_place and not sides[0] and not name.startswith("_")
    ):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {name}")


def _require_device_generator(name: str, generator: Any) -> None:
    if generator is not None and generator.device.type != "cuda" and name != "randperm":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def _from_data(result: Any, inputs: list[Any], is_device: bool, is_pinned: bool) -> Any:
    """The result may share its memory with what it was made from, a tensor or an array."""
    is_shared = any(storage_of(each) is storage_of(result) for each in inputs) or not storage_of(result).resizable()
    if is_shared:
        return transfer(result, is_device)
    if is_device or is_pinned:
        place(result, is_device=is_device)
    return result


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
    if "other" in options:
        arguments = (options.pop("other"),)
    device, dtype, _, memory_format = _parse_to(torch._C._nn._parse_to, *arguments, **options)
    was_device = _is_device(tensor)
    is_device = was_device if device is None else means_device(device)
    rest = {"dtype": dtype, "copy": must_copy} | ({"memory_format": memory_format} if memory_format else {})
    outer, target.is_device = target.is_device, was_device
    try:
        converted = original(tensor, device=CPU if is_device else device, **rest)
    finally:
        target.is_device = outer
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
        return _call_plainly(original, arguments, options)
    finally:
        torch.backends.cuda.enable_math_sdp(was_allowed)


@_serves(Tensor.backward, torch.autograd.backward, torch.autograd.grad)
def _backward(original: Function, outputs: Any, *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    outer = target.is_device, target.is_backward_on_device
    target.is_device, target.is_backward_on_device = None, any(map(_is_device, tensors_in([outputs])))
    try:
        return original(outputs, *arguments, **options)
    finally:
        target.is_device, target.is_backward_on_device = outer
