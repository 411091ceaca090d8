"""Our own `kernel(*tensors)`. It calls the stand-in driver as it would the real one."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from tltoolkit.emulation.driver import modules
from tltoolkit.emulation.driver.runtime import host_code
from tltoolkit.emulation.seams import around


def serve(calling: Any) -> None:
    around(calling.GpuCode, "__init__", _remember)
    around(calling.GpuFunction, "__call__", _call)


def _remember(start: Callable[..., None], code: object, target: str, cuda: str, ptx: str, cubin: bytes) -> None:
    start(code, target, cuda, ptx, cubin)
    for image in (cubin, ptx.encode()):
        modules.remember_tvm(image, ptx, cuda)


def _call(call: Callable[..., None], function: object, arguments: Sequence[object]) -> None:
    __tracebackhide__ = True
    placement = "torch" in sys.modules and import_module("tltoolkit.emulation.pytorch.placement")
    with host_code(filter(None, map(placement.view_of, arguments)) if placement else ()):
        call(function, arguments)
