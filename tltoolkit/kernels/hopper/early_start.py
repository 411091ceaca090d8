"""Programmatic dependent launch (the option `starts_early`).

A kernel normally starts only after the one before it has ended and the card has drained. With this attribute its blocks
take each multiprocessor as it becomes free, set up their barriers, and only then wait. That hides a microsecond or two.
"""

from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.tir.ir import sequence

_LAUNCH_TAG = "tirx.use_programtic_dependent_launch"  # sic


def _waiting() -> list[Any]:
    # In this order, so that the next kernel never runs beside the one before this.
    return [tirx.Evaluate(T.ptx[f"griddepcontrol.{action}"]()) for action in ("wait", "launch_dependents")]


def wait_for_earlier_kernels() -> None:
    """In TVMScript. Every thread must pass this before it touches global memory."""
    T.add_to_parent(sequence(_waiting()))


def waiting_first(kernel: Any) -> Any:
    """A lowered kernel, which is the statement that launches its blocks, with that wait at its start."""
    return tirx.AttrStmt(kernel.node, kernel.attr_key, kernel.value, sequence([*_waiting(), kernel.body]))


def starting_early(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Launch all of a function's kernels early. Each must wait."""
    return func.with_attr("tirx.kernel_launch_params", [_LAUNCH_TAG])
