"""Show and prove how a matrix multiply becomes NVIDIA Tensor Core instructions.

Importing this package is cheap: TVM loads with the first name below that needs it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tltoolkit.errors import CompileError, InputError, ToolkitError, UndecidedError

if TYPE_CHECKING:
    from tltoolkit.stages.build import build
    from tltoolkit.stages.inject_fence_proxy import InjectFenceProxy
    from tltoolkit.stages.pipeline import pipeline
    from tltoolkit.toolchain.kernel import Kernel

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "InjectFenceProxy",
    "InputError",
    "Kernel",
    "ToolkitError",
    "UndecidedError",
    "build",
    "pipeline",
]

_HOMES = {
    "InjectFenceProxy": "stages.inject_fence_proxy",
    "Kernel": "toolchain.kernel",
    "build": "stages.build",
    "pipeline": "stages.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
