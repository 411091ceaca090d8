"""The options of the pipelined Hopper kernel, and what follows from them. Nothing here needs TVM."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import archs_with
from tltoolkit.isa.features import Feature
from tltoolkit.kernels.tiles import ceil_div

MULTIPROCESSORS = 132
"""Of an H100 SXM or H200, which we plan for unless told otherwise."""
ROW_BYTES = 128
"""The tiles of A and B have rows this long, under the 128-byte swizzle. That is one step of K."""
CONSUMER_ROWS = 64
WARP_ROWS = 16
GROUP_VALUES = 8
"""A thread applies an epilogue to this many results at a time: its share of 16 columns."""
STAGING_SLOTS = 2
BARRIER_BYTES = 8
REGISTERS = {2: (40, 232), 3: (32, 160)}
"""By the number of consumers: how the registers of a thread go to the producer and to each consumer."""
_MOST_STAGES = 12
_SHARED_BYTES = min(arch.block_shared_bytes for arch in archs_with(Feature.WGMMA))
_LARGEST_GPC, _USUAL_GPC = 18, 16
"""Multiprocessors in one of the groups that a card is made of."""

_AnyGemm = TypeVar("_AnyGemm", bound=Gemm)


@dataclass(frozen=True)
class HopperTiles:
    m: int
    n: int
    """Rows and columns of a block tile. It has 64 rows for each consumer warpgroup, unless it is `transposed`."""
    stages: int
    """Steps of K in flight between the producer and the consumers."""
    cluster: tuple[int, int] = (1, 1)
    """Blocks along M or N that fetch each shared tile once and multicast it."""
    splits: int = 1
    """Blocks that share one tile of C as a cluster, each with a part of K. Not with multicast, and for one wave."""
    parts: int = 1
    """Like `splits`, but any number, and their sums meet in a workspace. For one wave."""
    persistent: bool = True
    """Whether a block stays and takes tile after tile."""
    raster_rows: int = 1
    """Clusters go down this many rows of tiles before they move right, so that neighbours share lines of L2."""
    serpentine: bool = False
    """Whether every other band of tiles, and every other walk along K, runs backwards: what came last is in L2."""
    streamed: str = ""
    """The operands, `a` or `b`, that are read once, and that L2 should therefore evict first."""
    tma_store: bool = True
    """Whether C leaves through shared memory and TMA, or by plain stores from registers."""
    panel_bytes: int = ROW_BYTES
    """How much of each row of an accumulator leaves at a time: 32, 64 or 128."""
    overlap: bool = False
    """Whether a tile is stored while the next is multiplied."""
    transposed: bool = False
    """Whether wgmma computes the tile's transpose, with B as its first operand. Then each consumer has 64 columns, and
    the rows are any multiple of 16, which wastes less on an M such as 197. It needs 16-bit results and `tma_store`."""
    starts_early: bool = False
    """Whether it may be launched while the kernel before it still runs, and waits for that before it reads memory."""
    multiprocessors: int = MULTIPROCESSORS
    """Of the card that the grid is made for. The kernel is right on any Hopper."""

    def turned(self, first: Any, second: Any) -> tuple[Any, Any]:
        """From the order of C's rows and columns to that of wgmma's, or back."""
        return (second, first) if self.transposed else (first, second)

    @property
    def consumers(self) -> int:
        return int(self.turned(self.m, self.n)[0] // CONSUMER_ROWS)

    @property
    def width(self) -> int:
        """Of a consumer's accumulator."""
        return int(self.turned(self.m, self.n)[1])

    @property
    def groups(self) -> int:
        return self.width // 2 // GROUP_VALUES

    @property
    def sharers(self) -> int:
        """Blocks that write into each other's stages."""
        return self.cluster[0] * self.cluster[1]

    @property
    def cluster_size(self) -> int:
        return self.sharers * self.splits

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * ROW_BYTES

    @property
    def staging_bytes(self) -> int:
        return STAGING_SLOTS * self.consumers * CONSUMER_ROWS * self.panel_bytes if self.tma_store else 0

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.stage_bytes + 2 * BARRIER_BYTES) + self.staging_bytes

    def steps(self, gemm: Gemm) -> Any:
        """Steps of K that a block takes for one tile. Like the next two, it is symbolic if the GEMM is."""
        return ceil_div(gemm.shape.k, ROW_BYTES // gemm.dtype.bytes * self.splits * self.parts)

    def grid(self, gemm: Gemm) -> tuple[Any, Any]:
        """Rows and columns of cluster tiles that cover one C."""
        return ceil_div(gemm.shape.m, self.m * self.cluster[0]), ceil_div(gemm.shape.n, self.n * self.cluster[1])

    def count(self, gemm: Gemm) -> Any:
        """Jobs for a cluster: one tile, or one part of it."""
        rows, cols = self.grid(gemm)
        return rows * cols * self.parts * gemm.batch

    def stored(self, gemm: _AnyGemm) -> _AnyGemm:
        """The GEMM as its tiles are stored: with `parts`, as bare sums."""
        return replace(gemm, out=gemm.acc, fused=None) if self.parts > 1 else gemm

    def inbox_bytes(self, gemm: Gemm) -> int:
        """The partial sums that one block of a split receives, with a place for its own."""
        owned_warps = ceil_div(self.consumers * CONSUMER_ROWS // WARP_ROWS, self.splits)
        return int(owned_warps * self.splits * WARP_ROWS * self.width * gemm.acc.bytes)

    @property
    def resident_clusters(self) -> int:
        """Pairs fit anywhere. A larger cluster must lie within one GPC, of which we count on one for each 18."""
        if self.cluster_size <= 2:
            return max(1, self.multiprocessors // self.cluster_size)
        return max(1, self.multiprocessors // _LARGEST_GPC) * (_USUAL_GPC // self.cluster_size)

    @property
    def stays(self) -> bool:
        return self.persistent and self.splits == 1

    def waves(self, gemm: Gemm) -> int:
        return int(ceil_div(self.count(gemm), self.resident_clusters))

    def clusters(self, gemm: Gemm) -> int:
        """How many clusters to launch: no more than that many waves need, so that the waves are equally full."""
        return int(ceil_div(self.count(gemm), self.waves(gemm) if self.stays else 1))


def holds_pairs(gemm: Gemm) -> bool:
    """Whether results can wait for their store two to a register: they have 16 bits, before and after any epilogue."""
    return gemm.out.bits == 16 and (gemm.fused is None or gemm.fused.sums.bits == 16)


def with_most_stages(tiles: HopperTiles) -> HopperTiles:
    fitting = (_SHARED_BYTES - tiles.staging_bytes) // (tiles.stage_bytes + 2 * BARRIER_BYTES)
    return replace(tiles, stages=min(fitting, _MOST_STAGES))
