"""Where the elements of a buffer lie in memory, by the layout and the strides that it declares."""

from math import prod
from typing import Any

from tvm import tirx
from tvm.tirx.layout import TileLayout

from tltoolkit.tir.ir import provably_equal

Digits = list[tuple[int, int]]
"""The extent and stride of each digit of an element's row-major position, the most significant first."""


def _digits(pairs: list[tuple[Any, Any]]) -> Digits | None:
    """In a form that is equal for equal placements. None unless all are constants."""
    if not all(isinstance(number, int | tirx.IntImm) for pair in pairs for number in pair):
        return None
    merged: Digits = []
    for extent, stride in ((int(extent), int(stride)) for extent, stride in pairs if int(extent) != 1):
        continues = merged and merged[-1][1] == extent * stride
        merged.append((merged.pop()[0] * extent if continues else extent, stride))
    return merged


def row_major(buffer: Any) -> Digits | None:
    return _digits([(prod(buffer.shape), 1)])


def column_major(buffer: Any) -> Digits | None:
    shape = list(buffer.shape)
    return _digits([(extent, prod(shape[:axis])) for axis, extent in enumerate(shape)])


def by_strides(buffer: Any) -> Digits | None:
    """None if they are not constants, one for each axis."""
    if not buffer.strides:
        return row_major(buffer)
    if len(buffer.strides) != len(buffer.shape):
        return None
    return _digits(list(zip(buffer.shape, buffer.strides, strict=True)))


def by_layout(buffer: Any) -> Digits | None:
    """None for a layout that is more than strides: one that swizzles, replicates, shifts or spreads over threads."""
    layout = buffer.ty.layout
    if layout is None:
        return row_major(buffer)
    return _digits([(each.extent, each.stride) for each in layout.shard]) if _is_strides(layout) else None


def _is_strides(layout: Any) -> bool:
    is_simple = isinstance(layout, TileLayout) and not layout.replica and not layout.offset
    return is_simple and all(each.axis.name == "m" for each in layout.shard)


def is_transposed(buffer: Any) -> bool:
    """Whether its layout is column-major, and that differs from row-major."""
    return is_static(buffer) and by_layout(buffer) == column_major(buffer) != row_major(buffer)


def flat_offset(indices_and_sizes: list[tuple[Any, Any]]) -> Any:
    """With the outermost axis first."""
    offset = tirx.const(0, "int32")
    for index, size in indices_and_sizes:
        offset = offset * size + index
    return offset


def offset_of(buffer: Any, indices: Any) -> Any:
    """Of an element of a dense buffer, row-major or column-major."""
    return flat_offset(list(zip(indices, buffer.shape, strict=True))[:: -1 if is_transposed(buffer) else 1])


def is_static(buffer: Any) -> bool:
    return all(isinstance(size, tirx.IntImm) for size in buffer.shape)


def is_row_major(buffer: Any) -> bool:
    """Whether both its strides and its layout say so, or are absent. The shape may be symbolic."""
    layout, placements = buffer.ty.layout, []
    if buffer.strides:
        placements.append(list(zip(buffer.shape, buffer.strides, strict=False)))
    if layout is not None:
        if not _is_strides(layout):
            return False
        placements.append([(each.extent, each.stride) for each in layout.shard])
    return all(
        provably_equal(prod(extent for extent, _ in pairs), prod(buffer.shape))
        and all(
            provably_equal(extent, 1) or provably_equal(stride, prod(inner for inner, _ in pairs[axis + 1 :]))
            for axis, (extent, stride) in enumerate(pairs)
        )
        for pairs in placements
    )


def keeps_elements_apart(buffer: Any, digits: Digits | None) -> bool:
    """Whether each element certainly has a place of its own."""
    if digits is None or _digits([(prod(extent for extent, _ in digits), 1)]) != row_major(buffer):
        return False
    span = 1
    for extent, stride in sorted(digits, key=lambda digit: digit[1]):
        if stride < span:
            return False
        span += (extent - 1) * stride
    return True
