"""How A and B travel by TMA, and how wgmma finds them in shared memory."""

from dataclasses import dataclass
from typing import Any

from tvm.script import tirx as T

from tltoolkit.isa.descriptors import (
    DESCRIPTOR_UNIT_BITS,
    TENSOR_MAP_L2_PROMOTIONS,
    TENSOR_MAP_SWIZZLES,
    descriptor_layout_bits,
)
from tltoolkit.isa.dtypes import DType
from tltoolkit.isa.fragments import CORE_ROWS
from tltoolkit.kernels.hopper_tiles import ROW_BYTES
from tltoolkit.kernels.wgmma import descriptor

_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


def encode_tensor_map(tensor_map: Any, matrix: Any, dtype: DType, box_rows: int, box_bytes: int = ROW_BYTES) -> Any:
    """The host call that describes `matrix` to TMA, in swizzled boxes of `box_rows` rows of `box_bytes`.

    Boxes may hang over the edges: TMA reads zeros there and writes nothing.
    """
    rows, cols = map(int, matrix.shape)
    dims, pitch, box, steps = (cols, rows), T.int64(cols * dtype.bytes), (box_bytes // dtype.bytes, box_rows), (1, 1)
    return T.tensormap_encode_tiled(
        *(tensor_map, matrix.data, *dims, pitch, *box, *steps),
        descriptor_dtype=dtype.storage,
        rank=2,
        swizzle=TENSOR_MAP_SWIZZLES.index(box_bytes),
        # 256 is no faster, and a sixth slower on rows that do not start on sectors.
        l2_promotion=TENSOR_MAP_L2_PROMOTIONS.index(ROW_BYTES),
    )


@dataclass(frozen=True)
class StagedOperand:
    """One stage of A or B: `extent` rows of A (or columns of B) by 128 bytes of K.

    It lies in panels with 128-byte rows. A K-major operand is one panel. Otherwise a row holds 64 neighbours
    along M or N, and each such group is a panel with a row per value of K.
    """

    dtype: DType
    k_major: bool
    extent: int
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

    def fetch(
        self, address: Any, tensor_map: Any, start: tuple[Any, Any], panel: Any, barrier: Any, rank: Any, policy: Any
    ) -> Any:
        """Start the copy of this block's share of a panel, from a row of A (or column of B) and a position in K.

        `barrier` counts its bytes in each receiving block.
        """
        (origin, k), skipped = start, rank * self.box_rows if self.sharers > 1 else 0
        target = address + T.cast((panel * self.panel_rows + skipped) * ROW_BYTES, "uint32")
        corner = (k, origin + skipped) if self.k_major else (origin + panel * self.panel_rows, k + skipped)
        opcode, operands = _LOAD, [target, T.address_of(tensor_map), *corner, barrier]
        if self.sharers > 1:
            opcode, operands = f"{opcode}.multicast::cluster", [*operands, T.uint16(2**self.sharers - 1)]
        if self.streamed:
            opcode, operands = f"{opcode}.L2::cache_hint", [*operands, policy]
        return T.ptx[opcode](*operands)

    def descriptor(self, address: Any, first_row: Any) -> Any:
        """The wgmma descriptor of the tile at `address`, from `first_row`, a multiple of 64."""
        between_panels = 0 if self.k_major else self.panel_rows * ROW_BYTES
        layout = descriptor_layout_bits(between_panels, CORE_ROWS * ROW_BYTES, ROW_BYTES)
        return descriptor(address + T.cast(first_row * ROW_BYTES, "uint32"), T.uint64(layout))

    def moved(self, tile_descriptor: Any, rows: Any, k: Any) -> Any:
        """The descriptor `rows` further down, a multiple of 64, and `k` elements further along K."""
        offset = rows * ROW_BYTES + k * (self.dtype.bytes if self.k_major else ROW_BYTES)
        return tile_descriptor + T.cast(offset >> DESCRIPTOR_UNIT_BITS, "uint64")
