"""Run the launches of a `LaunchPlan`, one after the other."""

from collections.abc import Callable, Sequence

import numpy as np

from tltoolkit.evidence.launch import Argument, Launch, LaunchPlan
from tltoolkit.isa.arrays import Array, numpy_dtype
from tltoolkit.ptx import Module
from tltoolkit.sim.executor import Executor, arch_for, choose_kernel
from tltoolkit.sim.launch import LaunchShape, TensorMap
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.options import DEFAULT_OPTIONS, RunOptions
from tltoolkit.sim.running import Simulation, in_sequence

UNWRITTEN = 0x7F
"""What every byte of an output holds at first. In any type that is NaN, or a very large number."""


def run_launch_plan(
    module: Module,
    plan: LaunchPlan,
    inputs: Sequence[Array],
    options: RunOptions = DEFAULT_OPTIONS,
    choose_clusters: Callable[[Launch], Sequence[int]] | None = None,
) -> Simulation:
    """Its `buffers` are the plan's, and then the workspaces.

    `inputs` are the plan's first buffers, and are copied. `choose_clusters` gives the numbers of the clusters of a
    launch to run. Without it all run.
    """
    executor, arrays = Executor(arch_for(module), Memory(is_private=True)), dict[str, Array]()
    for at, each in enumerate(plan.buffers + plan.workspaces):
        shape, dtype = (
            (inputs[at].shape, inputs[at].dtype) if at < len(inputs) else (each.shape, numpy_dtype(each.dtype))
        )
        array = arrays[each.name] = executor.memory.allocate_array(each.name, shape, dtype)
        if at < len(inputs):
            array[...] = inputs[at]
        else:
            array.view(np.uint8)[...] = UNWRITTEN
            if choose_clusters is None:  # a sample leaves parts of a workspace unwritten
                executor.memory.mark_unset(array)
    runs = []
    for launch in plan.launches:
        arguments = [_argument(each, launch, arrays) for each in launch.arguments]
        kernel = choose_kernel([module], launch.kernel)[1]
        sizes = LaunchShape.of(kernel, launch.grid, launch.block, launch.cluster, launch.shared_bytes)
        run = executor.launch(module, kernel, arguments, sizes, options, choose_clusters and choose_clusters(launch))
        runs.append(run)
        if not run.finished:
            break
    return in_sequence(runs, dict(enumerate(arrays.values())))


def _argument(argument: Argument, launch: Launch, arrays: dict[str, Array]) -> Array | TensorMap:
    if argument.tensor_map is None:
        return arrays[str(argument.buffer)]
    spec = launch.tensor_maps[argument.tensor_map]
    array = arrays[spec.buffer]
    strides = (*spec.stride_bytes[::-1], array.itemsize)
    return TensorMap(array, spec.box[::-1], spec.swizzle_bytes, spec.dims[::-1], strides)
