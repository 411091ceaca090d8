"""What happens to a tile between its last multiply and C: at once, or bit by bit behind the next tile's multiplies."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.fusion import Fusion
from tltoolkit.kernels.hopper.results import Output, Results
from tltoolkit.kernels.hopper.split_k_workspace import in_workspace_map
from tltoolkit.kernels.hopper.storing import define_storing, output_box
from tltoolkit.kernels.hopper.tensor_maps import Matrices
from tltoolkit.kernels.hopper.tiles import CONSUMER_ROWS, WARP_ROWS, HopperTiles
from tltoolkit.tir.compat.decorators import inline
from tltoolkit.tir.matmul import Matmul


@dataclass(frozen=True)
class Waiting:
    """A thread's registers for the tile that has been multiplied and not yet stored."""

    results: Any
    origin: Any
    """Its first row, its first column and its batch. The row is negative while there is no such tile."""
    group: Any
    """With an epilogue, the next group to finish."""
    inputs: list[Any]
    """What the epilogue has loaded for its next group."""


class Finishing:
    """After `take` comes either `at_once`, or in each step of the next tile `start_share` and `finish_share`.

    The two lie on either side of the wait for the step before, which so hides the loads of the epilogue's inputs. They
    could not be loaded earlier: ptxas waits for every load before a thread polls a barrier.
    """

    def __init__(self, matmul: Matmul, gemm: Gemm, tiles: HopperTiles) -> None:
        stored, self._box, steps = tiles.stored(gemm), output_box(gemm, tiles), tiles.steps(gemm)
        self._results = results = Results(stored, tiles, str(matmul.result.buffer.dtype))
        self._c = Matrices.of(matmul, 2, gemm.out) if tiles.tma_store and tiles.parts == 1 else None
        in_map = self._c.corner if self._c else partial(in_workspace_map, gemm, tiles)
        storing = define_storing(matmul, stored, tiles, results, in_map)
        fusion: Any = Fusion(matmul, gemm, tiles, results) if stored.fused else None
        self._fusion, self._groups = fusion, (groups := tiles.groups)
        group_registers = results.count // groups

        @inline
        def at_once(waiting: Waiting, out: Output) -> None:
            if fusion is not None:
                fusion.apply_to_all(waiting.results, waiting.origin, out)
            for panel in T.serial(storing.panels, unroll=True):
                storing.store(waiting.results, panel, panel == 0, waiting.origin, out)

        def step_of(panel: Any) -> Any:
            return panel * steps // storing.panels

        def is_first_of_step(panel: Any) -> Any:
            return T.Or(panel == 0, step_of(panel - 1) != step_of(panel)) if isinstance(steps, int) else True

        def is_due(waiting: Waiting, out: Output, step: Any) -> Any:
            """Groups are spread evenly over the steps. Consumers take turns, so that one always multiplies."""
            delay = out.warp // (CONSUMER_ROWS // WARP_ROWS) * (steps // tiles.consumers)
            return waiting.group[0] * steps + delay < (step + 1) * groups

        @inline
        def start_share(waiting: Waiting, out: Output, step: Any) -> None:
            if fusion is not None:
                if is_due(waiting, out, step):
                    fusion.fetch(waiting.inputs, 0, waiting.group[0], waiting.origin, out)

        @inline
        def finish_group(waiting: Waiting, out: Output) -> None:
            """One copy of this code serves all groups. A branch to a copy for each would take most of a step."""
            chosen = T.alloc_local((group_registers,), results.dtype)
            for number in T.serial(group_registers, unroll=True):
                chosen[number] = waiting.results[number]
                for group in T.serial(1, groups, unroll=True):
                    other = T.meta_var(waiting.results[group * group_registers + number])
                    chosen[number] = T.Select(waiting.group[0] == group, other, chosen[number])
            fusion.apply(chosen, 0, waiting.inputs, 0, waiting.group[0], waiting.origin, out)
            storing.store_group(chosen, waiting.group[0], waiting.origin, out)
            waiting.group[0] += 1

        @inline
        def finish_share(waiting: Waiting, out: Output, step: Any) -> None:
            if fusion is None:
                if waiting.origin[0] >= 0:
                    for panel in T.serial(storing.panels, unroll=True):
                        if step == step_of(panel):
                            storing.store(waiting.results, panel, is_first_of_step(panel), waiting.origin, out)
            elif isinstance(steps, int) and steps >= groups:
                if is_due(waiting, out, step):
                    finish_group(waiting, out)
            else:
                while is_due(waiting, out, step):
                    finish_group(waiting, out)
                    start_share(waiting, out, step)

        self.at_once, self.start_share, self.finish_share = at_once, start_share, finish_share

    def prefetch_inputs(self, origin: tuple[Any, ...], out: Output) -> None:
        """Those of the epilogue, for the tile that is being multiplied."""
        self._fusion.prefetch(origin, out)

    def describe_output(self) -> Any:
        """C's tensor map, if it needs one."""
        return self._c and self._c.describe("c_map", *self._box)

    def declare(self) -> Waiting:
        results, origin = T.alloc_local((self._results.count,), self._results.dtype), T.alloc_local((3,), "int32")
        for index in range(3):
            T.buffer_store(origin, -1, [index])
        group = T.alloc_local((1,), "int32")
        T.buffer_store(group, self._groups, [0])
        return Waiting(results, origin, group, self._fusion.registers(1) if self._fusion else [])

    def take(self, waiting: Waiting, acc: Any, origin: tuple[Any, ...]) -> None:
        """Free the accumulator for the next tile."""
        self._results.take(acc, waiting.results)
        T.buffer_store(waiting.group, 0, [0])
        for index, value in enumerate(origin):
            T.buffer_store(waiting.origin, value, [index])
