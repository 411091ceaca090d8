"""Which tile of C, and which steps of K, a block of the Hopper kernel takes."""

from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.split_k_workspace import workspace_shape
from tltoolkit.kernels.hopper.tiles import ROW_BYTES, HopperTiles


def _unsigned(value: Any) -> Any:
    return value if isinstance(value, int) else T.cast(value, "uint32")


def launched_clusters(gemm: Gemm, tiles: HopperTiles) -> Any:
    if isinstance(count := tiles.count(gemm), int):
        return tiles.clusters(gemm)
    return T.min(count, tiles.resident_clusters) if tiles.stays else count


def _layer_and_number(gemm: Gemm, tiles: HopperTiles, tile: Any) -> tuple[Any, Any]:
    """All tiles of one matrix of a batch, or of one part of K, come before the next: neighbours then share operands."""
    if tiles.parts == 1 and isinstance(gemm.batch, int) and gemm.batch == 1:
        return 0, _unsigned(tile)
    rows, cols = map(_unsigned, tiles.grid(gemm))
    return T.cast(_unsigned(tile) // (rows * cols), "int32"), _unsigned(tile) % (rows * cols)


def tile_origin(gemm: Gemm, tiles: HopperTiles, tile: Any, rank: Any) -> tuple[Any, Any, Any]:
    """The first row and column of C that block `rank` of a cluster computes for cluster tile `tile`, and its batch."""
    (rows, cols), height, (down, across) = map(_unsigned, tiles.grid(gemm)), tiles.raster_rows, tiles.cluster
    # Unsigned, and by constants where the shape has them: any other division takes dozens of instructions.
    layer, number = _layer_and_number(gemm, tiles, tile)
    band, place = number // (cols * height), number % (cols * height)
    row, col = place % height, place // height
    if not isinstance(rows, int) and height > 1:
        here = T.min(rows - band * height, height)
        row, col = place % here, place // here
    elif isinstance(rows, int) and (rest := rows % height):
        is_whole = band < rows // height
        row, col = T.Select(is_whole, row, place % rest), T.Select(is_whole, col, place // rest)
    if tiles.serpentine:
        col = T.Select(band % 2 == 0, col, cols - 1 - col)
    row, col = T.cast(band * height + row, "int32"), T.cast(col, "int32")
    first_row, first_col = (row * down + rank % down) * tiles.m, (col * across + rank // down % across) * tiles.n
    return first_row, first_col, layer if tiles.parts == 1 else 0


def _part(gemm: Gemm, tiles: HopperTiles, tile: Any) -> Any:
    return _layer_and_number(gemm, tiles, tile)[0] if tiles.parts > 1 else 0


def output_origin(gemm: Gemm, tiles: HopperTiles, tile: Any, rank: Any) -> tuple[Any, Any, Any]:
    """Where that tile is stored: in C, or in its part of the workspace."""
    row, col, batch = tile_origin(gemm, tiles, tile, rank)
    return row, col + _part(gemm, tiles, tile) * workspace_shape(gemm, tiles)[2], batch


def walk_along_k(gemm: Gemm, tiles: HopperTiles, tile: Any, rank: Any) -> tuple[Any, Any]:
    """Where in K the block starts on that tile, and its stride. A split's last share may run past K, into zeros."""
    steps, depth = tiles.steps(gemm), ROW_BYTES // gemm.dtype.bytes
    share = rank if tiles.splits > 1 else _part(gemm, tiles, tile)
    if not tiles.serpentine:
        return share * steps * depth, depth
    wave = launched_clusters(gemm, tiles)
    backwards = tile // (wave if isinstance(wave, int) else tiles.resident_clusters) % 2
    return (share * steps + backwards * (steps - 1)) * depth, (1 - 2 * backwards) * depth
