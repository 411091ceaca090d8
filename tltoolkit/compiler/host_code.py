"""The `launch.json` of a function with static shapes, from the host code that TVM generated for it."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from tvm import tirx

from tltoolkit.compiler.host_recording import record_function
from tltoolkit.compiler.host_running import MapArgument, Pointer, Step, TensorLayout, Workspace, run_host_program
from tltoolkit.errors import CompileError
from tltoolkit.evidence.launch import Argument, Launch, LaunchPlan, Matrix, TensorMapSpec
from tltoolkit.isa.arrays import numpy_dtype
from tltoolkit.tir.ir import collect


def read_launch_plan(func: tirx.PrimFunc, host: tirx.PrimFunc) -> LaunchPlan:
    """`func` takes only buffers of static shapes, and `host` is what the pipeline left of it on the CPU."""
    buffers = tuple(map(_matrix, func.params))
    run = run_host_program(record_function("main", func, host), [TensorLayout(x.dtype, x.shape) for x in buffers])
    declared = [
        _matrix(each.buffer) for each in collect(func.body, tirx.AllocBuffer) if each.buffer.scope() == "global"
    ]
    workspaces = tuple(_as_declared(each, declared) for each in run.workspaces)
    names = [each.name for each in buffers + workspaces]
    if len(set(names)) < len(names):
        raise CompileError(f"a launch plan knows buffers by name, and two of {', '.join(names)} have the same")
    return LaunchPlan(buffers, workspaces, tuple(_launch(step, names) for step in run.steps))


def _matrix(buffer: Any) -> Matrix:
    return Matrix(buffer.name, tuple(map(int, buffer.shape)), str(buffer.dtype))


def _as_declared(workspace: Workspace, declared: Sequence[Matrix]) -> Matrix:
    """Lowering flattens a workspace, and may merge several. One that it has made or enlarged is plain bytes."""
    for each in declared:
        if each.name == workspace.name and prod(each.shape) * numpy_dtype(each.dtype).itemsize >= workspace.size_bytes:
            return each
    return Matrix(workspace.name, (workspace.size_bytes,), "uint8")


def _launch(step: Step, names: Sequence[str]) -> Launch:
    def name_of(pointer: object) -> str:
        if not isinstance(pointer, Pointer) or pointer.offset_bytes:
            raise CompileError("a kernel argument is no parameter buffer, workspace or tensor map")
        return names[pointer.buffer]

    arguments: list[Argument] = []
    maps: list[TensorMapSpec] = []
    for value in step.values:
        if isinstance(value, MapArgument):
            tiled, buffer = value.tiled, name_of(value.data)
            arguments.append(Argument(tensor_map=len(maps)))
            maps.append(TensorMapSpec(buffer, tiled.dims, tiled.strides, tiled.box, tiled.swizzle, tiled.l2_promotion))
        else:
            arguments.append(Argument(buffer=name_of(value)))
    return replace(step.launch, arguments=tuple(arguments), tensor_maps=tuple(maps))
