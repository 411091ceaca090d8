"""Show and prove how a matrix multiply becomes NVIDIA Tensor Core instructions.

Importing this package is cheap: TVM loads with the first name below that needs it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tltoolkit.errors import CompileError, InputError, ToolkitError, UndecidedError

if TYPE_CHECKING:
    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.kernel import Kernel
    from tltoolkit.compiler.models import compile
    from tltoolkit.compiler.saving import load
    from tltoolkit.compiler.tensorize import tensorize
    from tltoolkit.findings import Finding
    from tltoolkit.inspection.simulating import Device, simulate
    from tltoolkit.sim.launch import TensorMap
    from tltoolkit.sim.running import Simulation
    from tltoolkit.stages.alloc_var import alloc_var
    from tltoolkit.stages.decouple_type_cast import DecoupleTypeCast
    from tltoolkit.stages.inject_fence_proxy import InjectFenceProxy
    from tltoolkit.stages.inject_warp_sync import InjectWarpSync
    from tltoolkit.stages.pipeline import pipeline
    from tltoolkit.stages.tensorize_matmuls import TensorizeMatmuls

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "DecoupleTypeCast",
    "Device",
    "Finding",
    "InjectFenceProxy",
    "InjectWarpSync",
    "InputError",
    "Kernel",
    "Simulation",
    "TensorMap",
    "TensorizeMatmuls",
    "ToolkitError",
    "UndecidedError",
    "alloc_var",
    "build",
    "compile",
    "load",
    "pipeline",
    "simulate",
    "tensorize",
]

_HOMES = {
    "DecoupleTypeCast": "stages.decouple_type_cast",
    "InjectWarpSync": "stages.inject_warp_sync",
    "alloc_var": "stages.alloc_var",
    "InjectFenceProxy": "stages.inject_fence_proxy",
    "Kernel": "compiler.kernel",
    "Finding": "findings",
    "Simulation": "sim.running",
    "TensorMap": "sim.launch",
    "simulate": "inspection.simulating",
    "Device": "inspection.simulating",
    "build": "compiler.build",
    "load": "compiler.saving",
    "pipeline": "stages.pipeline",
    "compile": "compiler.models",
    "TensorizeMatmuls": "stages.tensorize_matmuls",
    "tensorize": "compiler.tensorize",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
