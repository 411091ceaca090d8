"""A user's function as one batched product, with the user's own expressions around it."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import Any, NamedTuple

import tvm
from tvm import tirx

from tltoolkit.gemm import Gemm, Shape
from tltoolkit.gemm.access import GATHERED_LANES, Access, Fused, Storage
from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.isa.dtypes import F32, OUTPUT_TYPES, DType
from tltoolkit.isa.layouts import Layout
from tltoolkit.tir.expressions import zero_unless
from tltoolkit.tir.ir import as_type_of, collect, identity, mentions, provably_equal, substitute
from tltoolkit.tir.runs import Run
from tltoolkit.tir.storage import offset_of
from tltoolkit.tir.vectors import dtype_of, known_divisor, zero_filled

TYPICAL_SIZE = 1024
"""What a symbolic size is taken to be, where one kernel must serve all its values."""


class Sides(NamedTuple):
    """One value for each of the four ways in which a batched product extends."""

    batch: Any
    m: Any
    n: Any
    k: Any


@dataclass(frozen=True)
class SizedGemm(Gemm):
    """A GEMM to generate code for. Its batch and each of its sides is an int, or an expression of the arguments."""

    index_type: str = "int32"

    def __post_init__(self) -> None:
        """The limits were checked when its tiles were chosen."""


@dataclass(frozen=True)
class Strided:
    """A batch of matrices in one buffer: element (i, j) lies at `start + i * pitch + j`."""

    buffer: Any
    start: Any
    """It may depend on the batch."""
    pitch: Any
    rows: Any
    cols: Any


@dataclass(frozen=True)
class Reach:
    """How a kernel gets at A, B or C."""

    access: Access
    along: Any
    """The axis along which neighbours lie."""
    strided: Strided | None = None


@dataclass(frozen=True)
class Matmul:
    """`total = sum over k of a * b`, and then `result`, for each batch, m and n."""

    params: tuple[Any, ...]
    views: tuple[Any, ...]
    """Declarations of the flat buffers that the expressions use in place of parameters."""
    axes: Sides
    """The variables that the expressions are written in."""
    extents: Sides
    """Each a constant, or an expression of the function's sizes."""
    a: Any
    b: Any
    dtype: DType
    """Of `a` and `b`."""
    total: Any
    """The variable that stands for the sum in `result`, of the type in which the function sums."""
    sums: DType
    result: Any
    """A store."""

    @cached_property
    def sizes(self) -> list[Any]:
        """The variables in the extents, whose values come with the arguments."""
        return list({identity(each): each for each in collect(list(self.extents), tvm.ir.Var)}.values())

    def at(self, **positions: Any) -> dict[int, Any]:
        """For `substitute`: some of the axes, by their names in `Sides`."""
        axes = self.axes._asdict()
        return {identity(axes[side]): as_type_of(axes[side], value) for side, value in positions.items()}

    def store(self, total: Any, **positions: Any) -> Any:
        """The statement that finishes one element, from its sum in any type."""
        return substitute(self.result, self.at(**positions) | {identity(self.total): as_type_of(self.total, total)})

    def with_sizes(self, values: dict[int, Any]) -> "Matmul":
        """With other expressions for some sizes, from which more can be proved. They must have the same values."""
        a, b, result, *extents = (substitute(each, values) for each in (self.a, self.b, self.result, *self.extents))
        return replace(self, a=a, b=b, result=result, extents=Sides(*extents))

    @property
    def has_epilogue(self) -> bool:
        return is_epilogue(self.result, self.total, self.sums)

    @property
    def _out(self) -> DType | None:
        return _output_type(self.result)

    @cached_property
    def reaches(self) -> tuple[Reach, Reach, Reach]:
        """Of A, B and C."""
        (_, m, n, k), written = self.axes, tirx.BufferLoad(self.result.buffer, self.result.indices)
        c = self._strided(written, m, n) or self._scattered(written, [n])
        if self._out is None:  # only those types are staged for TMA, and only 32 bits fit the register of a sum
            c = Reach(
                replace(c.access, storage=Storage.COMPUTED if dtype_of(written).bits > 32 else Storage.GATHERED), n
            )

        def operand(value: Any, row: Any) -> Reach:
            strided = filter(None, (self._strided(value, row, k), self._strided(value, k, row)))
            return max(strided, key=lambda each: each.access.alignment, default=None) or self._scattered(
                value, [k, row]
            )

        return operand(self.a, m), operand(self.b, n), c

    @property
    def leading_side(self) -> str | None:
        """The symbolic side that kernels are chosen by. K is not one: its length hardly changes the best tiles."""
        return next((each for each in ("m", "n", "batch") if collect(getattr(self.extents, each), tvm.ir.Var)), None)

    def _extents_at(self, size: int) -> Sides:
        """If the sizes in the leading side multiply to about `size`, and the others have typical values."""
        leading = collect(getattr(self.extents, self.leading_side), tvm.ir.Var) if self.leading_side else []
        typical = {identity(each): TYPICAL_SIZE for each in self.sizes}
        typical |= {identity(each): 1 for each in collect(self.extents.batch, tvm.ir.Var)}
        typical |= {identity(each): round(size ** (1 / len(leading))) for each in leading}
        values = {identity(each): as_type_of(each, typical[identity(each)]) for each in self.sizes}
        found = (int(tvm.sym.Analyzer().simplify(substitute(each, values))) for each in self.extents)
        return Sides(*(max(each, 1) if self.sizes else each for each in found))

    def leading_extent(self, size: int) -> int:
        return int(getattr(self._extents_at(size), self.leading_side or "m"))

    def gemm(self, acc: DType, size: int = 1) -> Gemm:
        """The problem to choose tiles for, summed in `acc`. `size` stands for those of the leading side."""
        batch, *shape = self._extents_at(size)
        a, b, _ = self.reaches
        layout = Layout.of(a.along.same_as(self.axes.k), b.along.same_as(self.axes.k))
        out, fused = self._out or F32, None
        if self.has_epilogue:
            loads = {each.source.name: dtype_of(each).bits for each in collect(self.result.value, tvm.ir.TensorLoad)}
            fused = Fused(self.sums, sum(loads.values()) // 8)
        access = (a.access, b.access, self.reaches[2].access)
        return Gemm(Shape(*shape), self.dtype, acc, out, layout, batch, fused, access)

    def sized(self, planned: Gemm) -> SizedGemm:
        """The problem that tiles were chosen for, with the function's own extents."""
        batch, *shape = (int(each) if isinstance(each, tirx.IntImm) else each for each in self.extents)
        changes: dict[str, Any] = {"shape": Shape(*shape), "batch": batch, "found": planned.access}
        return SizedGemm(**vars(planned) | changes, index_type=str(self.axes.m.ty.dtype))

    def _extent(self, axis: Any) -> Any:
        return next(extent for each, extent in zip(self.axes, self.extents, strict=True) if each.same_as(axis))

    def _strided(self, value: Any, across: Any, along: Any) -> Reach | None:
        if not isinstance(value, tvm.ir.TensorLoad) or collect(value.indices, tvm.ir.TensorLoad):
            return None
        analyzer, rows, cols = tvm.sym.Analyzer(), self._extent(across), self._extent(along)
        terms = tvm.sym.detect_linear_equation(offset_of(value.source, value.indices), [across, along])
        if not terms:
            return None
        pitch, step, start = map(analyzer.simplify, terms)
        pitch = cols if provably_equal(rows, 1) else pitch
        for size in self.sizes:
            analyzer.update(size, tvm.sym.ConstIntBound(0, 2**31 - 1))
        if not ((provably_equal(step, 1) or provably_equal(cols, 1)) and analyzer.can_prove(pitch - cols >= 0)):
            return None
        alignment = gcd(*(known_divisor(analyzer, each) for each in (pitch, cols, start)))
        return Reach(Access(Storage.STRIDED, alignment), along, Strided(value.source, start, pitch, rows, cols))

    def _scattered(self, value: Any, choices: list[Any]) -> Reach:
        """The axis and the length of run that take the fewest loads for each element."""
        analyzer, most = tvm.sym.Analyzer(), max(1, 8 * VECTOR_BYTES // dtype_of(value).bits)
        runs = [
            Run(value, along, 2**power)
            for power in range(most.bit_length())
            for along in sorted(choices, key=lambda each: not _has_neighbours(value, each, self.axes))
            if known_divisor(analyzer, self._extent(along)) % 2**power == 0
        ]
        best = min(runs, key=lambda run: run.loads / run.lanes)
        is_copy = isinstance(zero_filled(zero_unless([], value))[0], tvm.ir.TensorLoad)
        # cp.async computes its address even beyond an edge, where a table of indices must not be read.
        is_direct = not any(collect(each.load.indices, tvm.ir.TensorLoad) for each in best.inputs)
        is_one_load = is_copy and is_direct and all(each.width == best.lanes for each in best.inputs[-1:])
        if len(choices) == 1:  # a result, which is stored whole or element by element
            return Reach(Access(Storage.GATHERED, best.inputs[-1].width), best.along)
        if best.lanes == 1 and is_copy:
            lanes = gcd(known_divisor(analyzer, self._extent(best.along)), GATHERED_LANES)
            return Reach(Access(Storage.COMPUTED, lanes), best.along)
        return Reach(Access(Storage.GATHERED if is_one_load else Storage.COMPUTED, best.lanes), best.along)


def _output_type(result: Any) -> DType | None:
    return next((each for each in OUTPUT_TYPES if each.storage == str(result.buffer.dtype)), None)


def is_epilogue(result: Any, total: Any, sums: DType) -> bool:
    """Whether a store does more with the sum than cast it to one of the kernels' own output types."""
    value, out = result.value, _output_type(result)
    is_own_cast = isinstance(value, tirx.Cast) and out is not None and out.is_integer == sums.is_integer
    return not (value.value if is_own_cast else value).same_as(total)


def _has_neighbours(value: Any, along: Any, axes: Sides) -> bool:
    """Whether the first four positions along an axis lie close together in each buffer, so that loads coalesce."""
    origin, analyzer = {identity(each): as_type_of(each, 0) for each in axes}, tvm.sym.Analyzer()
    fourth = origin | {identity(along): as_type_of(along, 3)}
    offsets = [load.indices[0] for load in collect(value, tvm.ir.TensorLoad) if mentions(load, {identity(along)})]
    return all(analyzer.can_prove(substitute(each, fourth) - substitute(each, origin) <= 8) for each in offsets)
