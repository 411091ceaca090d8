"""Which clusters of a large GEMM to run on the CPU, and which elements of C they owe.

Both follow from the tiles that a result folder records and from its launch, never from what the PTX does: a kernel
that has lost a store must not decide what it is held to. The orders of tiles are those of `kernels/schedule.py` and
`kernels/hopper/tile_order.py`, in plain numbers. Stored folders rely on them, so a new order needs a new tile option.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.gemm import Gemm
from tltoolkit.isa.arrays import Array
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.kernels.tiles import Tiles, ceil_div

_MOST_SCHEDULED_BAND_ROWS = 8


@dataclass(frozen=True)
class Sample:
    clusters: Mapping[str, Sequence[int]]
    """The numbers of the clusters to run, by the name of their kernel."""
    owed: Array
    """For each element of C, whether those clusters must write its final value."""


@dataclass(frozen=True)
class _Tiling:
    """C in the tiles of a cluster, numbered down each column of a band of rows, band after band.

    All tiles of one matrix of a batch come before those of the next.
    """

    height: int
    width: int
    rows: int
    columns: int
    band_rows: int
    serpentine: bool = False
    parts: int = 1
    batch: int = 1

    @property
    def count(self) -> int:
        return self.batch * self.rows * self.columns

    def region(self, number: int) -> tuple[int, slice, slice]:
        """Its matrix, and its rows and columns there."""
        matrix, number = divmod(number, self.rows * self.columns)
        band, place = divmod(number, self.band_rows * self.columns)
        top = band * self.band_rows
        column, row = divmod(place, min(self.band_rows, self.rows - top))
        if self.serpentine and band % 2:
            column = self.columns - 1 - column
        first_row, first_column = (top + row) * self.height, column * self.width
        return matrix, slice(first_row, first_row + self.height), slice(first_column, first_column + self.width)


def choose_sample(gemm: Gemm, recorded_tiles: Mapping[str, Any], plan: LaunchPlan) -> Sample:
    """The first and the last cluster of each part of K, and in the kernel that adds the parts, those that add theirs.

    Raises UndecidedError if the tiles cannot be read, or are not those of this launch.
    """
    multiplying, *adding = plan.launches
    launched = prod(multiplying.grid) // prod(multiplying.cluster)
    try:
        tiling = _tiling(gemm, recorded_tiles, launched, prod(multiplying.cluster))
    except (TypeError, ValueError) as error:
        raise UndecidedError(
            f"{gemm.size} is too large to run in full, and its recorded tiles do not say what sampled blocks must "
            f"write ({error}); rebuild it with `tltoolkit mre`"
        ) from None
    # A job is one part of one tile. Cluster c takes the jobs c, c + launched, and so on.
    ends = (0, min(launched, tiling.count) - 1)
    chosen = {(part * tiling.count + tile) % launched for part in range(tiling.parts) for tile in ends}
    owed = np.zeros((gemm.batch, *gemm.c_shape), np.bool_)
    for tile in range(tiling.count):
        if all((part * tiling.count + tile) % launched in chosen for part in range(tiling.parts)):
            owed[tiling.region(tile)] = True
    clusters = {each.kernel: np.unique(np.flatnonzero(owed) // prod(each.block)).tolist() for each in adding}
    return Sample({multiplying.kernel: sorted(chosen), **clusters}, owed.reshape(gemm.stacked(gemm.c_shape)))


def _tiling(gemm: Gemm, recorded: Mapping[str, Any], clusters: int, cluster_size: int) -> _Tiling:
    if "block" in recorded:
        height, width, _ = _sizes(*Tiles(**recorded).block)
        rows, columns = ceil_div(gemm.shape.m, height), ceil_div(gemm.shape.n, width)
        band_rows = max(each for each in range(1, _MOST_SCHEDULED_BAND_ROWS + 1) if rows % each == 0)
        tiling = _Tiling(height, width, rows, columns, band_rows, batch=gemm.batch)
        fits = (clusters, cluster_size) == (tiling.count, 1)
    else:
        tiles = HopperTiles(**recorded)
        m, n, down, across, *_ = _sizes(tiles.m, tiles.n, *tiles.cluster, tiles.raster_rows, tiles.parts, tiles.splits)
        tiling = _Tiling(
            m * down, n * across, *tiles.grid(gemm), tiles.raster_rows, tiles.serpentine, tiles.parts, gemm.batch
        )
        jobs = tiles.count(gemm)
        fits = cluster_size == tiles.cluster_size and (clusters <= jobs if tiles.persistent else clusters == jobs)
    if not fits:
        raise ValueError("they do not fit its launch")
    return tiling


def _sizes(*values: Any) -> tuple[int, ...]:
    if not all(type(each) is int and each > 0 for each in values):
        raise ValueError("a size is no positive integer")
    return values
