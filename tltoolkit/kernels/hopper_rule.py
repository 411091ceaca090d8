"""The rule that sets the options of the pipelined Hopper kernel. Nothing here needs TVM.

It estimates the time of every tile that the hardware allows, alone, in pairs and split along K, and takes the least.
The other options follow from that choice. The constants are fitted to timings of many shapes on Hopper.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import gcd, prod

from tltoolkit.gemm import Gemm
from tltoolkit.isa.descriptors import TMA_PITCH_BYTES
from tltoolkit.kernels.hopper_tiles import (
    MULTIPROCESSORS,
    REGISTERS,
    ROW_BYTES,
    WARP_ROWS,
    HopperTiles,
    with_most_stages,
)
from tltoolkit.kernels.tiles import ceil_div

_LEAST_WORK, _LEAST_STEPS = 512**3, 4
_WIDEST = {64: 256, 128: 256, 192: 192}
"""By the tile's height. One wgmma must fit in the registers that a thread starts with."""
WIDEST_S8_IN_TVM = 224
"""ptxas goes on to 256; such a tile takes two instructions."""
_LARGEST_CLUSTER = 8
_SPARE_REGISTERS = 16
_RASTER_BAND = 2048
"""Rows of C in a band of tiles. One wave of large tiles then covers about a square."""
_STREAMED_BYTES = 24 * 2**20
"""Half of L2. A smaller operand may still be there for the next kernel."""

# Costs, in cycles of a multiprocessor.
_SUMS_PER_CYCLE = 32
"""Elements of C that the Tensor Cores advance by one step of K."""
_LEAST_STEP_CYCLES = 150
_ROW_CYCLES = {128: 1.65, 64: 2.4, 32: 2.4, 16: 4.1}
"""For TMA to fetch 128 bytes of one row, by the bytes that the rows are aligned to."""
_STORED_ROW_CYCLES = 1
"""For one row of one panel of C, however narrow."""
_L2_BYTES_PER_CYCLE = 5600
_MEMORY_BYTES_PER_CYCLE, _STREAMED_BYTES_PER_CYCLE = 1100, 1400
_CLUSTER_START_CYCLES = 1900
_REDUCTION_CYCLES, _REDUCED_BYTES_PER_CYCLE = 2250, 19
_SECOND_KERNEL_CYCLES, _WORKSPACE_BYTES_PER_CYCLE = 5100, 900


def obstacle_to_pipelining(gemm: Gemm) -> str | None:
    """Why this GEMM gets the tensorized kernel rather than the pipelined one, if it does."""
    m, n, k = gemm.shape
    if m * n * k < _LEAST_WORK and k * gemm.dtype.bytes < _LEAST_STEPS * ROW_BYTES:
        return "the shape is too small to repay a TMA pipeline"
    for name, pitch in zip("AB", _pitches(gemm), strict=True):
        if pitch % TMA_PITCH_BYTES:
            return f"TMA needs row pitches that are multiples of {TMA_PITCH_BYTES} bytes, and {name}'s is {pitch}"
    if gemm.dtype.bits != 16 and not (gemm.layout.a_k_major and gemm.layout.b_k_major):
        return f"wgmma reads {gemm.dtype} only with K contiguous (row.col), and TMA cannot transpose"
    return None


@lru_cache
def choose_hopper_tiles(gemm: Gemm) -> HopperTiles:
    return completed(gemm, min(candidates(gemm), key=lambda tiles: estimated_cycles(gemm, tiles)))


def candidates(gemm: Gemm) -> Iterator[HopperTiles]:
    """Among equals the first wins: the widest, since wgmma reads A again for each instruction."""
    unit = 16 if gemm.layout.b_k_major else ROW_BYTES // gemm.dtype.bytes
    for m, widest in _WIDEST.items():
        for n in range(widest, 0, -unit):
            if gemm.dtype.is_integer and n > WIDEST_S8_IN_TVM and n % (2 * unit):
                continue
            for cluster in ((1, 1), (2, 1), (1, 2)):
                yield (whole := HopperTiles(m, n, 0, cluster))
                yield from (replace(whole, parts=parts) for parts in _part_counts(gemm, whole))
            for splits in range(2, _LARGEST_CLUSTER + 1) if gemm.acc.bits == 32 else ():
                if (split := HopperTiles(m, n, 0, splits=splits)).waves(gemm) == 1 and _sums_fit(gemm, split):
                    yield split


def estimated_cycles(gemm: Gemm, tiles: HopperTiles) -> float:
    """Steps and stores, with the traffic from memory alongside. Clusters and the sums after a split come on top."""
    gemm = tiles.stored(gemm)
    storing = tiles.m * tiles.n * gemm.out.bytes / _panel_bytes(gemm, tiles) * _STORED_ROW_CYCLES
    streamed = _streamed(gemm, tiles)
    memory = sum(
        size / (_STREAMED_BYTES_PER_CYCLE if name in streamed else _MEMORY_BYTES_PER_CYCLE)
        for name, size in _operand_bytes(gemm).items()
    )
    cycles = _alongside(tiles.waves(gemm) * (tiles.steps(gemm) * _step_cycles(gemm, tiles) + storing), memory)
    cycles += storing  # nothing hides the last tile's
    if tiles.cluster_size > 1:
        cycles += _CLUSTER_START_CYCLES
    if tiles.splits > 1:
        cycles += _REDUCTION_CYCLES + _inbox_bytes(gemm, tiles) / _REDUCED_BYTES_PER_CYCLE
    if tiles.parts > 1:
        cycles += _SECOND_KERNEL_CYCLES + tiles.parts * prod(gemm.c_shape) * gemm.acc.bytes / _WORKSPACE_BYTES_PER_CYCLE
    return cycles


def _step_cycles(gemm: Gemm, tiles: HopperTiles) -> float:
    """The slower of a block's Tensor Cores and its TMA, alongside L2, which serves all blocks."""
    (m, n, _), (rows, cols), (down, across) = gemm.shape, tiles.grid(gemm), tiles.cluster
    a_row, b_row = (_ROW_CYCLES[gcd(pitch, ROW_BYTES)] for pitch in _pitches(gemm))
    fetching = min(tiles.m, m) / across * a_row + min(tiles.n, n) / down * b_row
    own = max(_LEAST_STEP_CYCLES, tiles.m * tiles.n / _SUMS_PER_CYCLE, fetching)

    a_sharers, b_sharers = across, down
    if tiles.cluster_size == 1:  # neighbours that ask for the same lines at the same time count as one pair
        a_sharers, b_sharers = (min(2, cols), 1) if _raster_rows(gemm, tiles) == 1 else (1, 2)
    block_rows = m / (rows * down) / a_sharers + n / (cols * across) / b_sharers
    return _alongside(own, tiles.clusters(gemm) * tiles.cluster_size * block_rows * ROW_BYTES / _L2_BYTES_PER_CYCLE)


def completed(gemm: Gemm, tiles: HopperTiles) -> HopperTiles:
    """Set the options that follow from the tile and its cluster."""
    gemm, several_waves = tiles.stored(gemm), tiles.waves(gemm) > 1
    tma_store = tiles.parts > 1 or gemm.shape.n * gemm.out.bytes % TMA_PITCH_BYTES == 0
    # A thread holds half a row's worth of sums, and to overlap, as many results again.
    held = tiles.n // 2 * (gemm.acc.bytes + gemm.out.bytes) // 4
    return with_most_stages(
        replace(
            tiles,
            raster_rows=_raster_rows(gemm, tiles),
            serpentine=several_waves,
            streamed=_streamed(gemm, tiles),
            tma_store=tma_store,
            panel_bytes=_panel_bytes(gemm, tiles),
            overlap=tma_store and several_waves and held + _SPARE_REGISTERS <= REGISTERS[max(2, tiles.consumers)][1],
        )
    )


def _part_counts(gemm: Gemm, whole: HopperTiles) -> list[int]:
    """As many parts as fill the card, or half or a quarter of it. None of them is empty."""
    most = MULTIPROCESSORS // (whole.count(gemm) * whole.cluster_size) if gemm.acc.bits == 32 else 0
    steps = whole.steps(gemm)
    counts = {ceil_div(steps, ceil_div(steps, parts)) for parts in (most, most // 2, most // 4) if parts}
    return sorted(counts - {1})


def _alongside(one: float, other: float) -> float:
    """Two things that run at the same time, but never hide each other perfectly."""
    return max(one, other) + min(one, other) / 4


def _pitches(gemm: Gemm) -> tuple[int, int]:
    return gemm.a_shape[1] * gemm.dtype.bytes, gemm.b_shape[1] * gemm.dtype.bytes


def _operand_bytes(gemm: Gemm) -> dict[str, int]:
    return {"a": prod(gemm.a_shape) * gemm.dtype.bytes, "b": prod(gemm.b_shape) * gemm.dtype.bytes}


def _raster_rows(gemm: Gemm, tiles: HopperTiles) -> int:
    """Neighbouring blocks should share the larger of their two tiles. Along a row of C that is A's."""
    rows, cols = tiles.grid(gemm)
    if tiles.cluster_size == 1 and cols > 1 and (tiles.m, gemm.shape.m) > (tiles.n, gemm.shape.n):
        return 1
    return min(rows, _RASTER_BAND // (tiles.m * tiles.cluster[0]))


def _streamed(gemm: Gemm, tiles: HopperTiles) -> str:
    rows, cols = tiles.grid(gemm)
    reads = {"a": cols, "b": rows}
    return "".join(name for name, size in _operand_bytes(gemm).items() if reads[name] == 1 and size > _STREAMED_BYTES)


def _panel_bytes(gemm: Gemm, tiles: HopperTiles) -> int:
    """The widest that divides the tile. Narrower panels leave the tallest tile room for a fourth stage."""
    return gcd(tiles.n * gemm.out.bytes, ROW_BYTES if tiles.consumers < 3 else ROW_BYTES // 2)


def _inbox_bytes(gemm: Gemm, tiles: HopperTiles) -> int:
    """The partial sums that one block of a split receives, with a place for its own."""
    return ceil_div(tiles.m // WARP_ROWS, tiles.splits) * tiles.splits * WARP_ROWS * tiles.n * gemm.acc.bytes


def _sums_fit(gemm: Gemm, tiles: HopperTiles) -> bool:
    return _inbox_bytes(gemm, tiles) <= with_most_stages(tiles).stages * tiles.stage_bytes
