"""What to run: the shape of a launch, and whether an architecture allows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from tltoolkit.errors import InputError
from tltoolkit.isa.archs import RESERVED_SHARED_BYTES, WARP_THREADS, Arch
from tltoolkit.isa.features import Feature
from tltoolkit.isa.launch_sizes import Dims, block_dims, dims
from tltoolkit.ptx.model import Function

_MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tiled tensor map over `array`, for a parameter that is a `CUtensorMap` or points to one.

    `box` is in elements, outermost first like `array.shape`; `swizzle` is 0, 32, 64 or 128 bytes. `shape` and `strides`
    (in bytes) replace the array's own, to map part of it. Elements outside the shape read as zero and are not written.
    """

    array: Any
    box: Sequence[int]
    swizzle: int = 0
    shape: Sequence[int] | None = None
    strides: Sequence[int] | None = None


@dataclass(frozen=True)
class LaunchShape:
    grid: Dims
    block: Dims
    cluster: Dims
    shared_bytes: int | None
    """The dynamic shared memory, if it was given."""

    @classmethod
    def of(
        cls,
        kernel: Function,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        cluster: int | Sequence[int] | None = None,
        shared_bytes: int | None = None,
    ) -> "LaunchShape":
        """From sizes as people give them. The cluster defaults to what the kernel requires."""
        if shared_bytes is not None and not hasattr(shared_bytes, "__index__"):
            raise InputError(f"the dynamic shared memory must be a number of bytes, not {shared_bytes!r}")
        cluster = (kernel.directives.get("reqnctapercluster") or 1) if cluster is None else cluster
        shared_bytes = None if shared_bytes is None else int(shared_bytes)
        return cls(dims("grid", grid), block_dims(block), dims("cluster", cluster), shared_bytes)

    @property
    def clusters(self) -> Dims:
        """How many there are along each axis."""
        x, y, z = (size // part for size, part in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    def check(self, kernel: Function, arch: Arch) -> None:
        """Refuse what the driver would."""
        directives, threads, blocks = kernel.directives, prod(self.block), prod(self.cluster)
        if any(size > most for size, most in zip(self.grid, _MAX_GRID, strict=True)):
            raise InputError(f"the grid {self.grid} is over the limit of {_MAX_GRID}")
        if directives.get("reqntid") and self.block != dims(".reqntid", directives["reqntid"]):
            raise InputError(f"{kernel.name} needs a block of {','.join(map(str, directives['reqntid']))} (.reqntid)")
        if directives.get("maxntid") and threads > prod(directives["maxntid"]):
            raise InputError(f"{kernel.name} allows at most {prod(directives['maxntid'])} threads a block (.maxntid)")
        if (needed := directives.get("reqnctapercluster")) and self.cluster != dims(".reqnctapercluster", needed):
            raise InputError(f"{kernel.name} needs a cluster of {','.join(map(str, needed))} (.reqnctapercluster)")
        if directives.get("maxclusterrank") and blocks > (most := directives["maxclusterrank"][0]):
            raise InputError(f"{kernel.name} allows at most {most} blocks a cluster (.maxclusterrank)")
        if blocks > arch.card.cluster_blocks:
            raise InputError(f"a cluster of {blocks} blocks is over the limit of {arch.card.cluster_blocks} on {arch}")
        if any(size % part for size, part in zip(self.grid, self.cluster, strict=True)):
            raise InputError(f"the grid {self.grid} is not a whole number of clusters of {self.cluster}")
        if not 0 <= (self.shared_bytes or 0) <= arch.block_shared_bytes:
            raise InputError(f"dynamic shared memory must be from 0 to {arch.block_shared_bytes} bytes on {arch}")

    def resident_clusters(self, arch: Arch, multiprocessors: int, block_shared_bytes: int) -> int:
        """How many a card holds at once, by threads and shared memory. PTX does not say how many registers."""
        warps = -(-prod(self.block) // WARP_THREADS)
        reserved = RESERVED_SHARED_BYTES if arch.has(Feature.CP_ASYNC) else 0
        by_shared = (arch.block_shared_bytes + reserved) // max(block_shared_bytes + reserved, 1)
        blocks = min(arch.card.resident_blocks, arch.card.resident_threads // WARP_THREADS // warps, by_shared)
        return max(1, blocks * multiprocessors // prod(self.cluster))
