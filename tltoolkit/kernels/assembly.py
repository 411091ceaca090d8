"""Join one or more kernels into a function that can take the place of the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.gemm.problem import MAX_EXTENT
from tltoolkit.kernels.hopper.early_start import starting_early, waiting_first
from tltoolkit.tir.expressions import all_of
from tltoolkit.tir.ir import identity, sequence, substitute
from tltoolkit.tir.matmul import Matmul

_OPAQUE_PATTERN = 8
"""`OpPatternKind::kOpaque`, which Relax fuses with nothing."""


@dataclass(frozen=True)
class KernelCall:
    """The statement that launches a kernel."""

    body: Any
    buffers: list[Any] | None = None
    """What a schedule needs allocated around it. None for a kernel in TIRx."""
    starts_early: bool = False


def assemble(
    original: tirx.PrimFunc,
    matmul: Matmul,
    launches: list[tuple[list[Any], KernelCall]],
    lower_schedule: Callable[[tirx.PrimFunc], tirx.PrimFunc],
) -> tirx.PrimFunc:
    """The first launch whose conditions hold runs. The last has none. An empty result needs no launch.

    TVM has one pipeline for schedules and one for TIRx. In a function that needs both, schedules are lowered here.
    """
    conditions, kernels = zip(*launches, strict=True)
    starts_early, is_schedule = any(each.starts_early for each in kernels), all(each.buffers for each in kernels)
    bodies = [
        each.body if is_schedule or each.buffers is None else _lowered(matmul, each, lower_schedule, starts_early)
        for each in kernels
    ]
    filled = [size > 0 for size in matmul.extents[:3] if not isinstance(size, tirx.IntImm)]
    earlier = [tirx.Not(all_of(each)) for each in conditions[:-1]]
    chosen = [_only_if([*filled, *earlier[:at], *conditions[at]], body) for at, body in enumerate(bodies)]
    body = sequence([*_limits(matmul), *chosen])
    if is_schedule:
        body = _in_root_block(matmul, body, [buffer for each in kernels for buffer in each.buffers])
    else:
        body = sequence([*matmul.views, body])
    func = tirx.PrimFunc(matmul.params, body, attrs=original.attrs).without_attr("s_tir")
    # `is_scheduled` keeps dlight and DefaultGPUSchedule off it, and `op_pattern` Relax's FuseOps.
    func = func.with_attr({"tirx.is_scheduled": True, "op_pattern": _OPAQUE_PATTERN})
    if is_schedule:
        return func.with_attr({"s_tir": True, "tirx.noalias": True})
    return starting_early(func) if starts_early else func


def _only_if(conditions: list[Any], launch: Any) -> Any:
    """A loop of one step or none. TVM's ThreadSync takes an `if` on the host for a branch that threads may part at."""
    if not conditions:
        return launch
    once = tirx.Select(all_of(conditions), tirx.const(1, "int32"), tirx.const(0, "int32"))
    return tirx.For(tirx.Var("chosen", "int32"), 0, once, tirx.ForKind.SERIAL, launch)


def _limits(matmul: Matmul) -> list[Any]:
    message = [tvm.ir.StringImm("a side of this matmul is over tltoolkit's limit of 2^30")]
    symbolic = (size for size in matmul.extents if not isinstance(size, tirx.IntImm))
    return [tirx.AssertStmt(size <= MAX_EXTENT, tvm.ir.StringImm("ValueError"), message) for size in symbolic]


def _in_root_block(matmul: Matmul, body: Any, buffers: list[Any]) -> Any:
    root = s_tir.SBlock([], [], [], "root", sequence([*matmul.views, body]), alloc_buffers=buffers)
    return s_tir.SBlockRealize([], True, root)


def _lowered(
    matmul: Matmul, launch: KernelCall, lower_schedule: Callable[[tirx.PrimFunc], tirx.PrimFunc], starts_early: bool
) -> Any:
    assert launch.buffers is not None
    func = tirx.PrimFunc(matmul.params, _in_root_block(matmul, launch.body, launch.buffers))
    lowered = lower_schedule(func.with_attr({"s_tir": True, "global_symbol": "main"}))
    body = substitute(lowered.body, dict(zip(map(identity, lowered.params), matmul.params, strict=True)))

    def visit(attr: Any) -> Any:
        is_kernel = attr.attr_key == "thread_extent" and attr.node.thread_tag == "blockIdx.x"
        return waiting_first(attr) if is_kernel and starts_early else attr

    return tvm_ffi.structural_map(body, (tirx.AttrStmt, visit))
