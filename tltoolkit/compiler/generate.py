"""From a plan to the TIR of its kernel, and on to CUDA C++."""

from dataclasses import dataclass

from tvm import tirx

from tltoolkit.compiler.build import as_module, lower
from tltoolkit.compiler.host_code import read_launch_plan
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.kernels.matmul import plain_matmul
from tltoolkit.stages.selection import Plan
from tltoolkit.stages.tensorize_matmuls import Variant, replacement
from tltoolkit.tir.matching import match_matmul


def generate(plan: Plan) -> tirx.PrimFunc:
    """The plan's GEMM takes the same way as a user's function, but gets the plan's kernel."""
    func = plain_matmul(plan.gemm)
    return replacement(func, [Variant([], match_matmul(func), plan)])


@dataclass(frozen=True)
class Sources:
    """All that TVM contributes to a result folder."""

    tir_before: str
    tir_after: str
    tir_lowered: str
    cuda: str
    launch_plan: LaunchPlan


def generate_kernel(plan: Plan) -> tuple[str, LaunchPlan]:
    """The CUDA C++ and its launch, without the listings."""
    func = generate(plan)
    lowered = lower(as_module(func), plan.target)
    return lowered.cuda, read_launch_plan(func, lowered.host["main"])


def generate_sources(plan: Plan) -> Sources:
    func = generate(plan)
    lowered = lower(as_module(func), plan.target)
    scripts = (each.script() + "\n" for each in (plain_matmul(plan.gemm), func, lowered.device))
    before, after, device = scripts
    return Sources(before, after, device, lowered.cuda, read_launch_plan(func, lowered.host["main"]))
