"""Our passes around TVM's own lowering."""

from typing import Any

import tvm
from tvm import tirx

from tltoolkit.errors import InputError
from tltoolkit.stages.decouple_type_cast import DecoupleTypeCast
from tltoolkit.stages.inject_fence_proxy import InjectFenceProxy
from tltoolkit.stages.inject_warp_sync import InjectWarpSync
from tltoolkit.stages.keep_loads_ahead import KeepLoadsAhead
from tltoolkit.stages.lower_async_copy import LowerAsyncCopy
from tltoolkit.stages.merge_aliased_arguments import MergeAliasedArguments
from tltoolkit.stages.retype_access_pointers import RetypeAccessPointers
from tltoolkit.stages.serialize_unsafe_loops import SerializeUnsafeLoops
from tltoolkit.stages.widen_lane_variables import WidenLaneVariables
from tltoolkit.stages.wrap_narrow_integers import WrapNarrowIntegers
from tltoolkit.stages.zero_fill_as_words import ZeroFillAsWords
from tltoolkit.tir.compat.kernel_arguments import RecomputeInKernels
from tltoolkit.tir.compat.reduction_guards import KeepReductionGuards
from tltoolkit.tir.ir import may_be_cuda

NAME = "tltoolkit"
_WHOLE_FUNCTION_PASSES = [
    *("tirx.AnnotateEntryFunc", "tirx.SplitHostDevice", "tirx.MakePackedAPI", "tirx.CommonSubexprElim"),
    *("tirx.FP8StorageLegalize", "tirx.BF16StorageLegalize"),
]
"""Both of TVM's pipelines end with these."""


def stock_pipeline_for(func: tirx.PrimFunc) -> str:
    """TVM has one pipeline for schedulable functions and one for TIRx, and each rejects the other's."""
    return "s_tir" if func.attrs and func.attrs.get("s_tir") else "tirx"


def _by_group(name: str, group_of: Any, pass_for: Any) -> Any:
    """A pass that sorts a module's functions into groups, and runs `pass_for(group)` on each."""

    def run(mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
        groups: dict[Any, dict[Any, Any]] = {}
        for symbol, func in mod.functions.items():
            groups.setdefault(group_of(func), {})[symbol] = func
        result = tvm.IRModule({}, attrs=mod.attrs, global_infos=mod.global_infos)
        for group, functions in groups.items():
            result.update(pass_for(group)(tvm.IRModule(functions, attrs=mod.attrs)))
        return result

    return tvm.transform.module_pass(run, opt_level=0, name=f"{NAME}.{name}")


def _refuse_host_variables(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    """TVM would hand the kernel a pointer into the host's stack."""
    if func.attrs and func.attrs.get("tirx.is_global_func") and may_be_cuda(func):
        for parameter in func.params:
            if str(getattr(parameter.ty, "storage_scope", "")).startswith("local"):
                name = parameter.name.removesuffix("_ptr")
                raise InputError(f"{name} is declared on the host and used in a kernel; declare it inside the threads")
    return func


def _up_to_stock_lowering() -> list[Any]:
    return [
        WidenLaneVariables(),
        _by_group("BeforeLowering", may_be_cuda, lambda is_cuda: DecoupleTypeCast() if is_cuda else lambda mod: mod),
        SerializeUnsafeLoops(),
        KeepReductionGuards(),
        _by_group("StockLowering", stock_pipeline_for, lambda stock: tirx.get_tir_pipeline(stock)[0]),
    ]


def lower_schedule(func: tirx.PrimFunc, target_name: str) -> tirx.PrimFunc:
    """Lower a scheduled function just so far that its body can be part of a function in TIRx."""
    target = tvm.target.Target({"kind": "cuda", "arch": target_name}, host="llvm")
    with target, tvm.transform.PassContext(disabled_pass=_WHOLE_FUNCTION_PASSES):
        passes = tvm.transform.Sequential([tirx.transform.BindTarget(target), *_up_to_stock_lowering()])
        return passes(tvm.IRModule({"main": func}))["main"]


def create_pipeline() -> tuple[Any, Any, Any]:
    """The lowering pass, and the factories of the host's and the device's final passes, which both of TVM's share."""
    passes = [
        *_up_to_stock_lowering(),
        tirx.transform.prim_func_pass(_refuse_host_variables, opt_level=0, name=f"{NAME}.RefuseHostVariables"),
        MergeAliasedArguments(),
        RecomputeInKernels(),
        RetypeAccessPointers(),
        KeepLoadsAhead(),
        LowerAsyncCopy(),
        ZeroFillAsWords(),
        InjectWarpSync(),
        InjectFenceProxy(),
        WrapNarrowIntegers(),
    ]
    _, finalize_host, finalize_device = tirx.get_tir_pipeline("s_tir")
    return tvm.transform.Sequential(passes, name=NAME), finalize_host, finalize_device


def pipeline() -> str:
    """Register our pipeline and return its name, for `tvm.compile(mod, target, tir_pipeline=...)`.

    It changes nothing for builds that do not name it.
    """
    tirx.register_tir_pipeline(NAME, create_pipeline)
    return NAME
