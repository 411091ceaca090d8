"""Carry a user's expressions into a schedule that was made for whole tiles of plain matrices.

The schedule touches global memory in three blocks: the copies of A and of B, and the write-back of C. Each gets the
user's expression in place of its load or store, and a test for the edges. So the schedule's primitives never meet an
expression that they could refuse.
"""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.gemm.access import Storage
from tltoolkit.kernels.schedule import whole_tiles
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.tir.expressions import all_of, zero_unless
from tltoolkit.tir.ir import as_type_of, collect, identity, sequence, statements, substitute
from tltoolkit.tir.matmul import Matmul, Sides, SizedGemm
from tltoolkit.tir.runs import Run, unrolled_loop, vector_loop


def carry_in(matmul: Matmul, gemm: SizedGemm, tiles: Tiles, scheduled: tirx.PrimFunc) -> tuple[Any, list[Any]]:
    """The kernel, and the buffers that it needs allocated."""
    a, b, c, *counts = scheduled.params
    # Unless TVM knows that a count is positive, it cannot cancel a tile's origin, and the registers become memory.
    # A pipeline that always fills needs no branches around its first copies. Steps beyond the end of K add zeros.
    least = Sides(batch=1, m=1, n=1, k=max(1, tiles.stages - 1))
    counted = zip(whole_tiles(gemm, tiles), least, strict=True)
    sizes = [tirx.max(count, fewest) for count, fewest in counted if not isinstance(count, int)]
    root = substitute(scheduled.body, dict(zip(map(identity, counts), sizes, strict=True))).block
    carrier = _Carrier(matmul, gemm, tiles)

    def visit(loop: Any) -> Any:
        if any(loop.body.same_as(each) for each in carrier.pairs):  # a batch's loop of one step would make them one
            return substitute(loop.body, {identity(loop.loop_var): loop.min})
        if not (nest := _Nest.of(loop)):
            return loop
        if nest.store.buffer.same_as(c):
            return carrier.write_back(nest)
        return carrier.copy(nest, 0 if nest.store.value.source.same_as(a) else 1) if nest.reads(a, b) else loop

    def flattened(body: Any) -> Any:
        """A software pipeline counts the statements of its loop."""
        return sequence(statements(body))

    body = tvm_ffi.structural_map(root.body, [(tirx.For, visit), (tirx.SeqStmt, flattened)])
    return body, [*root.alloc_buffers, *carrier.registers]


class _Nest:
    """A copy that is spread over the block: loops over turns and threads, and a vectorised one around a block."""

    def __init__(self, loops: list[Any], realize: Any) -> None:
        *self.outer, self.vector = loops
        self.realize, self.block = realize, realize.block
        self.lanes = int(self.vector.extent)
        values = {
            identity(axis.var): value for axis, value in zip(self.block.iter_vars, realize.iter_values, strict=True)
        }
        self.store = self.block.body
        self.bound_store = substitute(self.store, values)

    @classmethod
    def of(cls, loop: Any) -> "_Nest | None":
        """If `loop` is the one over turns, which lies around the two over threads."""
        loops = [loop]
        while isinstance(loops[-1].body, tirx.For):
            loops.append(loops[-1].body)
        kinds = [each.kind for each in loops[1:]]
        is_spread = kinds == [tirx.ForKind.THREAD_BINDING, tirx.ForKind.THREAD_BINDING, tirx.ForKind.VECTORIZED]
        return cls(loops, loops[-1].body) if is_spread else None

    def reads(self, *buffers: Any) -> bool:
        return any(self.store.value.source.same_as(each) for each in buffers)

    def at_first_lane(self, expression: Any) -> Any:
        return substitute(expression, {identity(self.vector.loop_var): as_type_of(self.vector.loop_var, 0)})

    def with_store(self, store: Any, condition: Any = None) -> Any:
        """The same loops and block around another statement."""
        old = self.block
        reads = [_element(each.source, each.indices) for each in collect(store, tvm.ir.TensorLoad)]
        writes = [_element(store.buffer, store.indices)]
        block = s_tir.SBlock(old.iter_vars, reads, writes, old.name_hint, store, annotations=old.annotations)
        predicate = self.realize.predicate if condition is None else tirx.And(self.realize.predicate, condition)
        realize = s_tir.SBlockRealize(self.realize.iter_values, predicate, block)
        return self.around(vector_loop(self.vector.loop_var, self.lanes, realize))

    def around(self, body: Any, *, unrolls: bool = False) -> Any:
        """The loops over turns and threads around `body`."""
        turns, *threads = self.outer
        for loop in threads[::-1] if unrolls else self.outer[::-1]:
            header = (loop.loop_var, loop.min, loop.extent, loop.kind)
            body = tirx.For(*header, body, loop.thread_binding, loop.annotations)
        return unrolled_loop(turns.loop_var, int(turns.extent), body) if unrolls else body


def _element(buffer: Any, indices: Any) -> Any:
    return tirx.BufferRegion(buffer, [tvm.ir.Range.from_min_extent(each, as_type_of(each, 1)) for each in indices])


def _when(condition: Any, body: Any) -> Any:
    return body if condition is None else tirx.IfThenElse(condition, body, None)


class _Carrier:
    def __init__(self, matmul: Matmul, gemm: SizedGemm, tiles: Tiles) -> None:
        self._matmul, self._gemm, self._tiles = matmul, gemm, tiles
        self.registers: list[Any] = []
        self.pairs: list[Any] = []
        """The copies that have become two statements."""

    def _local(self, name: str, size: int, dtype: str) -> Any:
        self.registers.append(tirx.decl_buffer((size,), dtype, f"{name}_held", scope="local", layout=None))
        return self.registers[-1]

    def _held(self, run: Run, slots: int) -> list[Any]:
        return [self._local(each.load.source.name, slots * each.count, each.dtype) for each in run.inputs]

    def _positions(self, indices: Any, sides: str) -> dict[str, Any]:
        """By side, from the indices of one of the plain matrices."""
        *batch, first, second = indices
        return {"batch": batch[0] if batch else 0, sides[0]: first, sides[1]: second}

    def _inside(self, positions: dict[str, Any]) -> list[Any]:
        """The tests for those of the sides that may end within a tile."""
        sizes, units = self._gemm.shape._asdict(), self._tiles.block._asdict()
        ragged = [side for side in sizes if not isinstance(sizes[side], int) or sizes[side] % units[side]]
        return [position < sizes[side] for side, position in positions.items() if side in ragged]

    def copy(self, nest: _Nest, index: int) -> Any:
        matmul, layout = self._matmul, self._gemm.layout
        value, k_major, row = ((matmul.a, layout.a_k_major, "m"), (matmul.b, layout.b_k_major, "n"))[index]
        sides = f"{row}k" if k_major else f"k{row}"
        if self._gemm.access[index].storage is not Storage.COMPUTED:
            positions = self._positions(nest.store.value.indices, sides)
            value = zero_unless(self._inside(positions), substitute(value, matmul.at(**positions)))
            return nest.with_store(tirx.BufferStore(nest.store.buffer, value, nest.store.indices))

        # Two statements, so that a pipeline can put the multiply between the loads and their use.
        axes, turns = matmul.axes._asdict(), nest.outer[0]
        padded = zero_unless(self._inside({side: axes[side] for side in sides}), value)
        run = Run(padded, axes[sides[1]], nest.lanes)
        at = matmul.at(**self._positions(nest.at_first_lane(nest.bound_store.value.indices), sides))
        held, is_in_tile = self._held(run, int(turns.extent)), nest.at_first_lane(nest.realize.predicate)
        fetch = nest.around(_when(is_in_tile, run.fetch(held, turns.loop_var, at)), unrolls=True)

        def put(values: Any) -> Any:
            store = tirx.BufferStore(nest.store.buffer, values[nest.vector.loop_var], nest.bound_store.indices)
            reads, writes = [_element(values, [nest.vector.loop_var])], [_element(store.buffer, store.indices)]
            block = s_tir.SBlock([], reads, writes, nest.block.name_hint, store, annotations=nest.block.annotations)
            return vector_loop(nest.vector.loop_var, nest.lanes, s_tir.SBlockRealize([], True, block))

        compute = self._computed(nest, lambda lane: run.value(held, turns.loop_var, at, lane), put)
        fresh = {identity(loop.loop_var): tirx.Var(loop.loop_var.name, loop.loop_var.ty) for loop in nest.outer}
        use = nest.around(_when(is_in_tile, compute), unrolls=True)
        self.pairs.append(tirx.SeqStmt([substitute(fetch, fresh), use]))
        return self.pairs[-1]

    def _computed(self, nest: _Nest, value_at: Callable[[Any], Any], put: Callable[[Any], Any]) -> Any:
        """Compute a run's values one by one into registers, and `put` those."""
        lane = tirx.Var("lane", nest.vector.loop_var.ty)
        value = value_at(lane)
        values = self._local("values", nest.lanes, str(value.ty.dtype))
        return tirx.SeqStmt([unrolled_loop(lane, nest.lanes, tirx.BufferStore(values, value, [lane])), put(values)])

    def write_back(self, nest: _Nest) -> Any:
        matmul, lane = self._matmul, nest.vector.loop_var
        positions = self._positions(nest.bound_store.indices, "mn")
        if not matmul.has_epilogue:
            store = matmul.store(nest.store.value, **self._positions(nest.store.indices, "mn"))
            return nest.with_store(store, all_of(self._inside(positions)))

        first = {side: nest.at_first_lane(each) if side != "batch" else each for side, each in positions.items()}
        run, at = Run(matmul.result.value, matmul.axes.n, nest.lanes, late=matmul.total), matmul.at(**first)
        held, staged = self._held(run, 1), nest.bound_store.value
        sums = self._local("sums", nest.lanes, str(staged.ty.dtype))

        def value_at(each: Any) -> Any:
            return run.value(held, 0, at | {identity(matmul.total): as_type_of(matmul.total, sums[each])}, each)

        def put(values: Any) -> Any:
            each, start = tirx.Var("lane", matmul.axes.n.ty), substitute(matmul.result.indices[0], at)
            return vector_loop(each, nest.lanes, tirx.BufferStore(matmul.result.buffer, values[each], [start + each]))

        take = vector_loop(lane, nest.lanes, tirx.BufferStore(sums, staged, [lane]))
        body = sequence([run.fetch(held, 0, at), take, self._computed(nest, value_at, put)])
        return nest.around(_when(all_of([nest.at_first_lane(nest.realize.predicate), *self._inside(first)]), body))
