"""A card with memory that lasts, which runs parsed PTX."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import prod

from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.isa.archs import DEFAULT_TARGET, Arch, arch_before, find_arch, parse_arch
from tltoolkit.isa.arrays import Array
from tltoolkit.ptx.calls import entry_points
from tltoolkit.ptx.layout import SharedArray, shared_layout, size_bytes
from tltoolkit.ptx.linking import MAX_CALL_DEPTH, LinkedKernel
from tltoolkit.ptx.model import Function, Module
from tltoolkit.ptx.operands import Symbol
from tltoolkit.sim.addresses import RANK_SHIFT, WINDOWS
from tltoolkit.sim.arguments import pack_arguments
from tltoolkit.sim.bounds import AccessBounds
from tltoolkit.sim.faults import TooDeep
from tltoolkit.sim.instructions.loads import ParameterBytes
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.names import NO_NAMES, Names
from tltoolkit.sim.options import DEFAULT_OPTIONS, RunOptions
from tltoolkit.sim.program import Program
from tltoolkit.sim.running import Simulation, run_in_core
from tltoolkit.sim.scene import Scene
from tltoolkit.sim.special_registers import GRID_WORKSPACE, special_values
from tltoolkit.sim.threads import Threads
from tltoolkit.sim.variables import Statics, space_of_symbol
from tltoolkit.sim.watch import Watch

MAX_LOCAL_BYTES = 1 << 28
_MOST_OPERATIONS_TO_DEEPEN = 30_000
_GRID_WORKSPACE_BYTES = 64


def choose_kernel(modules: Sequence[Module], name: str | None) -> tuple[Module, Function]:
    kernels = [(module, kernel) for module in modules for kernel in entry_points(module)]
    chosen = [each for each in kernels if each[1].name == name] or [
        each for each in kernels if str(name or "") in each[1].name
    ]
    if len({kernel.name for _, kernel in chosen}) != 1:
        names = ", ".join(dict.fromkeys(kernel.name for _, kernel in kernels))
        problem = f"no single kernel is called {name!r}" if name else "there is more than one kernel"
        raise InputError(f"{problem}; name one of {names} with --kernel" if kernels else "the PTX has no kernel")
    return chosen[0]


def arch_for(module: Module) -> Arch:
    """That of its target. One with no row here gets the nearest below it, and one older than all the default."""
    return find_arch(module.target) or arch_before(module.target) or parse_arch(DEFAULT_TARGET)


@dataclass
class _Loaded:
    module: Module
    statics: Statics
    programs: dict[str, tuple[Program, int]] = field(default_factory=dict)
    """By the kernel's name, with how deep recursion is inlined."""


class Executor:
    """A module is decoded once, and its variables last from one launch to the next."""

    def __init__(self, arch: Arch, memory: Memory, multiprocessors: int | None = None) -> None:
        self.arch, self.memory = arch, memory
        self.multiprocessors = multiprocessors or arch.card.multiprocessors
        self._loaded: dict[int, _Loaded] = {}

    def launch(
        self,
        module: Module,
        kernel: Function,
        arguments: Sequence[object],
        shape: LaunchShape,
        options: RunOptions = DEFAULT_OPTIONS,
        samples: Sequence[int] | None = None,
        names: Names = NO_NAMES,
        watch: Watch | None = None,
    ) -> Simulation:
        """Arrays are used in place. With `samples`, only the clusters with those numbers run."""
        shape.check(kernel, self.arch)
        if id(module) not in self._loaded:
            self._loaded[id(module)] = _Loaded(module, Statics(module, self.memory))
        loaded = self._loaded[id(module)]
        program, depth = loaded.programs.get(kernel.name) or (Program(LinkedKernel(module, kernel)), 0)
        while True:
            loaded.programs[kernel.name] = program, depth
            try:
                with self.memory.for_one_launch() as place:
                    return self._run(program, loaded.statics, place, arguments, shape, options, samples, names, watch)
            except TooDeep as deeper:  # start again, with recursion inlined further
                if len(program.linked.ops) > _MOST_OPERATIONS_TO_DEEPEN or depth >= MAX_CALL_DEPTH:
                    raise UndecidedError(
                        f"{deeper.args[0].name} recurses deeper than the limit, which is {depth} here"
                    ) from None
                depth += 2
                program = Program(LinkedKernel(module, kernel, depth))

    def has_variables(self, module: Module) -> bool:
        """Whether a launch has used any of its variables in global or constant memory."""
        return id(module) in self._loaded and self._loaded[id(module)].statics.has_variables

    def unload(self, module: Module) -> bool:
        """Forget what was decoded of it, unless that would lose its variables. Returns whether it did."""
        if self.has_variables(module):
            return False
        self._loaded.pop(id(module), None)
        return True

    def _run(
        self,
        program: Program,
        statics: Statics,
        place: Callable[[str, bytes], int],
        arguments: Sequence[object],
        shape: LaunchShape,
        options: RunOptions,
        samples: Sequence[int] | None,
        names: Names,
        watch: Watch | None,
    ) -> Simulation:
        linked, threads = program.linked, Threads(shape)
        arrays, shared_bytes = _shared_memory(linked, shape, self.arch)
        if program.frame.size * threads.count > MAX_LOCAL_BYTES:
            raise InputError(
                f"the threads of a cluster need more local memory than the limit of {MAX_LOCAL_BYTES} bytes"
            )
        parameters, buffers = pack_arguments(program, self.memory, place, arguments)
        if prod(shape.clusters) > options.max_steps and samples is None:
            raise UndecidedError(
                f"a grid of {prod(shape.grid)} blocks cannot run within the limit of {options.max_steps} steps"
            )
        specials = special_values(shape, threads, self.arch, self.multiprocessors, shared_bytes)

        @cache
        def value_of(key: Hashable) -> int | Array:
            if isinstance(key, ParameterBytes):
                start = program.parameters.offsets[key.name] + key.start
                return int.from_bytes(parameters[start : start + key.size].tobytes(), "little")
            if key == GRID_WORKSPACE:
                return place(GRID_WORKSPACE, bytes(_GRID_WORKSPACE_BYTES))
            if not isinstance(key, Symbol):
                return specials[str(key)]
            space = space_of_symbol(key, linked)
            if space == "shared":
                return arrays[key.name].start + (threads.block << RANK_SHIFT)
            if layout := {"local": program.frame, "param": program.parameters}.get(space):
                return WINDOWS[space] + layout.offsets[key.name]
            return statics.address(key, linked)

        in_order = sorted(set(arrays.values()), key=lambda each: each.start)
        bounds = AccessBounds(program, names, self.memory, next((each for each in in_order if not each.is_sized), None))
        scene = Scene(
            program, shape, threads, self.arch, self.multiprocessors, self.memory, in_order, {}, options, names, bounds
        )
        resident = shape.resident_clusters(self.arch, self.multiprocessors, shared_bytes)
        first, coverage = run_in_core(scene, value_of, parameters, lambda: statics.constant, resident, samples, watch)
        return Simulation(buffers, first.findings, first.finished, first.steps, coverage, first.profile)


def _shared_memory(linked: LinkedKernel, shape: LaunchShape, arch: Arch) -> tuple[dict[str, SharedArray], int]:
    """The arrays by symbol, and the bytes that a block takes."""
    variables = [each.variable for each in linked.symbols.values() if each.variable]
    dynamic = [each.name for each in variables if each.space == "shared" and size_bytes(each) is None]
    if dynamic and shape.shared_bytes is None:
        raise InputError(f"{linked.kernel.name} uses dynamic shared memory ({dynamic[0]}); give its size with --shared")
    arrays = shared_layout(linked, shape.shared_bytes or 0)
    static = {each for each in arrays.values() if each.is_sized and not each.name.startswith("%reserved")}
    total = sum(each.stop - each.start for each in static) + (shape.shared_bytes or 0)
    if total > arch.block_shared_bytes:
        raise InputError(
            f"the kernel has {total} bytes of shared memory, over the limit of {arch.block_shared_bytes} on {arch}"
        )
    if far := [each.name for each in arrays.values() if each.stop >> RANK_SHIFT]:
        raise InputError(f"the shared array {far[0]} cannot be placed; an alignment is too large")
    return arrays, total
