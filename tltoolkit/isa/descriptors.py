"""How wgmma and TMA see shared memory: matrix descriptors and swizzles."""

from typing import Any, NamedTuple

CORE_ROWS = 8
CORE_ROW_BYTES = 16
"""A core matrix, 8 rows of 16 bytes, is the unit in which ldmatrix, stmatrix and wgmma address shared memory."""

TMA_PITCH_BYTES = 16
"""A tensor map's row pitch must be a multiple of this."""

DESCRIPTOR_ADDRESS_MASK = 0x3FFFF
DESCRIPTOR_UNIT_BITS = 4
"""A descriptor counts addresses and offsets in units of 16 bytes."""

_DESCRIPTOR_SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
TENSOR_MAP_SWIZZLES = (0, 32, 64, 128)
"""Swizzle widths in bytes, in the order of the driver's CUtensorMapSwizzle."""
TENSOR_MAP_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz")
"""In the order of the driver's CUtensorMapDataType, which is not that of `tensormap.replace`."""
TENSOR_MAP_L2_PROMOTIONS = (0, 64, 128, 256)
"""How many bytes a miss brings into L2, in the order of the driver's CUtensorMapL2promotion."""
_TENSOR_MAP_TYPE_OF = {
    "int32": "s32",
    "int64": "s64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "bfloat16": "bf16",
}


class TiledMap(NamedTuple):
    """The arguments of cuTensorMapEncodeTiled but the address, innermost dimension first."""

    dtype: str
    """One of `TENSOR_MAP_TYPES`."""
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, like `interleave`, `swizzle` and `l2_promotion`. The innermost dimension has none."""
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    nan_fill: bool = False


def tensor_map_type(numpy_name: str, element_bytes: int) -> str:
    """A type that TMA does not know moves as unsigned integers of its width."""
    return _TENSOR_MAP_TYPE_OF.get(numpy_name, f"u{8 * element_bytes}")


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


class Descriptor(NamedTuple):
    """The fields of a wgmma matrix descriptor, in bytes."""

    start: int
    leading_bytes: int
    stride_bytes: int
    swizzle_bytes: int

    @classmethod
    def decode(cls, bits: int) -> "Descriptor":
        start, leading, stride = (
            bits >> shift << DESCRIPTOR_UNIT_BITS & DESCRIPTOR_ADDRESS_MASK for shift in (0, 16, 32)
        )
        swizzle = next(width for width, code in _DESCRIPTOR_SWIZZLE_CODES.items() if code == bits >> 62 & 3)
        return cls(start, leading, stride, swizzle)

    def offset(self, row: Any, k: Any, element_bytes: int, k_major: bool) -> Any:
        """How far from `start` the element (row, k) lies before it is swizzled. Takes ints or arrays."""
        pitch = self.swizzle_bytes or CORE_ROW_BYTES
        slow, fast = (row, k * element_bytes) if k_major else (k, row * element_bytes)
        per_eight, per_pitch = self.stride_bytes, self.leading_bytes
        if not (k_major or self.swizzle_bytes):
            per_eight, per_pitch = per_pitch, per_eight
        return slow // CORE_ROWS * per_eight + slow % CORE_ROWS * pitch + fast // pitch * per_pitch + fast % pitch
