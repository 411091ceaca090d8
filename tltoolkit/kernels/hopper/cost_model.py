"""How long the pipelined Hopper kernel takes with given options, for the tuner to compare. It needs no TVM.

Times are in cycles of a multiprocessor. The constants are fitted to timings of several hundred shapes on an H100.
"""

from math import gcd, prod

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.tiles import ROW_BYTES, HopperTiles

_SUMS_PER_CYCLE = 32
"""Elements of C that the Tensor Cores advance by one step of K."""
_LEAST_STEP_CYCLES = 170
_ROW_CYCLES = {128: 1.6, 64: 2.1, 32: 2.1, 16: 3.9}
"""For TMA to fetch 128 bytes of one row, by the bytes that the rows are aligned to."""
_SHARED_ROW_CYCLES = 0.8
"""For shared memory to take or give 128 bytes."""
_STORED_ROW_CYCLES = 0.9
"""For one row of one panel of C, however narrow."""
_L2_BYTES_PER_CYCLE = 6200
_MEMORY_BYTES_PER_CYCLE, _STREAMED_BYTES_PER_CYCLE = 1175, 1450
_CLUSTER_START_CYCLES = 2000
_REDUCTION_CYCLES, _REDUCED_BYTES_PER_CYCLE = 2000, 19
_SECOND_KERNEL_CYCLES, _PART_CYCLES, _WORKSPACE_BYTES_PER_CYCLE = 5300, 20, 1500


def estimated_cycles(gemm: Gemm, tiles: HopperTiles) -> float:
    """Steps and stores, with the traffic from memory alongside. Clusters and the sums after a split come on top."""
    gemm = tiles.stored(gemm)
    storing = tiles.m * tiles.n * gemm.out.bytes / tiles.panel_bytes * _STORED_ROW_CYCLES
    memory = sum(
        size / (_STREAMED_BYTES_PER_CYCLE if name in tiles.streamed else _MEMORY_BYTES_PER_CYCLE)
        for name, size in operand_bytes(gemm).items()
    )
    cycles = _alongside(tiles.waves(gemm) * (tiles.steps(gemm) * _step_cycles(gemm, tiles) + storing), memory)
    cycles += storing  # nothing hides the last tile's
    if tiles.cluster_size > 1:
        cycles += _CLUSTER_START_CYCLES
    if tiles.splits > 1:
        cycles += _REDUCTION_CYCLES + tiles.inbox_bytes(gemm) / _REDUCED_BYTES_PER_CYCLE
    if tiles.parts > 1:
        adding = _PART_CYCLES + prod(gemm.c_shape) * gemm.acc.bytes / _WORKSPACE_BYTES_PER_CYCLE
        cycles += _SECOND_KERNEL_CYCLES + tiles.parts * adding
    return cycles


def _step_cycles(gemm: Gemm, tiles: HopperTiles) -> float:
    """The slowest of a block's Tensor Cores, TMA and shared memory, alongside L2, which serves all blocks."""
    (m, n, _), (rows, cols), (down, across) = gemm.shape, tiles.grid(gemm), tiles.cluster
    a_row, b_row = (_ROW_CYCLES[gcd(pitch, ROW_BYTES)] for pitch in pitches(gemm))
    fetching = min(tiles.m, m) / across * a_row + min(tiles.n, n) / down * b_row
    # TMA writes each row once. Each consumer reads its own rows of A, and all of B.
    shared_rows = min(tiles.m, m) + min(tiles.n, n) + tiles.m + tiles.consumers * tiles.n
    own = max(_LEAST_STEP_CYCLES, tiles.m * tiles.n / _SUMS_PER_CYCLE, fetching, shared_rows * _SHARED_ROW_CYCLES)

    a_sharers, b_sharers = across, down
    if tiles.cluster_size == 1:  # L2 serves two neighbours with one read if they ask at the same time
        a_sharers, b_sharers = (min(2, cols), 1) if tiles.raster_rows == 1 else (1, 2)
    block_rows = m / (rows * down) / a_sharers + n / (cols * across) / b_sharers
    return _alongside(own, tiles.clusters(gemm) * tiles.cluster_size * block_rows * ROW_BYTES / _L2_BYTES_PER_CYCLE)


def _alongside(one: float, other: float) -> float:
    """Two things that run at the same time, but never hide each other perfectly."""
    return max(one, other) + min(one, other) / 6


def pitches(gemm: Gemm) -> tuple[int, int]:
    """Of A and B, or as much as is known to divide them."""
    a, b, _ = gemm.access
    return a.alignment * gemm.dtype.bytes, b.alignment * gemm.dtype.bytes


def operand_bytes(gemm: Gemm) -> dict[str, int]:
    shapes = {"a": gemm.a_shape, "b": gemm.b_shape}
    return {name: gemm.batch * prod(shape) * gemm.dtype.bytes for name, shape in shapes.items()}
