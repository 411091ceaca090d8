"""Tensor maps from the driver's own arguments, whose enumerations are numbers."""

from collections.abc import Callable, Sequence
from functools import partial

from tltoolkit.emulation import records
from tltoolkit.emulation.card import LaunchError
from tltoolkit.errors import InputError
from tltoolkit.isa.descriptors import TENSOR_MAP_L2_PROMOTIONS, TENSOR_MAP_SWIZZLES
from tltoolkit.sim import tensor_maps

_DATA_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz")
"""`CUtensorMapDataType`. PTX numbers three of them in another order."""

Sizes = Sequence[int]


def encode_tiled(dtype: int, address: int, dims: Sizes, strides: Sizes, box: Sizes, steps: Sizes, *modes: int) -> bytes:
    """`modes` are the interleave, the swizzle, the L2 promotion and the fill."""
    return _encoded(partial(tensor_maps.encode_tiled, box), dtype, address, dims, strides, steps, modes)


def encode_im2col(
    dtype: int,
    address: int,
    dims: Sizes,
    strides: Sizes,
    lower: Sizes,
    upper: Sizes,
    channels: int,
    pixels: int,
    steps: Sizes,
    *modes: int,
) -> bytes:
    encode = partial(tensor_maps.encode_im2col, lower, upper, channels, pixels)
    return _encoded(encode, dtype, address, dims, strides, steps, modes)


def _encoded(
    encode: Callable[..., bytes], dtype: int, address: int, dims: Sizes, strides: Sizes, steps: Sizes, modes: Sizes
) -> bytes:
    interleave, swizzle, promotion, fill = modes
    if dtype >= len(_DATA_TYPES) or swizzle >= len(TENSOR_MAP_SWIZZLES):
        records.refuse("a tensor map with one of Blackwell's packed types or swizzles")
    try:
        encoded = encode(
            dtype=_DATA_TYPES[dtype],
            address=address,
            dims=dims,
            strides=strides,
            element_strides=steps,
            interleave=16 * interleave,
            swizzle=TENSOR_MAP_SWIZZLES[swizzle],
            l2_promotion=TENSOR_MAP_L2_PROMOTIONS[promotion],
            nan_fill=bool(fill),
        )
    except InputError as error:
        raise LaunchError(f"CUDA would refuse this tensor map: {error}") from None
    return encoded
