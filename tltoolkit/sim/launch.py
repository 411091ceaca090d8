"""What to run: the shape of a launch and the kinds of argument."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tltoolkit.errors import InputError
from tltoolkit.isa.archs import ARCHS
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.launch_sizes import Dims, dims
from tltoolkit.ptx.model import Function

MAX_STEPS = 5_000_000
MAX_CLUSTER_BLOCKS = 16
_MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_SHARED_BYTES = max(arch.block_shared_bytes for arch in ARCHS)


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tiled tensor map over `array`, for a parameter that is a `CUtensorMap` or points to one.

    `box` is in elements, outermost first like `array.shape`; `swizzle` is 0, 32, 64 or 128 bytes. `shape` and `strides`
    (in bytes) replace the array's own, to map part of it. Elements outside the shape read as zero and are not written.
    """

    array: Array
    box: Sequence[int]
    swizzle: int = 0
    shape: Sequence[int] | None = None
    strides: Sequence[int] | None = None


@dataclass(frozen=True)
class LaunchShape:
    grid: Dims
    block: Dims
    cluster: Dims
    shared_bytes: int

    def check(self, kernel: Function) -> None:
        """Refuse what the driver would."""
        directives, threads = kernel.directives, prod(self.block)
        if any(size > most for size, most in zip(self.grid, _MAX_GRID, strict=True)):
            raise InputError(f"the grid {self.grid} is over the limit of {_MAX_GRID}")
        if directives.get("reqntid") and self.block != dims(".reqntid", directives["reqntid"]):
            raise InputError(f"{kernel.name} needs a block of {','.join(map(str, directives['reqntid']))} (.reqntid)")
        if directives.get("maxntid") and threads > prod(directives["maxntid"]):
            raise InputError(f"{kernel.name} allows at most {prod(directives['maxntid'])} threads a block (.maxntid)")
        if (needed := directives.get("reqnctapercluster")) and self.cluster != dims(".reqnctapercluster", needed):
            raise InputError(f"{kernel.name} needs a cluster of {','.join(map(str, needed))} (.reqnctapercluster)")
        if prod(self.cluster) > MAX_CLUSTER_BLOCKS:
            raise InputError(f"a cluster of {prod(self.cluster)} blocks is over the limit of {MAX_CLUSTER_BLOCKS}")
        if any(size % part for size, part in zip(self.grid, self.cluster, strict=True)):
            raise InputError(f"the grid {self.grid} is not a whole number of clusters of {self.cluster}")
        if not 0 <= self.shared_bytes <= MAX_SHARED_BYTES:
            raise InputError(f"dynamic shared memory must be from 0 to {MAX_SHARED_BYTES} bytes")
