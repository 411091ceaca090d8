"""What every input is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tltoolkit.isa.archs import DEFAULT_TARGET
from tltoolkit.ptx import Module
from tltoolkit.toolchain.cubin import Cubin


class BuildOptions(NamedTuple):
    """How source is compiled. PTX and cubins have their own target."""

    target: str = DEFAULT_TARGET
    includes: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()


class Origin(StrEnum):
    """Where the code that is read comes from."""

    PTX = "ptx"
    CUBIN = "cubin"
    NVRTC = "nvrtc"
    NVCC = "nvcc"
    TVM = "tvm"


class Part(NamedTuple):
    """One module: its PTX, its machine code, or both."""

    module: Module | None
    cubin: Cubin | None = None


@dataclass(frozen=True)
class Input:
    """One input."""

    name: str
    origin: Origin
    parts: tuple[Part, ...]
    dynamic_shared_bytes: Mapping[str, int] = field(default_factory=dict)
    blocks: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Both by kernel, where the launch is on record."""

    @property
    def modules(self) -> list[Module]:
        return [part.module for part in self.parts if part.module]

    @property
    def unchecked(self) -> list[str]:
        """A phrase for each thing in the input whose PTX is not at hand. With any, a check cannot pass."""
        return [
            f"kernel {kernel} (sm_{cubin.sm}) is machine code without its PTX; build it with -lineinfo or embed PTX"
            for module, cubin in self.parts
            if cubin and not module
            for kernel in cubin.kernels
        ]
