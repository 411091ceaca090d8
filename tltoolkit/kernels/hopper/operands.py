"""How A and B travel by TMA, and how wgmma finds them in shared memory."""

from dataclasses import dataclass
from typing import Any

from tvm.script import tirx as T

from tltoolkit.gemm import Gemm
from tltoolkit.isa.descriptors import CORE_ROWS, DESCRIPTOR_UNIT_BITS, descriptor_layout_bits
from tltoolkit.isa.dtypes import DType
from tltoolkit.kernels.hopper.tensor_maps import Matrices
from tltoolkit.kernels.hopper.tiles import ROW_BYTES, HopperTiles
from tltoolkit.kernels.tiles import ceil_div
from tltoolkit.kernels.wgmma import descriptor
from tltoolkit.tir.matmul import Matmul

_LOAD = "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"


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

    matrices: Matrices
    k_major: bool
    extent: int
    size: Any
    """Rows of the whole A, or columns of B. It may be symbolic."""
    cluster_blocks: int
    """Along that side."""
    sharers: int
    """Blocks of the cluster that need the same tile. Each fetches its share of every panel for all of them."""
    streamed: bool
    """Whether its fetches carry a policy for L2."""

    @property
    def dtype(self) -> DType:
        return self.matrices.dtype

    @property
    def ragged(self) -> bool:
        """Whether the last tiles may hang over its edge."""
        return not isinstance(self.size, int) or self.size % (self.extent * self.cluster_blocks) > 0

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
    def edge_rows(self) -> Any:
        """Rows of the box that the matrix ends in, if that box needs a tensor map of its own."""
        return self.size % self.box_rows if self.k_major else 0

    def describe(self, name: str) -> Maps:
        edge, is_known = self.edge_rows, isinstance(self.edge_rows, int)
        has_whole = not isinstance(self.size, int) or self.size > edge
        return Maps(
            self.matrices.describe(f"{name}_map", self.box_rows) if has_whole else None,
            self.matrices.describe(f"{name}_edge_map", edge if is_known else T.max(edge, 1))
            if not is_known or edge
            else None,
        )

    def arriving_bytes(self, origin: Any) -> Any:
        """Of the tile that starts at this row of A (or column of B)."""
        if not self.ragged:
            return self.bytes
        unit = 1 if self.k_major else self.panel_rows
        return T.max(0, T.min(ceil_div(self.size, unit) * unit - origin, self.extent)) * ROW_BYTES

    def fetch(self, address: Any, maps: Maps, start: tuple[Any, ...], barrier: Any, rank: Any, policy: Any) -> None:
        """Start the copies of this block's share of a tile, from a row of A (or column of B), a k and a batch.

        `barrier` counts their bytes in each receiving block. TMA fills a row outside the matrix with zeros much more
        slowly than it fetches one, so those rows are left out. What the stage holds there reaches only sums outside C.
        """
        (origin, k, batch), skipped = start, rank * self.box_rows if self.sharers > 1 else 0

        def first_row(panel: Any) -> Any:
            return origin + (skipped if self.k_major else panel * self.panel_rows)

        def copy(source: Any, panel: Any) -> Any:
            target = address + T.cast((panel * self.panel_rows + skipped) * ROW_BYTES, "uint32")
            col, row = (k, first_row(panel)) if self.k_major else (first_row(panel), k + skipped)
            opcode = _LOAD.format(rank=self.matrices.rank)
            operands = [target, T.address_of(source), *self.matrices.corner(col, row, batch), barrier]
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
                is_edge = first_row(panel) == self.size - self.edge_rows
                with T.If(is_edge if isinstance(self.size, int) else T.And(is_edge, self.edge_rows > 0)), T.Then():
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


def staged_operands(matmul: Matmul, gemm: Gemm, tiles: HopperTiles) -> tuple[StagedOperand, StagedOperand]:
    (m, n, _), (down, across), layout = gemm.shape, tiles.cluster, gemm.layout
    a, b = (Matrices.of(matmul, which, gemm.dtype) for which in range(2))
    return (
        StagedOperand(a, layout.a_k_major, tiles.m, m, down, across, "a" in tiles.streamed),
        StagedOperand(b, layout.b_k_major, tiles.n, n, across, down, "b" in tiles.streamed),
    )
