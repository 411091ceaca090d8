"""Tensor maps. The driver's 128 bytes are opaque, so the executor has a layout of its own."""

from collections.abc import Sequence, Sized
from math import prod
from operator import index
from typing import Any

import numpy as np

from tltoolkit.errors import InputError
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.descriptors import TENSOR_MAP_L2_PROMOTIONS, TENSOR_MAP_SWIZZLES, TMA_PITCH_BYTES, tensor_map_type
from tltoolkit.ptx.layout import type_bits
from tltoolkit.sim.launch import TensorMap
from tltoolkit.sim.types import is_float

SIZE_BYTES = 128
MAX_RANK = 5
_MAX_BOX = 256
_MAX_PIXELS = 1024
_MAX_STEP = 8
_INTERLEAVES = (0, 16, 32)
_CORNER_BITS = {3: 16, 4: 8, 5: 5}

REPLACEABLE = {
    "global_address": "<u8",
    "global_stride": "4<u8",
    "global_dim": "5<u4",
    "box_dim": "5<u4",
    "element_stride": "5<u4",
    **dict.fromkeys(("rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode", "swizzle_atomicity"), "u1"),
}
"""The fields with the names and codes of `tensormap.replace`: innermost first, and the rank less one."""
_FIELDS = REPLACEABLE | {"lower_corner": "3<i2", "upper_corner": "3<i2", "is_im2col": "u1"}
LAYOUT = np.dtype({"names": list(_FIELDS), "formats": list(_FIELDS.values()), "itemsize": SIZE_BYTES})
"""As in `core/instructions/tensor_map.h`."""

ELEMENT_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz")
"""In the order of their codes."""


class EncodedMap(bytes):
    """The 128 bytes of a tensor map. A parameter that is a pointer gets the address of a copy."""


def element_type(dtype: np.dtype[Any]) -> str:
    return tensor_map_type(dtype.name, dtype.itemsize)


def encode_tiled(box: Sequence[int], **common: Any) -> EncodedMap:
    """From the arguments of cuTensorMapEncodeTiled. Refuses what the driver would."""
    fields = _common_fields(**common)
    box = _numbers("box", box, int(fields["rank"][0]) + 1, 1, _MAX_BOX)
    return _finished(fields, box)


def encode_im2col(
    lower_corner: Sequence[int], upper_corner: Sequence[int], channels: int, pixels: int, **common: Any
) -> EncodedMap:
    """From the arguments of cuTensorMapEncodeIm2col. Refuses what the driver would."""
    fields = _common_fields(**common)
    if (rank := int(fields["rank"][0]) + 1) not in _CORNER_BITS:
        raise InputError(f"an im2col map has 3 to {MAX_RANK} dimensions, not {rank}")
    limit = 1 << _CORNER_BITS[rank] - 1
    lower, upper = (_numbers("a corner", each, rank - 2, -limit, limit - 1) for each in (lower_corner, upper_corner))
    sizes = fields["global_dim"][0, 0 if fields["interleave_layout"][0] else 1 :].view(np.int32).tolist()
    if any(low >= size + high for low, size, high in zip(lower, sizes, upper, strict=False)):
        raise InputError(f"the corners {lower} and {upper} leave no pixel between them")
    fields["lower_corner"][0, : rank - 2], fields["upper_corner"][0, : rank - 2], fields["is_im2col"] = lower, upper, 1
    box = _numbers("channels", [channels], 1, 1, _MAX_BOX) + _numbers("pixels", [pixels], 1, 1, _MAX_PIXELS)
    return _finished(fields, box)


def _common_fields(
    dtype: str,
    address: int,
    dims: Sequence[int],
    strides: Sequence[int],
    element_strides: Sequence[int] | None = None,
    interleave: int = 0,
    swizzle: int = 0,
    l2_promotion: int = 0,
    nan_fill: bool = False,
    **unknown: object,
) -> Array:
    if unknown:
        raise InputError(f"a tensor map has no option {next(iter(unknown))}")
    for name, value, choices in (
        ("dtype", dtype, ELEMENT_TYPES),
        ("interleave", interleave, _INTERLEAVES),
        ("swizzle", swizzle, TENSOR_MAP_SWIZZLES),
        ("l2_promotion", l2_promotion, TENSOR_MAP_L2_PROMOTIONS),
    ):
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(map(str, choices))}")
    rank, alignment = len(dims) if isinstance(dims, Sized) else 0, max(interleave, TMA_PITCH_BYTES)
    if not (3 if interleave else 1) <= rank <= MAX_RANK:
        raise InputError(f"a tensor map has 1 to {MAX_RANK} dimensions, and at least 3 if it is interleaved")
    dims, strides = _numbers("dims", dims, rank, 1, 2**32), _numbers("strides", strides, rank - 1, 0, 2**40 - 1)
    if any(each % alignment for each in _numbers("the address", [address], 1, 0, 2**64 - 1) + strides):
        raise InputError(f"the address {address:#x} and the strides {strides} must be multiples of {alignment} bytes")
    if nan_fill and not is_float(dtype):
        raise InputError(f"only a floating-point map can fill with NaN, and this one is of {dtype}")
    steps = _numbers("element_strides", [1] * rank if element_strides is None else element_strides, rank, 1, _MAX_STEP)
    fields: Array = np.zeros(1, LAYOUT)
    fields["global_address"], fields["rank"], fields["elemtype"] = address, rank - 1, ELEMENT_TYPES.index(dtype)
    fields["global_dim"][0, :rank] = np.minimum(dims, 2**32 - 1)  # no coordinate comes near
    fields["global_stride"][0, : rank - 1], fields["element_stride"][0, :rank] = strides, steps
    fields["interleave_layout"], fields["fill_mode"] = _INTERLEAVES.index(interleave), bool(nan_fill)
    fields["swizzle_mode"] = TENSOR_MAP_SWIZZLES.index(swizzle)
    return fields


def _finished(fields: Array, box: Sequence[int]) -> EncodedMap:
    row_bytes = box[0] * type_bits(ELEMENT_TYPES[fields["elemtype"][0]].removesuffix(".ftz")) // 8
    swizzle = TENSOR_MAP_SWIZZLES[fields["swizzle_mode"][0]]
    if row_bytes % TMA_PITCH_BYTES or (row_bytes > swizzle > 0 and not fields["interleave_layout"][0]):
        raise InputError(
            f"a row of the box has {row_bytes} bytes, and must be a multiple of {TMA_PITCH_BYTES} "
            "and no wider than the swizzle"
        )
    fields["box_dim"][0, : len(box)] = box
    return EncodedMap(fields.tobytes())


def _numbers(name: str, given: Sequence[int], count: int, least: int, most: int) -> list[int]:
    try:
        numbers = list(map(index, given))
    except TypeError:
        raise InputError(f"{name} must be whole numbers, not {given!r}") from None
    if len(numbers) != count or not all(least <= each <= most for each in numbers):
        raise InputError(f"{name} must be {count} number{'s' * (count != 1)} from {least} to {most}, not {numbers}")
    return numbers


def encode(tensor_map: TensorMap, array: Array, address: int, name: str) -> EncodedMap:
    """For the map's array, which lies at `address`. The map must stay within the array."""
    box = np.atleast_1d(tensor_map.box).tolist()
    shape = array.shape if tensor_map.shape is None else tuple(np.atleast_1d(tensor_map.shape).tolist())
    dense = tuple(array.itemsize * prod(array.shape[at + 1 :]) for at in range(array.ndim))
    own = dense if array.flags.c_contiguous else array.strides
    strides, rank = tuple(np.atleast_1d(own if tensor_map.strides is None else tensor_map.strides).tolist()), len(shape)
    if not 1 <= rank <= MAX_RANK or len(box) != rank or len(strides) != rank:
        raise InputError(f"{name}: the box needs one size for each of the map's {rank} dimensions (1 to {MAX_RANK})")
    if min(*shape, *strides) < 1 or _reach(shape, strides) > _reach(array.shape, own) or strides[-1] != array.itemsize:
        raise InputError(f"{name}: the shape {shape} with strides {strides} does not lie in the array, {array.shape}")
    if not all(0 < size <= _MAX_BOX for size in box) or array.itemsize not in (1, 2, 4, 8):
        raise InputError(f"{name}: each size of the box must be from 1 to {_MAX_BOX}, and an element 1 to 8 bytes")
    if any(stride % TMA_PITCH_BYTES for stride in strides[:-1]):
        raise InputError(f"{name}: the array's rows have {strides[-2]} bytes, not a multiple of {TMA_PITCH_BYTES}")
    tensor = {"dtype": element_type(array.dtype), "address": address, "dims": shape[::-1], "strides": strides[-2::-1]}
    try:
        return encode_tiled(box[::-1], swizzle=tensor_map.swizzle, **tensor)
    except InputError as error:
        hint = "; the box is given outermost first, like the array's shape" * ("row of the box" in str(error))
        raise InputError(f"{name}: {error}{hint}") from None


def _reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    return sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
