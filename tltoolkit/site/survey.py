"""Ask the installed TVM what the docs report: its pass order, and its tensor intrinsics beside ours."""

from dataclasses import dataclass

import tvm
from tvm import s_tir

from tltoolkit.compiler.build import as_module, lower
from tltoolkit.compiler.generate import generate
from tltoolkit.kernels.matmul import plain_matmul
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.stages.selection import Plan
from tltoolkit.stages.tensorize_matmuls import TENSORIZERS
from tltoolkit.tir.events import ptx_opcodes
from tltoolkit.tir.ir import collect, op_name
from tltoolkit.tir.matching import match_matmul
from tltoolkit.tir.recorder import PassRun, Recorder
from tltoolkit.tir.tensor_cores import is_tensor_core_call


def recorded_passes(plan: Plan) -> list[tuple[str, bool]]:
    """Each pass that runs while a kernel is lowered, and whether it changed the IR. Mere wrappers are left out."""
    func = generate(plan)
    runs: list[PassRun] = []
    with Recorder(runs.append).context():
        lower(as_module(func), plan.target)
    return [(run.name, run.changed) for run in runs]


@dataclass(frozen=True)
class IntrinsicSummary:
    name: str
    operands: tuple[str, ...]
    """Each as `dtype[shape] in scope`."""
    calls: tuple[str, ...]
    """The TIR calls of its implementation. For `T.ptx`, the opcode follows."""


def summarise(name: str) -> IntrinsicSummary:
    intrinsic = s_tir.TensorIntrin.get(name)
    operands = [f"{each.dtype}[{', '.join(map(str, each.shape))}] in {each.scope()}" for each in intrinsic.desc.params]
    calls = [
        f"T.ptx {ptx_opcodes(call)[0]}" if op_name(call).startswith("ptx.") else f"T.{op_name(call)}"
        for call in collect(intrinsic.impl.body, tvm.ir.Call)
        if is_tensor_core_call(call)
    ]
    return IntrinsicSummary(name, tuple(operands), tuple(dict.fromkeys(calls)))


def our_intrinsics(plan: Plan) -> list[IntrinsicSummary]:
    """Those that the plan's schedule passes to `tensorize`, read from its trace."""
    assert isinstance(plan.tiles, Tiles)
    gemm = match_matmul(plain_matmul(plan.gemm)).sized(plan.gemm)
    trace = TENSORIZERS[plan.path](gemm, plan.instruction, plan.tiles).trace
    return [summarise(str(step.attrs[0])) for step in trace.insts if step.kind.name == "Tensorize"]


def stock_intrinsics() -> list[IntrinsicSummary]:
    """All that TVM registers for CUDA. The import takes over 20 seconds, so only the docs build asks."""
    from tvm.s_tir.tensor_intrin import cuda

    names = dict.fromkeys(value for key, value in vars(cuda).items() if key.endswith("_INTRIN"))
    return [summarise(name) for name in names]
