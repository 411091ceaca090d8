"""Ask the installed TVM what the docs report: its pass order, and its tensor intrinsics beside ours."""

import importlib
import sys
from unittest import mock

import tvm
from tvm import s_tir

from tltoolkit.compiler.generate import generate
from tltoolkit.compiler.observing import intrinsic_names, record_passes
from tltoolkit.errors import ToolkitError
from tltoolkit.site.intrinsic_records import Intrinsic, IntrinsicOperand
from tltoolkit.stages.selection import Plan
from tltoolkit.tir.events import ptx_opcodes
from tltoolkit.tir.ir import collect, op_name
from tltoolkit.tir.tensor_cores import is_tensor_core_call

_STOCK_MODULE = "tvm.s_tir.tensor_intrin.cuda"


def recorded_passes(plan: Plan) -> list[tuple[str, bool]]:
    """Each pass that runs while a kernel is lowered, and whether it changed the IR."""
    return [(run.name, run.changed) for run in record_passes(generate(plan), plan.target)]


def summarise(name: str) -> Intrinsic:
    intrinsic = s_tir.TensorIntrin.get(name)
    operands = [
        IntrinsicOperand(str(each.dtype), tuple(map(int, each.shape)), str(each.scope()))
        for each in intrinsic.desc.params
    ]
    calls = [
        f"T.ptx.{ptx_opcodes(call)[0].partition('.')[0]}" if op_name(call).startswith("ptx.") else f"T.{op_name(call)}"
        for call in collect(intrinsic.impl.body, tvm.ir.Call)
        if is_tensor_core_call(call)
    ]
    return Intrinsic(name, tuple(operands), tuple(dict.fromkeys(calls)))


def our_intrinsics(plan: Plan) -> list[Intrinsic]:
    return [summarise(name) for name in intrinsic_names(plan)]


def stock_intrinsics() -> list[Intrinsic]:
    """All that TVM registers for CUDA, in its order. Call it once, in a worker.

    TVM's table of intrinsics cannot be listed, so this watches the import that fills it.
    """
    if _STOCK_MODULE in sys.modules:
        raise ToolkitError(f"{_STOCK_MODULE} is imported already, so its registrations cannot be watched")
    names, register = [], s_tir.TensorIntrin.register

    def watched(name: str, *arguments: object, **options: object) -> None:
        if sys._getframe(1).f_globals["__name__"] == _STOCK_MODULE:  # its package imports those of other targets too
            names.append(name)
        register(name, *arguments, **options)

    with mock.patch.object(s_tir.TensorIntrin, "register", watched):
        importlib.import_module(_STOCK_MODULE)
    return [summarise(name) for name in names]
