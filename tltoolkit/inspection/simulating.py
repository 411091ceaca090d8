"""The executor as a function."""

from collections.abc import Sequence

from tltoolkit.errors import InputError
from tltoolkit.inputs import BuildOptions, Input, read_object
from tltoolkit.isa.archs import DEFAULT_TARGET, parse_target
from tltoolkit.sim.launch import MAX_STEPS
from tltoolkit.sim.running import Simulation, choose_kernel, run_kernel


def simulate(
    ptx: object,
    arguments: Sequence[object],
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    cluster: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    kernel: str | None = None,
    max_steps: int = MAX_STEPS,
    arch: str = DEFAULT_TARGET,
) -> Simulation:
    """Run a kernel on the CPU, and report the races and faults in that run. Needs no GPU and no TVM.

    `ptx` is text, a path or a compiled kernel, as for `tltoolkit.testing`; CUDA C++ is compiled for `arch`. Each
    argument is a NumPy array (a buffer), a `TensorMap`, a number, or the bytes of a struct. Arrays are copied, and the
    results are in `Simulation.buffers`. `shared_bytes` is the dynamic shared memory.

    Raises InputError for a bad launch, and UndecidedError at an unsupported instruction or the limit on steps.
    """
    if isinstance(arguments, str | bytes) or not isinstance(arguments, Sequence):
        raise InputError("give the kernel's arguments as a list")
    results = read_object(ptx, BuildOptions(parse_target(arch)))
    modules = [module for each in results if isinstance(each, Input) for module in each.modules]
    if not any(each.name == kernel for module in modules for each in module.kernels):
        for each in results:  # the kernel that is meant may be in what could not be read
            if isinstance(each, InputError):
                raise each
    return run_kernel(*choose_kernel(modules, kernel), arguments, grid, block, cluster, shared_bytes, max_steps)
