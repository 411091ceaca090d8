"""How a thread of the Hopper kernel applies a user's epilogue to its results, before they are stored.

It works on a group at a time, in place. `fetch` starts the loads that a group needs, such as a bias or a residual, and
`apply` uses them later, so that a multiply or other loads can hide the wait.
"""

from typing import Any

import tvm
from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.isa.fragments import accumulator_fragment
from tltoolkit.kernels.hopper.results import Output, Results
from tltoolkit.kernels.hopper.tiles import CONSUMER_ROWS, GROUP_VALUES, WARP_ROWS, HopperTiles
from tltoolkit.kernels.tiles import ceil_div
from tltoolkit.tir.compat.decorators import inline
from tltoolkit.tir.expressions import all_of
from tltoolkit.tir.ir import as_type_of, collect, identity, mentions, substitute
from tltoolkit.tir.matmul import Matmul
from tltoolkit.tir.runs import Run
from tltoolkit.tir.vectors import dtype_of

_LINE_BYTES = 128
_INPUT_REGISTERS = 64
"""For a tile that nothing hides, as many inputs as this are loaded at once."""


class Fusion:
    """In the macros, `origin` is the tile's first row, its first column and its batch."""

    def __init__(self, matmul: Matmul, gemm: Gemm, tiles: HopperTiles, results: Results) -> None:
        self._matmul, self._gemm, self._tiles, self._results = matmul, gemm, tiles, results
        self._fragment = accumulator_fragment(CONSUMER_ROWS, tiles.width)
        # A thread's results are pairs of neighbours, but a pair may straddle the edge of an odd C, or lie in a column.
        self._lanes = 2 if gemm.access[2].alignment % 2 == 0 and not tiles.transposed else 1
        self._run = Run(matmul.result.value, matmul.axes.n, self._lanes, late=matmul.total)
        self._runs = GROUP_VALUES // self._lanes
        self.groups = tiles.groups
        self.fetch, self.apply, self.apply_to_all = self._macros()

    def registers(self, groups: int) -> list[Any]:
        """Declare room for the inputs of that many groups."""
        return [T.alloc_local((groups * self._runs * each.count,), each.dtype) for each in self._run.inputs]

    def prefetch(self, origin: tuple[Any, ...], out: Output) -> None:
        """Ask L2 for a tile's part of each input that is a whole matrix, a line to a thread."""
        matmul, tiles, (m, n, _) = self._matmul, self._tiles, self._gemm.shape
        threads, thread = tiles.consumers * WARPGROUP_THREADS, out.warp * WARP_THREADS + out.lane
        for each in self._run.inputs:
            is_matrix = all(mentions(each.load, {identity(axis)}) for axis in (matmul.axes.m, matmul.axes.n))
            if not is_matrix or each.guards or collect(each.load.indices, tvm.ir.TensorLoad):
                continue
            per_line = _LINE_BYTES * 8 // dtype_of(each.load).bits
            lines = ceil_div(tiles.n, per_line)
            for first in range(0, tiles.m * lines, threads):
                row = T.min(origin[0] + T.min((first + thread) // lines, tiles.m - 1), m - 1)
                col = T.min(origin[1] + (first + thread) % lines * per_line, n - 1)
                element = substitute(each.load, matmul.at(batch=origin[2], m=row, n=col))
                T.evaluate(T.ptx["prefetch.global.L2"](T.address_of(element)))

    def _groups_at_once(self) -> int:
        per_run = sum(
            each.count // each.width * max(1, each.width * dtype_of(each.load).bits // 32) for each in self._run.inputs
        )
        most = max(1, _INPUT_REGISTERS // max(1, per_run * self._runs))
        return max(each for each in range(1, most + 1) if self.groups % each == 0)

    def _place(self, number: Any, origin: Any, out: Output) -> tuple[dict[int, Any], Any]:
        """Where the run with a thread's `number`-th value starts, and whether that is inside C.

        Beyond an edge it is the last run inside, so that loads need no branch. Those results are never stored.
        """
        (m, n, _), (down, across) = self._gemm.shape, self._tiles.cluster
        row, col = self._fragment.position(out.lane, number)
        row, col = self._tiles.turned(out.warp * WARP_ROWS + row, col)
        row, pair = origin[0] + row, (origin[1] + col) // self._lanes
        inside = []
        if not isinstance(m, int) or m % (self._tiles.m * down):
            inside.append(row < m)
            row = T.min(row, m - 1)
        if not isinstance(n, int) or n % (self._tiles.n * across):
            inside.append(pair < n // self._lanes)
            pair = T.min(pair, n // self._lanes - 1)
        first = as_type_of(self._matmul.axes.n, pair) * self._lanes
        return self._matmul.at(batch=origin[2], m=row, n=first), all_of(inside)

    def _finished(self, total: Any, held: list[Any], slot: Any, number: Any, origin: Any, out: Output) -> Any:
        """`number` is a pair's first value or its second. `slot` is that of the group in `held`."""
        at, inside = self._place(number - number % self._lanes, origin, out)
        total = as_type_of(self._matmul.total, total)
        if inside is not None:  # sums beyond an edge come from rows that were never fetched
            total = tirx.Select(inside, total, tirx.const(0, str(total.ty.dtype)))
        at[identity(self._matmul.total)] = total
        return self._run.value(held, slot * self._runs + number % GROUP_VALUES // self._lanes, at, number % self._lanes)

    def _macros(self) -> tuple[Any, Any, Any]:
        at_once, results = self._groups_at_once(), self._results

        def start_loads(held: list[Any], slot: Any, number: Any, origin: Any, out: Output) -> None:
            T.add_to_parent(self._run.fetch(held, slot, self._place(number, origin, out)[0]))

        @inline
        def fetch(held: list[Any], slot: Any, group: Any, origin: Any, out: Output) -> None:
            for run in T.serial(self._runs, unroll=True):
                start_loads(held, slot * self._runs + run, group * GROUP_VALUES + run * self._lanes, origin, out)

        def finish_pair(registers: Any, at: Any, held: list[Any], slot: Any, first: Any, *place: Any) -> None:
            """The values from `first` on are in the registers of those from `at` on."""
            sums = [results.value(registers, at + each) for each in range(2)]
            results.put_pair(registers, at, *(self._finished(sums[x], held, slot, first + x, *place) for x in range(2)))

        @inline
        def apply(registers: Any, at: Any, held: list[Any], slot: Any, group: Any, origin: Any, out: Output) -> None:
            for pair in T.serial(GROUP_VALUES // 2, unroll=True):
                finish_pair(registers, at + pair * 2, held, slot, group * GROUP_VALUES + pair * 2, origin, out)

        @inline
        def apply_to_all(registers: Any, origin: Any, out: Output) -> None:
            for turn in T.serial(self.groups // at_once, unroll=True):
                held = T.meta_var(self.registers(at_once))
                for slot in T.serial(at_once, unroll=True):
                    fetch(held, slot, turn * at_once + slot, origin, out)
                for slot in T.serial(at_once, unroll=True):
                    group = T.meta_var(turn * at_once + slot)
                    apply(registers, group * GROUP_VALUES, held, slot, group, origin, out)

        return fetch, apply, apply_to_all
