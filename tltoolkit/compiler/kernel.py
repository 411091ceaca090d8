"""A compiled kernel at each level below TIR."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from tltoolkit.compiler.host_program import HostProgram
from tltoolkit.errors import InputError
from tltoolkit.toolchain.nvdisasm import disassemble
from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import assemble

if TYPE_CHECKING:
    from tltoolkit.sim.running import Simulation


@dataclass(frozen=True)
class Kernel:
    """The CUDA C++, PTX and cubin of one module, for a target such as `sm_89` or `sm_90a`."""

    target: str
    cuda: str = field(repr=False)
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    _programs: tuple[HostProgram, ...] = field(default=(), repr=False, compare=False)
    """How to launch it, for each function that `build` was given."""

    @classmethod
    def compile(cls, cuda: str, target: str, options: Sequence[str] = ()) -> "Kernel":
        """Compile and assemble CUDA C++, with further NVRTC `options`. Raises CompileError on a refusal."""
        ptx = compile_cuda(cuda, target, options)
        return cls(target, cuda, ptx, assemble(ptx, target).cubin)

    def simulate(
        self,
        *arguments: object,
        function: str | None = None,
        max_steps: int | None = None,
        schedules: int | None = None,
        seed: int = 0,
        profile: bool = False,
    ) -> "Simulation":
        """Run the function on the CPU, with all its launches, and report the races and faults in that run.

        The arguments are the function's own, in its order: NumPy arrays or PyTorch tensors, and numbers. Their shapes
        decide the launches. Arrays are copied, and the results are in `Simulation.buffers`, by position. `function`
        chooses among several in a module. The other options are those of `tltoolkit.simulate`, for each launch.

        Raises InputError for an argument that does not fit, and UndecidedError as `tltoolkit.simulate` does.
        """
        from tltoolkit.compiler.host_running import run_host_program
        from tltoolkit.sim.options import MAX_STEPS, RunOptions

        programs = {each.name: each for each in self._programs}
        if not programs:
            raise InputError("only a kernel from tltoolkit.build knows its launch; give this one to tltoolkit.simulate")
        name = function or ("main" if len(programs) > 1 else next(iter(programs)))
        if name not in programs:
            raise InputError(f"there is no function {name!r}; give one of {', '.join(programs)} as `function`")
        options = RunOptions(MAX_STEPS if max_steps is None else max_steps, schedules, seed, profile)
        return run_host_program(programs[name], self.ptx, self.target, arguments, options)

    @property
    def _blocks(self) -> dict[str, tuple[int, ...]]:
        """By kernel, where the block is the same for all arguments. `inputs` reads it."""
        return dict(each for program in self._programs for each in program.blocks)

    @cached_property
    def sass(self) -> str:
        """The disassembly. Raises UndecidedError for sm_70, unless an nvdisasm from CUDA 12 is on PATH."""
        return disassemble(self.cubin)
