"""What every input is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from tltoolkit.isa.archs import DEFAULT_TARGET
from tltoolkit.ptx import Module

if TYPE_CHECKING:  # plain PTX does not wait for the reader of cubins
    from tltoolkit.toolchain.cubin import Cubin

MAX_UNPACKED_BYTES = 2**30
"""For all that is compressed in one library or wheel."""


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
    """One module: its PTX, its machine code, or both. Cubins for several architectures may share a module."""

    module: Module | None
    cubin: "Cubin | None" = None


@dataclass(frozen=True)
class Input:
    """One input."""

    name: str
    origin: Origin
    parts: tuple[Part, ...]
    texts: tuple[str, ...] = ()
    """The PTX that its modules were parsed from."""
    gaps: tuple[str, ...] = ()
    """A phrase for each thing in the input whose PTX is not at hand. A check that it could change is undecided."""
    notes: tuple[str, ...] = ()
    """What a check should say of its reach. Only `strict` and `forbid` are left undecided by it."""
    dynamic_shared_bytes: Mapping[str, int] = field(default_factory=dict)
    blocks: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Both by kernel, where the launch is on record."""

    @property
    def modules(self) -> list[Module]:
        """Each once."""
        return list({id(part.module): part.module for part in self.parts if part.module}.values())

    @property
    def cubins(self) -> "list[Cubin]":
        return [part.cubin for part in self.parts if part.cubin]
