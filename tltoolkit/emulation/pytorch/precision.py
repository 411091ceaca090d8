"""Round as CUDA's operators do, where the CPU's differ by enough to fail a test whose reference they compute."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tltoolkit.emulation.pytorch.placement import is_on_device

Arguments = tuple[Any, ...]
Options = dict[str, Any]
Rounding = Callable[[Any, Arguments, Options], Any]
"""Takes an operator with its arguments. It gives the result, or None to leave that to the CPU's kernel."""

ROUNDINGS: dict[str, Rounding] = {}
"""By the operator's name."""

_HALVES = (torch.float16, torch.bfloat16)
_ELEMENTS_AT_ONCE = 2**20
_STEP = 16
_MOST_PRODUCTS_IN_STEPS = 2**29


def _rounds(names: str) -> Callable[[Rounding], Rounding]:
    def register(rounding: Rounding) -> Rounding:
        ROUNDINGS.update(dict.fromkeys(names.split(), rounding))
        return rounding

    return register


def _converted(values: Any, narrow: Collection[Any] = _HALVES, wide: Any = torch.float32) -> Any:
    widened = tree_map_only(torch.Tensor, lambda each: each.to(wide) if each.dtype in narrow else each, values)
    return tree_map_only(torch.dtype, lambda each: wide if each in narrow else each, widened)


def _half_of(operator: Any, arguments: Arguments, options: Options) -> Any:
    """The 16-bit type of all its floating-point tensors, if they have one. Mixed types must still be refused."""
    types = {each.dtype for each in arguments if isinstance(each, torch.Tensor) and each.is_floating_point()}
    is_plain = operator._overloadname == "default" and options.get("dtype") is None
    return types.pop() if is_plain and len(types) == 1 and types.issubset(_HALVES) else None


@_rounds(
    """addbmm addmv mv dot convolution convolution_backward cumsum cumprod logcumsumexp
    embedding_dense_backward nll_loss_forward nll_loss2d_forward avg_pool2d _adaptive_avg_pool2d trace"""
)
def _summed_in_f32(operator: Any, arguments: Arguments, options: Options) -> Any:
    """Some of the CPU's kernels round to 16 bits at each step."""
    half = _half_of(operator, arguments, options)
    return _through_f32(half, operator, arguments, options) if half else None


def _through_f32(half: Any, operator: Any, arguments: Arguments, options: Options) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.to(half), operator(*_converted(arguments), **options))


@_rounds("native_layer_norm_backward native_group_norm_backward native_batch_norm_backward")
def _norm_backward(operator: Any, arguments: Arguments, options: Options) -> Any:
    """A GPU sums the gradient of a weight in parts. The CPU sums along the batch, which loses too much in f32."""
    dtype = arguments[0].dtype
    if operator is torch.ops.aten.native_layer_norm_backward.default and dtype in _HALVES:
        return _through_f32(dtype, operator, arguments, options)  # its statistics are in f32, so its types are mixed
    if operator._overloadname != "default" or dtype != torch.float32:
        return _summed_in_f32(operator, arguments, options)
    wide = operator(*_converted(arguments, [torch.float32], torch.float64), **options)
    return _converted(wide, [torch.float64])


@_rounds("native_layer_norm")
def _layer_norm(operator: Any, arguments: Arguments, options: Options) -> Any:
    if not (half := _half_of(operator, arguments, options)):
        return None
    result, *statistics = operator(*_converted(arguments), **options)
    return result.to(half), *statistics


@_rounds("_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data")
def _softmax(operator: Any, arguments: Arguments, options: Options) -> Any:
    """A GPU sums a row as a tree. The CPU sums along it, which loses too much over a vocabulary."""
    if operator._overloadname == "default" and arguments[-1] is True:  # only CUDA widens the result
        return operator(arguments[0].float(), arguments[1], False)
    *tensors, axis, last = arguments
    if operator._overloadname != "default" or tensors[0].dtype != torch.float32 or not tensors[0].numel():
        return _summed_in_f32(operator, arguments, options)
    result, rank = torch.empty(tensors[0].shape, dtype=torch.float32), tensors[0].dim()
    rows = max(1, _ELEMENTS_AT_ONCE * len(result) // result.numel()) if rank > 1 and axis % rank else 0
    for part, *given in zip(*(each.split(rows) if rows else [each] for each in (result, *tensors)), strict=True):
        part.copy_(operator(*_converted((*given, axis, last), [torch.float32], torch.float64)))
    return result


@_rounds("mm bmm addmm baddbmm")
def _product(operator: Any, arguments: Arguments, options: Options) -> Any:
    if operator._overloadname in ("dtype", "dtype_out"):  # only CUDA has these, with a wider result
        *operands, dtype = arguments
        rest = {name: each for name, each in options.items() if name != "out"}
        result = operator.overloadpacket.default(*_converted(operands), **rest)
        return options["out"].resize_(result.shape).copy_(result) if "out" in options else result.to(dtype)
    left, right = arguments[-2:]
    is_small = len(arguments) == 2 and right.dim() > 1 and left.numel() * right.size(-1) <= _MOST_PRODUCTS_IN_STEPS
    if is_small and (half := _half_of(operator, arguments, options)) and left.size(-1) == right.size(-2) > _STEP:
        return _in_steps(operator, left, right).to(half)
    return _summed_in_f32(operator, arguments, options)


def _in_steps(product: Callable[..., Any], left: Any, right: Any) -> Any:
    """As the executor's Tensor Cores do. On a GPU cuBLAS and a kernel round alike, and tolerances count on that."""
    pairs = zip(left.split(_STEP, -1), right.split(_STEP, -2), strict=True)
    parts = (product(columns.double(), rows.double()) for columns, rows in pairs)
    total = next(parts).float()
    for part in parts:
        total.copy_(part.add_(total))
    return total


def _host_number(value: object) -> float | None:
    if isinstance(value, torch.Tensor):
        value = value.item() if value.dim() == 0 and not is_on_device(value) else None
    return value if isinstance(value, int | float) else None


def _is_elementwise(operator: Any) -> bool:
    return operator._overloadname in ("Tensor", "Scalar")


@_rounds("div div_")
def _divide(operator: Any, arguments: Arguments, options: Options) -> Any:
    """CUDA multiplies by the reciprocal of a number of the host."""
    if not _is_elementwise(operator) or not isinstance(arguments[0], torch.Tensor):
        return None
    if divisor := _host_number(arguments[1]):
        multiply = torch.ops.aten.mul_ if operator.overloadpacket is torch.ops.aten.div_ else torch.ops.aten.mul
        return multiply.Tensor(arguments[0], 1 / divisor)
    return _scale(operator, arguments, options)


@_rounds("mul mul_")
def _scale(operator: Any, arguments: Arguments, options: Options) -> Any:
    """A scalar on the card is rounded to the other operand's 16 bits first."""
    left, right = arguments[:2]
    if not (_is_elementwise(operator) and isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor)):
        return None
    is_scalar = right.dim() == 0 < left.dim() and is_on_device(right) and not right.is_complex()
    return operator(left, right.to(left.dtype), **options) if is_scalar and left.dtype in _HALVES else None


@_rounds("add add_ sub sub_ rsub")
def _add(operator: Any, arguments: Arguments, options: Options) -> Any:
    """The CPU rounds `alpha` and a number of the host to 16 bits first, and CUDA does not."""
    left, right = arguments[:2]
    if not (_is_elementwise(operator) and getattr(left, "dtype", None) in _HALVES and left.layout == torch.strided):
        return None
    has_alpha = options.get("alpha", 1) != 1 and getattr(right, "dtype", None) == left.dtype
    if not has_alpha and (_host_number(right) is None or left.dim() == 0):
        return None
    result = operator(*_converted(arguments), **options)
    return left.copy_(result) if operator._schema.is_mutable else result.to(left.dtype)
