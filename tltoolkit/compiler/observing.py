"""What a build does on its way, for the lessons and the site: the intrinsics that it uses, and the passes that run."""

from typing import Any

from tltoolkit.compiler.build import as_module, lower
from tltoolkit.kernels.matmul import plain_matmul
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.stages.selection import Plan
from tltoolkit.stages.tensorize_matmuls import TENSORIZERS
from tltoolkit.tir.matching import match_matmul
from tltoolkit.tir.recorder import PassRun, Recorder


def intrinsic_names(plan: Plan) -> list[str]:
    """Those that the plan's schedule passes to `tensorize`, in order, read from its trace."""
    assert isinstance(plan.tiles, Tiles)
    gemm = match_matmul(plain_matmul(plan.gemm)).sized(plan.gemm)
    trace = TENSORIZERS[plan.path](gemm, plan.instruction, plan.tiles).trace
    return [str(step.attrs[0]) for step in trace.insts if step.kind.name == "Tensorize"]


def record_passes(func: Any, target: str) -> list[PassRun]:
    """Each pass that runs while a function is lowered. Mere wrappers are left out."""
    runs: list[PassRun] = []
    with Recorder(runs.append).context():
        lower(as_module(func), target)
    return runs
