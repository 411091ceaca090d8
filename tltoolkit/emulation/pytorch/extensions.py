"""What extends PyTorch. Operators written in Python are served, and compiled code is refused."""

import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch

from tltoolkit.emulation import imports, records
from tltoolkit.emulation.pytorch import modes, operators
from tltoolkit.emulation.seams import around, refusing

_EAGER = "set TORCH_COMPILE_DISABLE=1 to run such functions uncompiled"


def _register(register: Callable[..., Any], library: Any, name: Any, kernel: Any, *rest: Any, **options: Any) -> Any:
    """The dispatcher calls a kernel with our modes off."""
    key = (rest[0] if rest else options.get("dispatch_key")) or library.dispatch_key
    if library.ns in ("aten", "prims") or kernel is torch.library.fallthrough_kernel or key == "Meta":
        return register(library, name, kernel, *rest, **options)

    @wraps(kernel)
    def served(*arguments: Any, **named: Any) -> Any:
        __tracebackhide__ = True
        with modes.entered():
            return kernel(*arguments, **named)

    full_name = name.name() if hasattr(name, "name") else name if "::" in name else f"{library.ns}::{name}"
    operators.IN_PYTHON.add(full_name.removesuffix(".default"))
    return register(library, name, served, *rest, **options)


def _compile(compile_: Callable[..., Any], model: Any = None, **options: Any) -> Any:
    """Libraries compile as they are imported, so only a call is refused."""
    if options.get("disable") or "1" in (
        os.environ.get(f"{each}_DISABLE") for each in ("TORCH_COMPILE", "TORCHDYNAMO")
    ):
        records.note("torch.compile was disabled, so the kernels that it generates were not checked")
        return (lambda given: given) if model is None else model
    if model is None:
        return lambda given: _compile(compile_, given, **options)
    if isinstance(model, torch.nn.Module):
        return _Compiled(model)
    if isinstance(model, type):  # only a call of an instance is compiled, so not `apply` of an autograd function
        setattr(model, "__call__", _compile(compile_, model.__call__))  # noqa: B010
        return model

    @wraps(model)
    def refuse(*arguments: Any, **named: Any) -> Any:
        records.refuse(f"torch.compile, of {getattr(model, '__qualname__', 'a function')},", _EAGER)

    return refuse


class _Compiled(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self._orig_mod = model

    def __getattr__(self, name: str) -> Any:
        model = self._modules["_orig_mod"]
        return model if name == "_orig_mod" else getattr(model, name)

    def forward(self, *_: object, **__: object) -> Any:
        records.refuse(f"torch.compile, of {type(self._orig_mod).__name__},", _EAGER)


def _refuse_part(function: str, part: str, module: Any) -> None:
    setattr(module, function, refusing(f"torch.compile's {part}", _EAGER))


def _refuse_builds(cpp_extension: Any) -> None:
    def build(_original: object, name: str, *_: object, **__: object) -> Any:
        records.refuse(f"the compiled extension {name}")

    for function in ("load", "load_inline"):
        around(cpp_extension, function, build)


def _without_nccl(start: Callable[..., Any], backend: object = None, *arguments: Any, **options: Any) -> Any:
    if "nccl" in str(backend).lower():
        records.refuse("NCCL")
    return start(backend or "gloo", *arguments, **options)


def serve() -> None:
    around(torch.library.Library, "impl", _register)
    around(torch, "compile", _compile)
    if torch.distributed.is_available():
        around(torch.distributed, "init_process_group", _without_nccl)
    # There are ways to its two halves beside `torch.compile`.
    imports.after_import("torch._dynamo.convert_frame", partial(_refuse_part, "_compile", "Dynamo"))
    imports.after_import("torch._inductor.compile_fx", partial(_refuse_part, "compile_fx", "Inductor"))
    imports.after_import("torch.utils.cpp_extension", _refuse_builds)
