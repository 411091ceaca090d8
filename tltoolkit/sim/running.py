"""Run one launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.findings import Finding
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.launch_sizes import block_dims, dims
from tltoolkit.ptx.calls import entry_points
from tltoolkit.ptx.layout import size_bytes
from tltoolkit.ptx.linking import MAX_CALL_DEPTH, LinkedKernel
from tltoolkit.ptx.model import Function, Module
from tltoolkit.sim import instructions  # noqa: F401  (fills the table)
from tltoolkit.sim.arguments import pass_arguments
from tltoolkit.sim.faults import TooDeep
from tltoolkit.sim.launch import MAX_STEPS, LaunchShape
from tltoolkit.sim.machine import Machine

_MOST_OPERATIONS_TO_DEEPEN = 30_000
_HIGHEST_STEP_LIMIT = 2_000_000_000


@dataclass(frozen=True)
class Simulation:
    """What a run on the CPU left behind."""

    buffers: Mapping[int, Array]
    """The final contents of each buffer, by the position of its argument."""
    findings: Sequence[Finding]
    finished: bool
    """False if the kernel hung, or made an access that would have stopped a GPU. A finding then says which."""
    steps: int
    """The instructions that ran. One that many threads ran together counts once."""


class UnfinishedError(UndecidedError):
    """The run could not go on. `findings` are those that it had made by then."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = findings


def choose_kernel(modules: Sequence[Module], name: str | None) -> tuple[Module, Function]:
    kernels = [(module, kernel) for module in modules for kernel in entry_points(module)]
    chosen = [each for each in kernels if each[1].name == name] or [
        each for each in kernels if (name or "") in each[1].name
    ]
    if len({kernel.name for _, kernel in chosen}) != 1:
        names = ", ".join(dict.fromkeys(kernel.name for _, kernel in kernels))
        problem = f"no single kernel is called {name!r}" if name else "there is more than one kernel"
        raise InputError(f"{problem}; name one of {names} with --kernel" if kernels else "the PTX has no kernel")
    return chosen[0]


def run_kernel(
    module: Module,
    kernel: Function,
    arguments: Sequence[object],
    grid: int | Sequence[int],
    block: int | Sequence[int],
    cluster: int | Sequence[int] | None = None,
    shared_bytes: int | None = None,
    max_steps: int = MAX_STEPS,
    *,
    samples: Sequence[int] | None = None,
) -> Simulation:
    """With `samples`, only the clusters with those numbers run."""
    linked, depth = LinkedKernel(module, kernel), 0
    variables = [each.variable for each in linked.symbols.values() if each.variable]
    dynamic = [each.name for each in variables if each.space == "shared" and size_bytes(each) is None]
    if dynamic and shared_bytes is None:
        raise InputError(f"{kernel.name} uses dynamic shared memory ({dynamic[0]}); give its size with --shared")
    if not 0 < max_steps <= _HIGHEST_STEP_LIMIT:
        raise InputError(f"the limit on steps must be from 1 to {_HIGHEST_STEP_LIMIT}")
    cluster = (kernel.directives.get("reqnctapercluster") or 1) if cluster is None else cluster
    shape = LaunchShape(dims("grid", grid), block_dims(block), dims("cluster", cluster), shared_bytes or 0)
    shape.check(kernel)
    while True:
        try:
            return _run(linked, shape, arguments, max_steps, samples)
        except TooDeep as deeper:  # start again, with recursion inlined further
            if len(linked.ops) > _MOST_OPERATIONS_TO_DEEPEN or depth >= MAX_CALL_DEPTH:
                raise UndecidedError(
                    f"{deeper.args[0].name} recurses deeper than the limit, which is {depth} here"
                ) from None
            depth += 2
            linked = LinkedKernel(module, kernel, depth)


def _run(
    linked: LinkedKernel,
    shape: LaunchShape,
    arguments: Sequence[object],
    max_steps: int,
    samples: Sequence[int] | None,
) -> Simulation:
    machine = Machine(linked, shape, max_steps)
    buffers = pass_arguments(machine, arguments)
    counts = [size // part for size, part in zip(shape.grid, shape.cluster, strict=True)]
    if prod(counts) > max_steps and samples is None:
        raise UndecidedError(f"a grid of {prod(shape.grid)} blocks cannot run within the limit of {max_steps} steps")
    finished = True
    try:
        for number in range(prod(counts)) if samples is None else samples:
            x, y, z = number % counts[0], number // counts[0] % counts[1], number // (counts[0] * counts[1])
            if prod(counts) > 1:
                machine.log.place = f" ({'cluster' if prod(shape.cluster) > 1 else 'block'} {x},{y},{z})"
            if not (finished := machine.run((x, y, z))):
                break
    except UndecidedError as error:
        raise UnfinishedError(str(error), list(machine.log.findings(linked))) from None
    return Simulation(buffers, list(machine.log.findings(linked)), finished, machine.steps)
