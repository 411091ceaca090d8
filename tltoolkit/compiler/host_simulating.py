"""Carry out a function's launches with the CPU executor as its GPU."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tltoolkit import ptx
from tltoolkit.compiler.host_program import HostProgram, Parameter
from tltoolkit.compiler.host_running import (
    MapArgument,
    Pointer,
    TensorLayout,
    Workspace,
    require_count,
    run_host_program,
)
from tltoolkit.errors import InputError
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.arrays import Array
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.executor import Executor, choose_kernel
from tltoolkit.sim.host_arrays import as_array, copy_arguments
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import POISON, Memory
from tltoolkit.sim.options import RunOptions
from tltoolkit.sim.running import Simulation, UnfinishedError, in_sequence


def simulate_function(
    program: HostProgram, text: str, target: str, arguments: Sequence[object], options: RunOptions
) -> Simulation:
    """`text` is the PTX of its kernels. Arrays are copied, as `simulate` does it."""
    require_count(program, arguments)
    module, executor = ptx.parse(text), Executor(parse_arch(target), Memory(is_private=True))
    buffers = _copy_buffers(program, arguments, executor.memory)
    host = run_host_program(
        program, [_layout(buffers[at]) if at in buffers else each for at, each in enumerate(arguments)]
    )
    workspaces = {at: _allocate(each, executor.memory) for at, each in enumerate(host.workspaces, len(arguments))}
    addresses = {at: executor.memory.address_of(each) for at, each in (buffers | workspaces).items()}

    def passed(value: Any) -> Any:
        if isinstance(value, MapArgument):
            return tensor_maps.encode_tiled(address=passed(value.data), **value.tiled._asdict())
        return addresses[value.buffer] + value.offset_bytes if isinstance(value, Pointer) else value

    runs: list[Simulation] = []
    for launch, values, _ in host.steps:
        kernel = choose_kernel([module], launch.kernel)[1]
        shape = LaunchShape.of(kernel, launch.grid, launch.block, launch.cluster, launch.shared_bytes)
        try:
            runs.append(executor.launch(module, kernel, list(map(passed, values)), shape, options))
        except UnfinishedError as error:
            raise UnfinishedError(str(error), [*in_sequence(runs, {}).findings, *error.findings]) from None
        if not runs[-1].finished:
            break
    return in_sequence(runs, buffers)


def _copy_buffers(program: HostProgram, arguments: Sequence[object], memory: Memory) -> dict[int, Array]:
    shapes = {at: _shape(arguments[at], each) for at, each in enumerate(program.parameters) if each.is_buffer}
    given = [
        np.atleast_1d(each) if isinstance(each, np.ndarray) and at in shapes else each
        for at, each in enumerate(arguments)
    ]
    copies: list[Any] = copy_arguments(memory, given)
    return {at: copies[at].reshape(shape) for at, shape in shapes.items()}


def _shape(argument: Any, parameter: Parameter) -> tuple[int, ...]:
    if as_array(np.atleast_1d(argument) if isinstance(argument, np.ndarray) else argument, parameter.name) is None:
        raise InputError(
            f"{parameter.name} is a buffer of {parameter.dtype}, and was given a {type(argument).__name__}"
        )
    if re.search(r"(?:int|float)[1-7](?!\d)", parameter.dtype):
        raise InputError(
            f"{parameter.name} is a buffer of {parameter.dtype}, which TVM packs into fewer than 8 bits and NumPy does "
            "not; give its packed bytes and the launch to tltoolkit.simulate"
        )
    return tuple(argument.shape)


def _layout(array: Array) -> TensorLayout:
    strides = None if array.flags.c_contiguous else tuple(each // array.itemsize for each in array.strides)
    return TensorLayout(array.dtype.name, array.shape, strides)


def _allocate(workspace: Workspace, memory: Memory) -> Array:
    array = memory.allocate(workspace.name, workspace.size_bytes)
    array[:] = POISON
    memory.mark_unset(array)
    return array
