"""The tuner, which sets the options of the pipelined Hopper kernel. Nothing here needs TVM.

It tries every tile that the hardware allows, alone, in pairs and split along K. The other options follow from that
choice. The one that `cost_model.py` finds quickest wins.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import gcd, inf

from tltoolkit.gemm import Gemm
from tltoolkit.gemm.access import Storage
from tltoolkit.isa.descriptors import TMA_PITCH_BYTES
from tltoolkit.kernels.hopper.cost_model import estimated_cycles, least_cycles, operand_bytes, pitches
from tltoolkit.kernels.hopper.tiles import (
    GROUP_VALUES,
    MULTIPROCESSORS,
    REGISTERS,
    ROW_BYTES,
    HopperTiles,
    holds_pairs,
    with_most_stages,
)
from tltoolkit.kernels.tiles import ceil_div

_LEAST_WORK, _LEAST_STEPS = 512**3, 4
_WIDEST = {64: 256, 128: 256, 192: 192}
"""By the tile's height. One wgmma must fit in the registers that a thread starts with."""
WIDEST_S8_IN_TVM = 224
"""ptxas goes on to 256; such a tile takes two instructions."""
_LARGEST_CLUSTER = 8
_SPARE_REGISTERS, _EPILOGUE_REGISTERS = 16, 12
_STAGES_IN_STEP = 8
_RASTER_BAND = 2048
"""Rows of C in a band of tiles. One wave of large tiles then covers about a square."""
_STREAMED_BYTES = 24 * 2**20
"""Half of L2. A smaller operand may still be there for the next kernel."""


def obstacle_to_pipelining(gemm: Gemm) -> str | None:
    """Why this GEMM gets the tensorized kernel rather than the pipelined one, if it does."""
    if gemm.products < _LEAST_WORK and gemm.shape.k * gemm.dtype.bytes < _LEAST_STEPS * ROW_BYTES:
        return "the shape is so small that starting a TMA pipeline would cost more than it saves"
    for name, access, pitch in zip("AB", gemm.access, pitches(gemm), strict=False):
        if access.storage is not Storage.STRIDED:
            return f"TMA fetches only rows at equal distances, and {name} is {access.storage.name.lower()}"
        if pitch % TMA_PITCH_BYTES:
            return f"TMA needs row pitches that are multiples of {TMA_PITCH_BYTES} bytes, and {name}'s is {pitch}"
    if gemm.access[2].storage is Storage.COMPUTED:
        return "the results are wider than the registers of their sums"
    if gemm.dtype.bits != 16 and not (gemm.layout.a_k_major and gemm.layout.b_k_major):
        return f"wgmma reads {gemm.dtype} only with K contiguous (row.col), and TMA cannot transpose"
    return None


@lru_cache
def choose_hopper_tiles(gemm: Gemm, multiprocessors: int = MULTIPROCESSORS, *, has_parts: bool = True) -> HopperTiles:
    """`has_parts` allows a split through a workspace."""
    allowed = (each for each in _divisions(gemm, multiprocessors) if has_parts or each.parts == 1)
    bounds = {each: least_cycles(gemm, each) for each in allowed}
    best, best_cycles = None, inf
    for division in sorted(bounds, key=bounds.__getitem__):
        if bounds[division] >= best_cycles:
            break
        if (cycles := estimated_cycles(gemm, tiles := completed(gemm, division))) < best_cycles:
            best, best_cycles = tiles, cycles
    assert best is not None
    return best


def candidates(gemm: Gemm, multiprocessors: int = MULTIPROCESSORS) -> Iterator[HopperTiles]:
    return (completed(gemm, tiles) for tiles in _divisions(gemm, multiprocessors))


def _shapes(gemm: Gemm, multiprocessors: int) -> Iterator[HopperTiles]:
    """Each tile that one wgmma for each consumer covers, and that is not needlessly wider than C."""
    k_major = gemm.layout.a_k_major, gemm.layout.b_k_major
    can_transpose = gemm.out.bits == 16 and _can_store_by_tma(gemm)
    for transposed in (False, True) if can_transpose else (False,):
        unit = 16 if k_major[not transposed] else ROW_BYTES // gemm.dtype.bytes
        covering = ceil_div(gemm.shape[not transposed], unit) * unit
        for rows, widest in _WIDEST.items():
            for width in range(min(widest, max(covering, 64)), 0, -unit):
                if not (gemm.dtype.is_integer and width > WIDEST_S8_IN_TVM and width % (2 * unit)):
                    m, n = (width, rows) if transposed else (rows, width)
                    yield HopperTiles(m, n, 0, transposed=transposed, multiprocessors=multiprocessors)


def _divisions(gemm: Gemm, multiprocessors: int) -> Iterator[HopperTiles]:
    for alone in _shapes(gemm, multiprocessors):
        for cluster in ((1, 1), (2, 1), (1, 2)) if multiprocessors > 1 else ((1, 1),):
            yield (whole := replace(alone, cluster=cluster))
            yield from (replace(whole, parts=parts) for parts in _part_counts(gemm, whole))
        most_splits = multiprocessors // alone.count(gemm) if gemm.acc.bits == 32 else 0
        for splits in range(2, min(_LARGEST_CLUSTER, most_splits) + 1):
            if (split := replace(alone, splits=splits)).waves(gemm) == 1 and _sums_fit(gemm, split):
                yield split


def _can_store_by_tma(gemm: Gemm) -> bool:
    c = gemm.access[2]
    return c.storage is Storage.STRIDED and c.alignment * gemm.out.bytes % TMA_PITCH_BYTES == 0


def completed(gemm: Gemm, tiles: HopperTiles) -> HopperTiles:
    """Set the options that follow from the tile and its cluster."""
    gemm, several_waves = tiles.stored(gemm), tiles.waves(gemm) > 1
    tma_store = tiles.parts > 1 or _can_store_by_tma(gemm)
    tiles = with_most_stages(
        replace(
            tiles,
            raster_rows=_raster_rows(gemm, tiles),
            serpentine=several_waves,
            streamed=_streamed(gemm, tiles),
            tma_store=tma_store,
            panel_bytes=_panel_bytes(gemm, tiles),
            overlap=tma_store and several_waves and tiles.splits == 1 and _can_overlap(gemm, tiles),
            starts_early=True,
        )
    )
    # Where rows run along M or N and straddle lines, neighbours share those lines, and must not drift apart.
    k_major = (gemm.layout.a_k_major, gemm.layout.b_k_major)
    shares_lines = any(pitch % ROW_BYTES for pitch, along_k in zip(pitches(gemm), k_major, strict=True) if not along_k)
    return replace(tiles, stages=min(tiles.stages, _STAGES_IN_STEP)) if shares_lines else tiles


def _can_overlap(gemm: Gemm, tiles: HopperTiles) -> bool:
    """A thread holds half a row's worth of sums, and to overlap, as many results again, and one group's inputs."""
    if gemm.fused and tiles.steps(gemm) < tiles.groups:
        return False  # a step hides the epilogue of one group
    held = tiles.width // 2 * (gemm.acc.bytes + (2 if holds_pairs(gemm) else 4)) // 4
    epilogue = GROUP_VALUES * gemm.fused.input_bytes // 4 + _EPILOGUE_REGISTERS if gemm.fused else 0
    return held + epilogue + _SPARE_REGISTERS <= REGISTERS[max(2, tiles.consumers)][1]


def _part_counts(gemm: Gemm, whole: HopperTiles) -> list[int]:
    """As many parts as fill the card, or half or a quarter of it. None of them is empty."""
    can_split = gemm.acc.bits == 32 and gemm.batch == 1 and not whole.transposed
    most = whole.multiprocessors // (whole.count(gemm) * whole.cluster_size) if can_split else 0
    steps = whole.steps(gemm)
    counts = {ceil_div(steps, ceil_div(steps, parts)) for parts in (most, most // 2, most // 4) if parts}
    return sorted(counts - {1})


def _raster_rows(gemm: Gemm, tiles: HopperTiles) -> int:
    """Neighbouring blocks should share the larger of their two tiles. Along a row of C that is A's."""
    rows, cols = tiles.grid(gemm)
    if tiles.cluster_size == 1 and cols > 1 and (tiles.m, gemm.shape.m) > (tiles.n, gemm.shape.n):
        return 1
    return int(min(rows, _RASTER_BAND // (tiles.m * tiles.cluster[0])))


def _streamed(gemm: Gemm, tiles: HopperTiles) -> str:
    rows, cols = tiles.grid(gemm)
    reads = {"a": cols, "b": rows}
    return "".join(name for name, size in operand_bytes(gemm).items() if reads[name] == 1 and size > _STREAMED_BYTES)


def _panel_bytes(gemm: Gemm, tiles: HopperTiles) -> int:
    """The widest that divides the tile. Narrower panels leave the tallest tile room for a fourth stage."""
    return gcd(tiles.width * gemm.out.bytes, ROW_BYTES if tiles.consumers < 3 else ROW_BYTES // 2)


def _sums_fit(gemm: Gemm, tiles: HopperTiles) -> bool:
    return tiles.inbox_bytes(gemm) <= with_most_stages(tiles).stages * tiles.stage_bytes
