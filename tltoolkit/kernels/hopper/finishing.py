"""What happens to a tile between its last multiply and C: at once, or bit by bit behind the next tile's multiplies."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.fusion import Fusion
from tltoolkit.kernels.hopper.results import Output, Results
from tltoolkit.kernels.hopper.split_k_workspace import in_workspace_map
from tltoolkit.kernels.hopper.storing import define_storing
from tltoolkit.kernels.hopper.tensor_maps import Matrices
from tltoolkit.kernels.hopper.tiles import WARP_ROWS, HopperTiles
from tltoolkit.tir.compat.decorators import inline
from tltoolkit.tir.matmul import Matmul


@dataclass(frozen=True)
class Waiting:
    """A thread's registers for the tile that has been multiplied and not yet stored."""

    results: Any
    origin: Any
    """Its first row, its first column and its batch. The row is negative while there is no such tile."""
    inputs: list[Any]
    """What the epilogue has loaded for its next group."""


class Finishing:
    """After `take` comes either `at_once`, or `prepare` and then `share_of_step` in each step of the next tile."""

    def __init__(self, matmul: Matmul, gemm: Gemm, tiles: HopperTiles) -> None:
        stored, self._tiles, steps = tiles.stored(gemm), tiles, tiles.steps(gemm)
        self._results = results = Results(stored, tiles, str(matmul.result.buffer.dtype))
        self._c = Matrices.of(matmul, 2, gemm.out) if tiles.tma_store and tiles.parts == 1 else None
        in_map = self._c.corner if self._c else partial(in_workspace_map, gemm, tiles)
        storing = define_storing(matmul, stored, tiles, results, in_map)
        self._fusion = fusion = Fusion(matmul, gemm, tiles, results) if stored.fused else None

        @inline
        def at_once(waiting: Waiting, out: Output) -> None:
            if fusion is not None:
                fusion.apply_to_all(waiting.results, waiting.origin, out)
            for panel in T.serial(storing.panels, unroll=True):
                storing.store(waiting.results, panel, waiting.origin, out)

        @inline
        def prepare(waiting: Waiting, out: Output) -> None:
            if fusion is not None:
                fusion.fetch(waiting.inputs, 0, 0, waiting.origin, out)

        @inline
        def share_of_step(waiting: Waiting, out: Output, step: Any) -> None:
            """The panels, or with an epilogue the smaller groups, are spread evenly over the steps."""
            if waiting.origin[0] >= 0:
                if fusion is None:
                    for panel in T.serial(storing.panels, unroll=True):
                        if step == panel * steps // storing.panels:
                            storing.store(waiting.results, panel, waiting.origin, out)
                else:
                    per_panel = T.meta_var(fusion.groups // storing.panels)
                    for group in T.serial(fusion.groups, unroll=True):
                        if step == group * steps // fusion.groups:
                            fusion.apply(waiting.results, waiting.inputs, 0, group, waiting.origin, out)
                            if group % per_panel == per_panel - 1:
                                storing.store(waiting.results, group // per_panel, waiting.origin, out)
                            if group + 1 < fusion.groups:
                                fusion.fetch(waiting.inputs, 0, group + 1, waiting.origin, out)

        self.at_once, self.prepare, self.share_of_step = at_once, prepare, share_of_step

    def describe_output(self) -> Any:
        """C's tensor map, if it needs one."""
        return self._c and self._c.describe("c_map", WARP_ROWS, self._tiles.panel_bytes)

    def declare(self) -> Waiting:
        results, origin = T.alloc_local((self._results.count,), self._results.dtype), T.alloc_local((3,), "int32")
        for index in range(3):
            T.buffer_store(origin, -1, [index])
        return Waiting(results, origin, self._fusion.registers(1) if self._fusion and self._tiles.overlap else [])

    def take(self, waiting: Waiting, acc: Any, origin: tuple[Any, ...]) -> None:
        """Free the accumulator for the next tile."""
        self._results.take(acc, waiting.results)
        for index, value in enumerate(origin):
            T.buffer_store(waiting.origin, value, [index])
