"""A compiled kernel at each level below TIR."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tltoolkit.compiler.host_program import HostProgram
from tltoolkit.errors import InputError
from tltoolkit.toolchain.nvdisasm import disassemble
from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import assemble

if TYPE_CHECKING:
    from tltoolkit.compiler.host_calling import GpuFunction
    from tltoolkit.gpu.modules import GpuCode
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

    def __call__(self, *arguments: object, function: str | None = None) -> None:
        """Queue the function's launches on a GPU, and return without waiting for them.

        The arguments are the function's own, in its order, outputs included: PyTorch or CuPy tensors, and numbers. It
        runs on the tensors' device and their library's current stream, also while a CUDA graph is being captured.
        `function` chooses among several in a module.

        Raises InputError for an argument that does not fit, and for a card that cannot run the kernel.
        """
        if function not in self._gpu_functions:
            from tltoolkit.compiler.host_calling import GpuFunction

            self._gpu_functions[function] = GpuFunction(self._program(function), self._gpu_code)
        self._gpu_functions[function](arguments)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the kernel into a folder, for `tltoolkit.load`. One saved there before is replaced, and nothing else.

        Raises InputError if the folder cannot be written, or has other files under the names that are needed.
        """
        from tltoolkit.compiler.saving import save

        save(self, folder)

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
        from tltoolkit.compiler.host_simulating import simulate_function
        from tltoolkit.sim.options import MAX_STEPS, RunOptions

        options = RunOptions(MAX_STEPS if max_steps is None else max_steps, schedules, seed, profile)
        return simulate_function(self._program(function), self.ptx, self.target, arguments, options)

    def _program(self, function: str | None) -> HostProgram:
        programs = {each.name: each for each in self._programs}
        if not programs:
            raise InputError("only a kernel from tltoolkit.build knows its launch; give this one to tltoolkit.simulate")
        name = function or ("main" if len(programs) > 1 else next(iter(programs)))
        if name not in programs:
            raise InputError(f"there is no function {name!r}; give one of {', '.join(programs)} as `function`")
        return programs[name]

    @cached_property
    def _gpu_functions(self) -> "dict[str | None, GpuFunction]":
        return {}

    @cached_property
    def _gpu_code(self) -> "GpuCode":
        from tltoolkit.gpu.modules import GpuCode

        return GpuCode(self.target, self.cuda, self.ptx, self.cubin)

    def __getstate__(self) -> dict[str, Any]:
        """What is loaded on a GPU belongs to this process."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_gpu")}

    @property
    def _blocks(self) -> dict[str, tuple[int, ...]]:
        """By kernel, where the block is the same for all arguments. `inputs` reads it."""
        return dict(each for program in self._programs for each in program.blocks)

    @cached_property
    def sass(self) -> str:
        """The disassembly. Raises UndecidedError for sm_70, unless an nvdisasm from CUDA 12 is on PATH."""
        return disassemble(self.cubin)
