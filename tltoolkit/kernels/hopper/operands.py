"""How A and B travel by TMA, and how wgmma finds them in shared memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from tvm import tirx
from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.descriptors import (
    CORE_ROWS,
    DESCRIPTOR_UNIT_BITS,
    TENSOR_MAP_L2_PROMOTIONS,
    TENSOR_MAP_SWIZZLES,
    descriptor_layout_bits,
)
from tltoolkit.isa.dtypes import DType
from tltoolkit.kernels.hopper.tiles import ROW_BYTES, HopperTiles
from tltoolkit.kernels.tiles import ceil_div
from tltoolkit.kernels.wgmma import descriptor

_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


def tensor_map(name: str, matrix: Any, dtype: DType, box_rows: int, box_bytes: int = ROW_BYTES) -> Any:
    """Describe `matrix` on the host to TMA, in swizzled boxes of `box_rows` rows of `box_bytes`.

    Boxes may hang over the edges: TMA reads zeros there and writes nothing.
    """
    rows, cols = int(matrix.shape[0]), prod(map(int, matrix.shape[1:]))
    return encode_map(name, matrix, dtype, (cols, rows), (cols,), (box_bytes // dtype.bytes, box_rows))


def encode_map(
    name: str, matrix: Any, dtype: DType, dims: Sequence[int], pitches: Sequence[int], box: Sequence[int]
) -> Any:
    """All in elements, and innermost first. A box is swizzled as wide as it is."""
    handle = T.bind(T.tvm_stack_alloca("tensormap", 1), var=tirx.Var(name, T.TensorMap().ty))
    encoding = T.tensormap_encode_tiled(
        *(handle, matrix.data, *dims, *(T.int64(each * dtype.bytes) for each in pitches), *box, *[1] * len(dims)),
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


@dataclass(frozen=True)
class Maps:
    """The tensor maps of one operand: for a whole box, and for the shorter one at its edge. None if unused."""

    whole: Any
    edge: Any


@dataclass(frozen=True)
class StagedOperand:
    """One stage of A or B: `extent` rows of A (or columns of B) by 128 bytes of K.

    It lies in panels with 128-byte rows. A K-major operand is one panel. Otherwise a row holds 64 neighbours
    along M or N, and each such group is a panel with a row per value of K.
    """

    dtype: DType
    k_major: bool
    extent: int
    size: int
    """Rows of the whole A, or columns of B."""
    ragged: bool
    """Whether the last tiles hang over its edge."""
    sharers: int
    """Blocks of the cluster that need the same tile. Each fetches its share of every panel for all of them."""
    streamed: bool
    """Whether its fetches carry a policy for L2."""

    @property
    def bytes(self) -> int:
        return self.extent * ROW_BYTES

    @property
    def panel_rows(self) -> int:
        return self.extent if self.k_major else ROW_BYTES // self.dtype.bytes

    @property
    def panels(self) -> int:
        return self.extent // self.panel_rows

    @property
    def box_rows(self) -> int:
        return self.panel_rows // self.sharers

    @property
    def edge_rows(self) -> int:
        """Rows of the box that the matrix ends in, if that box needs a tensor map of its own."""
        return self.size % self.box_rows if self.k_major else 0

    def describe(self, name: str, matrix: Any) -> Maps:
        has_whole = self.size > self.edge_rows
        return Maps(
            tensor_map(f"{name}_map", matrix, self.dtype, self.box_rows) if has_whole else None,
            tensor_map(f"{name}_edge_map", matrix, self.dtype, self.edge_rows) if self.edge_rows else None,
        )

    def arriving_bytes(self, origin: Any) -> Any:
        """Of the tile that starts at this row of A (or column of B)."""
        if not self.ragged:
            return self.bytes
        unit = 1 if self.k_major else self.panel_rows
        return T.max(0, T.min(ceil_div(self.size, unit) * unit - origin, self.extent)) * ROW_BYTES

    def fetch(self, address: Any, maps: Maps, start: tuple[Any, Any], barrier: Any, rank: Any, policy: Any) -> None:
        """Start the copies of this block's share of a tile, from a row of A (or column of B) and a position in K.

        `barrier` counts their bytes in each receiving block. TMA fills a row outside the matrix with zeros much more
        slowly than it fetches one, so those rows are left out. What the stage holds there reaches only sums outside C.
        """
        (origin, k), skipped = start, rank * self.box_rows if self.sharers > 1 else 0

        def first_row(panel: Any) -> Any:
            return origin + (skipped if self.k_major else panel * self.panel_rows)

        def copy(source: Any, panel: Any) -> Any:
            target = address + T.cast((panel * self.panel_rows + skipped) * ROW_BYTES, "uint32")
            corner = (k, first_row(panel)) if self.k_major else (first_row(panel), k + skipped)
            opcode, operands = _LOAD, [target, T.address_of(source), *corner, barrier]
            if self.sharers > 1:
                opcode, operands = f"{opcode}.multicast::cluster", [*operands, T.uint16(2**self.sharers - 1)]
            if self.streamed:
                opcode, operands = f"{opcode}.L2::cache_hint", [*operands, policy]
            return T.ptx[opcode](*operands)

        for panel in range(self.panels):
            if not self.ragged:
                T.evaluate(copy(maps.whole, panel))
                continue
            if maps.whole is not None:
                with T.If(first_row(panel) < self.size - self.edge_rows), T.Then():
                    T.evaluate(copy(maps.whole, panel))
            if maps.edge is not None:
                with T.If(first_row(panel) == self.size - self.edge_rows), T.Then():
                    T.evaluate(copy(maps.edge, panel))

    def descriptor(self, address: Any, first_row: Any) -> Any:
        """The wgmma descriptor of the tile at `address`, from `first_row`, a multiple of 64."""
        between_panels = 0 if self.k_major else self.panel_rows * ROW_BYTES
        layout = descriptor_layout_bits(between_panels, CORE_ROWS * ROW_BYTES, ROW_BYTES)
        return descriptor(address + T.cast(first_row * ROW_BYTES, "uint32"), T.uint64(layout))

    def moved(self, tile_descriptor: Any, rows: Any, k: Any) -> Any:
        """The descriptor `rows` further down, a multiple of 64, and `k` elements further along K."""
        offset = rows * ROW_BYTES + k * (self.dtype.bytes if self.k_major else ROW_BYTES)
        return tile_descriptor + T.cast(offset >> DESCRIPTOR_UNIT_BITS, "uint64")


def staged_operands(gemm: Gemm, tiles: HopperTiles) -> tuple[StagedOperand, StagedOperand]:
    (m, n, _), (down, across), layout = gemm.shape, tiles.cluster, gemm.layout
    return (
        StagedOperand(
            gemm.dtype, layout.a_k_major, tiles.m, m, m % (tiles.m * down) > 0, across, "a" in tiles.streamed
        ),
        StagedOperand(
            gemm.dtype, layout.b_k_major, tiles.n, n, n % (tiles.n * across) > 0, down, "b" in tiles.streamed
        ),
    )
