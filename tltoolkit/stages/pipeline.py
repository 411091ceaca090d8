"""Our passes around TVM's own lowering."""

from typing import Any

import tvm
from tvm import tirx

from tltoolkit.stages.inject_fence_proxy import InjectFenceProxy
from tltoolkit.stages.lower_async_copy import LowerAsyncCopy

NAME = "tltoolkit"


def stock_pipeline_for(func: tirx.PrimFunc) -> str:
    """TVM has one pipeline for schedulable functions and one for TIRx, and each rejects the other's."""
    return "s_tir" if func.attrs and func.attrs.get("s_tir") else "tirx"


def stock_lowering() -> Any:
    """Send each function of a module through the pipeline that it needs."""

    def lower(mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
        groups: dict[str, dict[Any, Any]] = {}
        for name, func in mod.functions.items():
            groups.setdefault(stock_pipeline_for(func), {})[name] = func
        lowered = tvm.IRModule({}, attrs=mod.attrs)
        for stock, functions in groups.items():
            lowered.update(tirx.get_tir_pipeline(stock)[0](tvm.IRModule(functions, attrs=mod.attrs)))
        return lowered

    return tvm.transform.module_pass(lower, opt_level=0, name="tltoolkit.StockLowering")


def create_pipeline() -> tuple[Any, Any, Any]:
    """The lowering pass, and the factories of the host's and the device's final passes."""
    _, finalize_host, finalize_device = tirx.get_tir_pipeline("s_tir")
    lowering = tvm.transform.Sequential([stock_lowering(), LowerAsyncCopy(), InjectFenceProxy()], name=NAME)
    return lowering, finalize_host, finalize_device


def pipeline() -> str:
    """Register our pipeline and return its name, for `tvm.compile(mod, target, tir_pipeline=...)`."""
    tirx.register_tir_pipeline(NAME, create_pipeline)
    return NAME
