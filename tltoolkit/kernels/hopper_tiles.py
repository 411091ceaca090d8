"""The options of the pipelined Hopper kernel, and the rule that sets them. Nothing here needs TVM."""

from dataclasses import dataclass, replace

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import HOPPER
from tltoolkit.isa.descriptors import TMA_PITCH_BYTES
from tltoolkit.kernels.tiles import ceil_div

MULTIPROCESSORS = 132
"""Of an H100 SXM or H200. The kernel is right on any Hopper, and fastest with this many."""
ROW_BYTES = 128
"""Every tile in shared memory has rows this long, under the 128-byte swizzle."""
CONSUMER_ROWS = 64
WARP_ROWS = 16
STAGING_SLOTS = 2
BARRIER_BYTES = 8
_MOST_STAGES = 8
_LEAST_WORK = 512**3
_RASTER_BAND = 2048
"""Rows of C in a band of tiles. One wave of large tiles then covers about a square."""
_PRODUCT_BYTES_PER_CYCLE = 4096
"""One multiprocessor does 2048 products of 16-bit values a cycle, and twice as many of 8-bit ones."""
_L2_BYTES_PER_CYCLE = 56
_STEP_OVERHEAD_CYCLES = 64


@dataclass(frozen=True)
class HopperTiles:
    m: int
    """Rows of a block tile: 64 for each consumer warpgroup."""
    n: int
    stages: int
    """Steps of K in flight between the producer and the consumers."""
    cluster: tuple[int, int] = (1, 1)
    """Blocks along M and N that fetch each shared tile once and multicast it."""
    raster_rows: int = 1
    """Clusters go down this many rows of tiles before they move right, so that neighbours share lines of L2."""
    tma_store: bool = True
    """Whether C leaves through shared memory and TMA, or by plain stores from registers."""

    @property
    def consumers(self) -> int:
        return self.m // CONSUMER_ROWS

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * ROW_BYTES

    @property
    def staging_bytes(self) -> int:
        return STAGING_SLOTS * self.m * ROW_BYTES if self.tma_store else 0

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.stage_bytes + 2 * BARRIER_BYTES) + self.staging_bytes

    def grid(self, gemm: Gemm) -> tuple[int, int]:
        """Rows and columns of cluster tiles that cover C."""
        return ceil_div(gemm.shape.m, self.m * self.cluster[0]), ceil_div(gemm.shape.n, self.n * self.cluster[1])

    def clusters(self, gemm: Gemm) -> int:
        """How many clusters to launch. Each stays resident and takes tile after tile."""
        rows, cols = self.grid(gemm)
        return min(rows * cols, MULTIPROCESSORS // self.cluster_size)


def obstacle_to_pipelining(gemm: Gemm) -> str | None:
    """Why this GEMM gets the tensorized kernel rather than the pipelined one, if it does."""
    m, n, k = gemm.shape
    if m * n * k < _LEAST_WORK:
        return "the shape is too small to repay a TMA pipeline"
    for name, (_, cols) in (("A", gemm.a_shape), ("B", gemm.b_shape)):
        if (pitch := cols * gemm.dtype.bytes) % TMA_PITCH_BYTES:
            return f"TMA needs row pitches that are multiples of {TMA_PITCH_BYTES} bytes, and {name}'s is {pitch}"
    if gemm.dtype.bits != 16 and not (gemm.layout.a_k_major and gemm.layout.b_k_major):
        return f"wgmma reads {gemm.dtype} only with K contiguous (row.col), and TMA cannot transpose"
    return None


def choose_hopper_tiles(gemm: Gemm) -> HopperTiles:
    """Take the tile with the least estimated time, and as many stages as fit."""
    tma_store = gemm.shape.n * gemm.out.bytes % TMA_PITCH_BYTES == 0
    candidates = [HopperTiles(m, n, 0, tma_store=tma_store) for m in (128, 64) for n in (256, 192, 128, 64)]
    best = min(candidates, key=lambda tiles: _waves(gemm, tiles) * _cycles_per_step(tiles))
    # A cluster takes about a microsecond to start, which multicast earns back only over several waves.
    paired = replace(best, cluster=(2, 1))
    if _waves(gemm, paired) == _waves(gemm, best) > 1:
        best = paired
    raster_rows = min(best.grid(gemm)[0], _RASTER_BAND // (best.m * best.cluster[0]))
    return with_most_stages(replace(best, raster_rows=raster_rows))


def with_most_stages(tiles: HopperTiles) -> HopperTiles:
    fitting = (HOPPER.block_shared_bytes - tiles.staging_bytes) // (tiles.stage_bytes + 2 * BARRIER_BYTES)
    return replace(tiles, stages=min(fitting, _MOST_STAGES))


def _waves(gemm: Gemm, tiles: HopperTiles) -> int:
    rows, cols = tiles.grid(gemm)
    return ceil_div(rows * cols, tiles.clusters(gemm))


def _cycles_per_step(tiles: HopperTiles) -> float:
    """The slower of the two things that a step of K keeps busy: the Tensor Cores, and the path from L2."""
    multiplying = tiles.m * tiles.n * ROW_BYTES / _PRODUCT_BYTES_PER_CYCLE
    return _STEP_OVERHEAD_CYCLES + max(multiplying, tiles.stage_bytes / _L2_BYTES_PER_CYCLE)
