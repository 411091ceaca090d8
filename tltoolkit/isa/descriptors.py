"""How wgmma and TMA see shared memory: matrix descriptors and swizzles."""

from typing import Any

from tltoolkit.isa.fragments import CORE_ROW_BYTES

TMA_PITCH_BYTES = 16
"""A tensor map's row pitch must be a multiple of this."""

DESCRIPTOR_ADDRESS_MASK = 0x3FFFF
DESCRIPTOR_UNIT_BITS = 4
"""A descriptor counts addresses and offsets in units of 16 bytes."""

_DESCRIPTOR_SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
TENSOR_MAP_SWIZZLES = (0, 32, 64, 128)
"""Swizzle widths in bytes, in the order of the driver's CUtensorMapSwizzle."""
TENSOR_MAP_L2_PROMOTIONS = (0, 64, 128, 256)
"""How many bytes a miss brings into L2, in the order of the driver's CUtensorMapL2promotion."""


def descriptor_layout_bits(leading_bytes: int, stride_bytes: int, swizzle_bytes: int) -> int:
    """Every field of a wgmma matrix descriptor but the start address, which goes in the low 14 bits."""
    return (
        leading_bytes >> DESCRIPTOR_UNIT_BITS << 16
        | stride_bytes >> DESCRIPTOR_UNIT_BITS << 32
        | _DESCRIPTOR_SWIZZLE_CODES[swizzle_bytes] << 62
    )


def swizzled_chunk(row: Any, chunk: Any, swizzle_bytes: int) -> Any:
    """Where a swizzle puts the `chunk`-th 16 bytes of a row that is `swizzle_bytes` long."""
    return chunk ^ (row // (128 // swizzle_bytes) % (swizzle_bytes // CORE_ROW_BYTES))
