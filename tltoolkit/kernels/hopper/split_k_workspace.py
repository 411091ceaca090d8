"""Split-K through a workspace (the option `parts`): for blocks that form no cluster.

The GEMM stores each part's sums side by side in a workspace, as if they were one wide C. A second kernel adds them in
a fixed order, so the result is the same in every run, and then applies the epilogue.
"""

from collections.abc import Callable
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.early_start import wait_for_earlier_kernels
from tltoolkit.kernels.hopper.tensor_maps import encode_map
from tltoolkit.kernels.hopper.tiles import WARP_ROWS, HopperTiles
from tltoolkit.kernels.tiles import ceil_div
from tltoolkit.tir.compat.decorators import inline
from tltoolkit.tir.matmul import Matmul

_THREADS = 128


def workspace_shape(gemm: Gemm, tiles: HopperTiles) -> tuple[int, int, int]:
    """Rows, parts, and the columns of whole tiles, so that no tile hangs over into the next part."""
    return gemm.shape.m, tiles.parts, tiles.grid(gemm)[1] * tiles.cluster[1] * tiles.n


def workspace_map(gemm: Gemm, tiles: HopperTiles, sums: Any) -> Any:
    """It has the parts as a dimension of their own, so that TMA stores nothing beyond the columns of C."""
    (rows, parts, pitch), box = workspace_shape(gemm, tiles), (tiles.panel_bytes // gemm.acc.bytes, 1, WARP_ROWS)
    return encode_map("c_map", sums, gemm.acc, (gemm.shape.n, parts, rows), (pitch, parts * pitch), box)


def in_workspace_map(gemm: Gemm, tiles: HopperTiles, col: Any, row: Any, _batch: Any) -> tuple[Any, ...]:
    pitch = workspace_shape(gemm, tiles)[2]
    return col % pitch, col // pitch, row


def define_addition(matmul: Matmul, gemm: Gemm, tiles: HopperTiles) -> Callable[..., None]:
    """The macro `add_parts(sums)`: a kernel with a thread for each element of C."""
    elements = gemm.shape.m * gemm.shape.n

    @inline
    def add_parts(sums: Any) -> None:
        with T.attr({"tirx.device_entry": True}):
            block = T.cta_id([ceil_div(elements, _THREADS)])
            thread = T.thread_id([_THREADS])
            if tiles.starts_early:
                wait_for_earlier_kernels()
            row: T.let = (block * _THREADS + thread) // gemm.shape.n
            col: T.let = (block * _THREADS + thread) % gemm.shape.n
            if row < gemm.shape.m:
                total = T.alloc_local((1,), gemm.acc.storage)
                total[0] = sums[row, 0, col]
                for part in T.serial(1, tiles.parts, unroll=True):
                    total[0] += sums[row, part, col]
                T.add_to_parent(matmul.store(total[0], batch=0, m=row, n=col))

    macro: Callable[..., None] = add_parts
    return macro
