"""Keep `functions` and `operators` on wherever the program's own code runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from tltoolkit.emulation.pytorch import functions, operators
from tltoolkit.emulation.pytorch.placement import Unseen, target
from tltoolkit.emulation.seams import around, replace

_NO_HANDLER = torch._C._disabled_torch_dispatch_impl


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _types: object, arguments: Any = (), options: Any = None) -> Any:
        __tracebackhide__ = True
        return functions.call(function, arguments, options or {})


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """That would import the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        __tracebackhide__ = True
        is_last_mode = not torch._C._len_torch_dispatch_stack()  # those that trace a model lie under ours
        if is_last_mode and any(each.__torch_dispatch__ is not _NO_HANDLER for each in types):
            return NotImplemented  # the subclass goes first, and we see what it makes of the call
        with Unseen():
            if is_last_mode and operators.is_composite(operator):
                with _seeing_operators():
                    composite = torch._C.DispatchKey.CompositeImplicitAutograd
                    return operator._op_dk(composite, *arguments, **options or {})
            return operators.run(operator, arguments, options or {})


_FUNCTIONS, _OPERATORS = _Functions(), _Operators()


@contextmanager
def _seeing_operators() -> Iterator[None]:
    torch._C._push_on_torch_dispatch_stack(_OPERATORS)
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


@contextmanager
def entered() -> Iterator[None]:
    """PyTorch takes a mode off while that handles a call, and a new thread starts with none."""
    with ExitStack() as stack:
        stack.enter_context(torch._C._EnableTorchFunction())
        if _FUNCTIONS not in _get_current_function_mode_stack():
            stack.enter_context(_FUNCTIONS)
        if _OPERATORS not in _get_current_dispatch_mode_stack():
            stack.enter_context(_seeing_operators())
        stack.enter_context(target.set_to(None))
        yield


def _within(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    with entered():
        return original(*arguments, **options)


def _push_hooks(push: Callable[..., None], *hooks: Callable[..., Any]) -> None:
    push(*(partial(_within, each) for each in hooks))


def _start_thread(start: Callable[[Any], None], thread: Any) -> None:
    around(thread, "run", _within)
    start(thread)


def _with_default_device(context: Any, function: Any, _types: object, arguments: Any = (), options: Any = None) -> Any:
    """`torch.set_default_device` puts its mode under ours."""
    __tracebackhide__ = True
    options = options or {}
    if function in torch.utils._device._device_constructors() and options.get("device") is None:
        return functions.call(function, arguments, options | {"device": context.device})
    return function(*arguments, **options)


def serve() -> None:
    around(torch.autograd, "_engine_run_backward", _within)
    around(torch._C._autograd, "_push_saved_tensors_default_hooks", _push_hooks)
    around(threading.Thread, "start", _start_thread)
    replace(torch.utils._device.DeviceContext, "__torch_function__", _with_default_device)
    _FUNCTIONS.__enter__()
    torch._C._push_on_torch_dispatch_stack(_OPERATORS)
