"""What an operator of the dispatcher does, when tensors may be on the card."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch

from tltoolkit.emulation import records
from tltoolkit.emulation.pytorch import generators, precision
from tltoolkit.emulation.pytorch.placement import is_on_device, place, storage_of, target, tensors_in
from tltoolkit.emulation.pytorch.unset import mark_set

_KEEP_THE_BYTES = frozenset(
    {"resize_", "resize_as_", "set_", "as_strided_", "t_", "transpose_", "squeeze_", "unsqueeze_", "detach_"}
)
IN_PYTHON: set[str] = set()
"""The operators of other libraries that have a kernel written in Python."""


class _Facts(NamedTuple):
    name: str
    written: list[tuple[int, str]]
    """The position and the name of each argument."""
    is_random: bool
    is_foreign: bool


@cache
def _facts(operator: Any) -> _Facts:
    schema = operator._schema
    space, _, name = schema.name.partition("::")
    written = [
        (at, each.name)
        for at, each in enumerate(schema.arguments)
        if space == "c10d" or (each.alias_info and each.alias_info.is_write)
    ]
    return _Facts(
        name,
        [] if name in _KEEP_THE_BYTES else written,
        torch.Tag.nondeterministic_seeded in operator.tags,
        space not in ("aten", "prims", "prim", "profiler", "c10d", "_c10d_functional"),
    )


@cache
def is_composite(operator: Any) -> bool:
    """Whether it is only made of others. Such an operator arrives whole where autograd is off, as in inference mode."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    name = operator.name() if hasattr(operator, "_schema") else ""
    is_known = name.startswith("aten::") and torch._C._dispatch_has_kernel(name)
    return is_known and has_kernel(name, "CompositeImplicitAutograd") and not has_kernel(name, "CPU")


def run(operator: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    if not hasattr(operator, "_schema"):  # one of higher order
        return operator(*arguments, **options)
    facts, inputs = _facts(operator), list(tensors_in((*arguments, *options.values())))
    has_device_input = any(map(is_on_device, inputs))
    is_device = target.is_device
    if is_device is None:
        is_device = has_device_input if inputs else target.is_backward_on_device
    if not (is_device or has_device_input):
        return operator(*arguments, **options)
    if facts.is_foreign:
        return _run_foreign(operator, arguments, options)
    draws = facts.is_random and is_device and options.get("generator") is None
    with generators.device_default() if draws else nullcontext():
        result = _computed(operator, facts.name, arguments, options)
    for position, name in facts.written:
        for each in tensors_in([arguments[position] if position < len(arguments) else options.get(name)]):
            mark_set(each)
    for each in tensors_in([result] * is_device):
        if not is_on_device(each) and all(storage_of(each) is not storage_of(given) for given in inputs):
            place(each)
    return result


def _computed(operator: Callable[..., Any], name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    try:
        result = precision.ROUNDINGS[name](operator, arguments, options) if name in precision.ROUNDINGS else None
        return operator(*arguments, **options) if result is None else result
    except NotImplementedError as error:
        reason = str(error).partition(". ")[0]
    records.refuse(f"PyTorch's {operator} with these arguments", f"it runs on the CPU here, which says: {reason}")


def _run_foreign(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """One that is not PyTorch's own, on tensors of the card."""
    __tracebackhide__ = True
    if operator.name() not in IN_PYTHON:
        records.refuse(f"{operator.name()}, an operator of a compiled extension,")
    has_own = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CUDA")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA if has_own else torch._C.DispatchKey.CPU)
    return operator.redispatch(keys, *arguments, **options)
