"""Describe matrices to TMA, on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.isa.descriptors import TENSOR_MAP_L2_PROMOTIONS, TENSOR_MAP_SWIZZLES
from tltoolkit.isa.dtypes import DType
from tltoolkit.kernels.hopper.tiles import ROW_BYTES
from tltoolkit.kernels.tiles import ceil_div
from tltoolkit.tir.ir import as_type_of, identity, provably_equal, substitute
from tltoolkit.tir.matmul import Matmul, Strided
from tltoolkit.tir.vectors import known_divisor


@dataclass(frozen=True)
class Matrices:
    """A, B or C as TMA sees it: one matrix that serves the whole batch, or a stack of layers."""

    strided: Strided
    dtype: DType
    layers: Any = None
    layer_pitch: Any = None
    batch: Any = None
    layer: Any = None
    """Which one belongs to the variable `batch`."""

    @classmethod
    def of(cls, matmul: Matmul, which: int, dtype: DType) -> "Matrices":
        """`which` is 0 for A, 1 for B and 2 for C."""
        strided, batch, analyzer = matmul.reaches[which].strided, matmul.axes.batch, tvm.sym.Analyzer()
        assert strided is not None
        if provably_equal(strided.start, 0):
            return cls(strided, dtype)
        pitch, first = tvm.sym.detect_linear_equation(strided.start, [batch]) or (None, 1)
        if provably_equal(first, 0) and not (isinstance(pitch, tirx.IntImm) and pitch.value < 0):
            return cls(strided, dtype, matmul.extents.batch, pitch, batch, batch)
        # Layers may overlap. So for any other order, such as heads that share keys, one starts wherever a matrix may.
        unit = known_divisor(analyzer, strided.start)
        layers = ceil_div(strided.buffer.shape[0], unit)
        return cls(strided, dtype, layers, unit, batch, analyzer.simplify(strided.start // unit))

    @property
    def rank(self) -> int:
        return 2 if self.layers is None else 3

    def describe(self, name: str, box_rows: Any, box_bytes: int = ROW_BYTES) -> Any:
        """A tensor map with swizzled boxes. They may hang over the edges: TMA reads zeros there and writes nothing."""
        matrix, rank = self.strided, self.rank
        dims, pitches = (matrix.cols, matrix.rows, self.layers), (matrix.pitch, self.layer_pitch)
        box = (box_bytes // self.dtype.bytes, box_rows, 1)
        return encode_map(name, matrix.buffer, self.dtype, dims[:rank], pitches[: rank - 1], box[:rank])

    def corner(self, col: Any, row: Any, batch: Any) -> tuple[Any, ...]:
        """The coordinates of a box."""
        if self.layers is None:
            return col, row
        return col, row, T.cast(substitute(self.layer, {identity(self.batch): as_type_of(self.batch, batch)}), "int32")


def encode_map(
    name: str, matrix: Any, dtype: DType, dims: Sequence[Any], pitches: Sequence[Any], box: Sequence[Any]
) -> Any:
    """All in elements, and innermost first. A box is swizzled as wide as it is."""
    handle = T.bind(T.tvm_stack_alloca("tensormap", 1), var=tirx.Var(name, T.TensorMap().ty))
    pitch_bytes = [as_type_of(T.int64(0), each) * dtype.bytes for each in pitches]
    encoding = T.tensormap_encode_tiled(
        *(handle, matrix.data, *dims, *pitch_bytes, *box, *[1] * len(dims)),
        descriptor_dtype=dtype.storage,
        rank=len(dims),
        swizzle=TENSOR_MAP_SWIZZLES.index(box[0] * dtype.bytes),
        # 256 is no faster, and a sixth slower on rows that do not start on sectors.
        l2_promotion=TENSOR_MAP_L2_PROMOTIONS.index(ROW_BYTES),
    )
    T.evaluate(encoding)
    return handle


def prefetch(*tensor_maps: Any) -> None:
    for each in tensor_maps:
        if each is not None:
            T.evaluate(T.ptx["prefetch.tensormap"](T.address_of(each)))
