"""How long the pipelined Hopper kernel takes with given options, for the tuner to compare. It needs no TVM.

Times are in cycles of a multiprocessor. `scripts/fit_cost_model.py` fits the constants to `gpu_records/tiles.jsonl`,
and writes them to `cost_model.json`.
"""

import json
from math import gcd, prod
from pathlib import Path
from typing import NamedTuple

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.tiles import CONSUMER_ROWS, ROW_BYTES, HopperTiles
from tltoolkit.kernels.tiles import ceil_div

CONSTANTS_FILE = Path(__file__).with_suffix(".json")
_SUMS_PER_CYCLE = 32
"""Elements of C that the Tensor Cores advance by one step of K. It follows from their peak rate, and fixes the unit."""


class Constants(NamedTuple):
    """In cycles, unless the name says otherwise. A row is 128 bytes."""

    launch: float
    least_step: float
    fetched_row: float
    """For TMA, if the rows of the matrix start on lines."""
    sector_row_factor: float
    """How much longer if they start only on 32-byte sectors, or, the next, on neither."""
    ragged_row_factor: float
    multicast_exponent: float
    """Two blocks that share a tile each take `2 ** -multicast_exponent` of the time to fetch it."""
    shared_row: float
    """For shared memory to take or give a row."""
    l2_row: float
    """For L2, which serves all blocks."""
    stored_row: float
    """For TMA to store one row of a panel, however narrow."""
    stored_byte: float
    tile: float
    """To drain the Tensor Cores after a tile, and start them again."""
    memory_byte: float
    streamed_byte: float
    written_byte: float
    imbalance_exponent: float
    """Two multiprocessors share their way to memory, so it is slower where some have it alone and others do not."""
    multicast_penalty: float
    """The fraction that two blocks lose by waiting for each other."""
    cluster_start: float
    reduction: float
    reduced_byte: float
    second_kernel: float
    part: float
    workspace_byte: float
    multiply_energy: float
    """This and the next four are the time that the card's power limit allows for the energy of a piece of work."""
    shared_energy: float
    l2_energy: float
    memory_energy: float
    storing_energy: float
    step_sharpness: float
    """The exponents of `_alongside`: within a step, beside memory, and beside the power limit."""
    memory_sharpness: float
    power_sharpness: float


FITTED = Constants(**json.loads(CONSTANTS_FILE.read_bytes())["constants"])


def estimated_cycles(gemm: Gemm, tiles: HopperTiles, c: Constants = FITTED) -> float:
    """The path through a block's steps and stores, alongside the traffic from memory, and held back by power."""
    gemm, steps, waves = tiles.stored(gemm), tiles.steps(gemm), tiles.waves(gemm)
    blocks, jobs = tiles.clusters(gemm) * tiles.cluster_size, tiles.count(gemm) * tiles.cluster_size
    multiplying, fetching, shared_rows, l2_rows = _work_of_a_step(gemm, tiles, c)
    parts_of_step = c.least_step, multiplying, fetching, shared_rows * c.shared_row, blocks * l2_rows * c.l2_row
    storing = _storing(gemm, tiles, c)
    path = waves * (steps * _alongside(c.step_sharpness, *parts_of_step) + c.tile) + (waves - 1) * storing

    sizes = operand_bytes(gemm)
    written = gemm.batch * prod(gemm.c_shape) * gemm.out.bytes * tiles.parts
    memory = sum(size * (c.streamed_byte if name in tiles.streamed else c.memory_byte) for name, size in sizes.items())
    pairs = max(1, tiles.multiprocessors // 2)
    per_pair = 2 if tiles.cluster_size > 1 else ceil_div(blocks, pairs)  # a cluster fills whole pairs
    places = per_pair * min(blocks, pairs)
    places *= waves * blocks / jobs  # the last wave may be part empty
    memory = memory * (places / blocks) ** c.imbalance_exponent + written * c.written_byte

    cycles = c.launch + _alongside(c.memory_sharpness, path, memory) + storing + _adding_up(gemm, tiles, c)
    step_energy = multiplying * c.multiply_energy + shared_rows * c.shared_energy + l2_rows * c.l2_energy
    energy = jobs * (steps * step_energy + storing * c.storing_energy) / tiles.multiprocessors
    energy += (sum(sizes.values()) + written) * c.memory_energy
    return _alongside(c.power_sharpness, cycles, energy) * (1 + c.multicast_penalty * (tiles.sharers > 1))


def least_cycles(gemm: Gemm, tiles: HopperTiles) -> float:
    """A bound below `estimated_cycles`, which is quick and needs only the tile and its cluster."""
    c, shared_rows = FITTED, tiles.consumers * (CONSUMER_ROWS + tiles.width)
    step = _alongside(c.step_sharpness, c.least_step, tiles.m * tiles.n / _SUMS_PER_CYCLE, shared_rows * c.shared_row)
    storing = tiles.m * tiles.n * min(gemm.out.bytes, gemm.acc.bytes) / tiles.splits * c.stored_byte
    path = tiles.waves(gemm) * (tiles.steps(gemm) * step + c.tile + storing)
    return float(c.launch + path + _adding_up(gemm, tiles, c))


def _work_of_a_step(gemm: Gemm, tiles: HopperTiles, c: Constants) -> tuple[float, float, float, float]:
    """Of one block: cycles of the Tensor Cores and of TMA, and rows that pass shared memory and that come from L2."""
    (m, n, _), (rows, cols), (down, across) = gemm.shape, tiles.grid(gemm), tiles.cluster
    factors = {ROW_BYTES: 1.0, 16: c.ragged_row_factor}
    a_row, b_row = (c.fetched_row * factors.get(gcd(each, ROW_BYTES), c.sector_row_factor) for each in pitches(gemm))
    a_rows, b_rows = min(tiles.m, m), min(tiles.n, n)
    fetching = a_rows * a_row / across**c.multicast_exponent + b_rows * b_row / down**c.multicast_exponent
    # TMA writes each row once. Each consumer reads its own rows of one operand, and all of the other.
    shared_rows = a_rows + b_rows + tiles.consumers * (CONSUMER_ROWS + tiles.width)

    a_sharers, b_sharers = across, down
    if tiles.cluster_size == 1:  # L2 serves two neighbours with one read if they ask at the same time
        a_sharers, b_sharers = (min(2, cols), 1) if tiles.raster_rows == 1 else (1, 2)
    l2_rows = m / (rows * down) / a_sharers * a_row + n / (cols * across) / b_sharers * b_row
    return tiles.m * tiles.n / _SUMS_PER_CYCLE, fetching, shared_rows, l2_rows / c.fetched_row


def _storing(gemm: Gemm, tiles: HopperTiles, c: Constants) -> float:
    """For one tile."""
    size = tiles.m * tiles.n * gemm.out.bytes / tiles.splits
    row_bytes = 16 * gemm.out.bytes if tiles.transposed else tiles.panel_bytes
    # The record has no epilogues. By a rule of thumb, one that is not hidden costs a store for each byte it loads.
    epilogue = gemm.fused.input_bytes if gemm.fused and not tiles.overlap else 0
    return (size / row_bytes * c.stored_row + size * c.stored_byte) * (1 + epilogue)


def _adding_up(gemm: Gemm, tiles: HopperTiles, c: Constants) -> float:
    cycles = c.cluster_start if tiles.cluster_size > 1 else 0.0
    if tiles.splits > 1:
        cycles += c.reduction + tiles.inbox_bytes(gemm) * c.reduced_byte
    if tiles.parts > 1:
        cycles += c.second_kernel + tiles.parts * (c.part + prod(gemm.c_shape) * gemm.acc.bytes * c.workspace_byte)
    return cycles


def _alongside(sharpness: float, *times: float) -> float:
    """Things that run at the same time, but never hide each other perfectly. The sharper, the nearer their maximum."""
    longest = max(times)
    return float(longest * sum((each / longest) ** sharpness for each in times) ** (1 / sharpness))


def pitches(gemm: Gemm) -> tuple[int, int]:
    """Of A and B, or as much as is known to divide them."""
    a, b, _ = gemm.access
    return a.alignment * gemm.dtype.bytes, b.alignment * gemm.dtype.bytes


def operand_bytes(gemm: Gemm) -> dict[str, int]:
    shapes = {"a": gemm.a_shape, "b": gemm.b_shape}
    return {name: gemm.batch * prod(shape) * gemm.dtype.bytes for name, shape in shapes.items()}
