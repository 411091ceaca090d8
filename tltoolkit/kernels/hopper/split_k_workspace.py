"""Split-K through a workspace (the option `parts`): for blocks that form no cluster.

The GEMM stores each part's sums side by side in a workspace, as if they were one wide C. A second kernel adds them in
a fixed order, so the result is the same in every run.
"""

from collections.abc import Callable
from math import prod
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.operands import encode_map
from tltoolkit.kernels.hopper.tiles import WARP_ROWS, HopperTiles
from tltoolkit.kernels.tiles import ceil_div
from tltoolkit.tir.compat.decorators import inline

_THREADS = 128


def workspace_shape(gemm: Gemm, tiles: HopperTiles) -> tuple[int, int, int]:
    """Rows, parts, and the columns of whole tiles, so that no tile hangs over into the next part."""
    return gemm.shape.m, tiles.parts, tiles.grid(gemm)[1] * tiles.cluster[1] * tiles.n


def is_padded(gemm: Gemm, tiles: HopperTiles) -> bool:
    """Whether a workspace has columns beyond those of C. Their sums come from rows of B that are never fetched."""
    return tiles.parts > 1 and workspace_shape(gemm, tiles)[2] > gemm.shape.n


def padded_map(gemm: Gemm, tiles: HopperTiles, sums: Any) -> Any:
    """A tensor map with the parts as a dimension of their own, so that TMA stores nothing in the padding."""
    (rows, parts, pitch), box = workspace_shape(gemm, tiles), (tiles.panel_bytes // gemm.acc.bytes, 1, WARP_ROWS)
    return encode_map("c_map", sums, gemm.acc, (gemm.shape.n, parts, rows), (pitch, parts * pitch), box)


def define_addition(gemm: Gemm, tiles: HopperTiles) -> Callable[..., None]:
    """The macro `add_parts(sums, c)`: a kernel with a thread for each element of C."""
    elements = prod(gemm.c_shape)

    @inline
    def add_parts(sums: Any, c: Any) -> None:
        with T.attr({"tirx.device_entry": True}):
            block = T.cta_id([ceil_div(elements, _THREADS)])
            thread = T.thread_id([_THREADS])
            row: T.let = (block * _THREADS + thread) // gemm.shape.n
            col: T.let = (block * _THREADS + thread) % gemm.shape.n
            if row < gemm.shape.m:
                total = T.alloc_local((1,), gemm.acc.storage)
                total[0] = sums[row, 0, col]
                for part in T.serial(1, tiles.parts, unroll=True):
                    total[0] += sums[row, part, col]
                c[row, col] = T.cast(total[0], gemm.out.storage)

    macro: Callable[..., None] = add_parts
    return macro
