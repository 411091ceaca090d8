"""Where an access to a buffer lands, seen through views, layouts and bound variables."""

from dataclasses import dataclass
from math import prod
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.tir.ir import collect, identity, op_name, substitute


def bindings_in(root: Any) -> dict[int, Any]:
    """The value of each variable that a `let` or a block's axis binds under `root`."""
    values: dict[int, Any] = {}
    for each in collect(root, (tirx.Bind, tirx.Let, s_tir.SBlockRealize)):
        if isinstance(each, s_tir.SBlockRealize):
            axes = (identity(axis.var) for axis in each.block.iter_vars)
            values.update(zip(axes, each.iter_values, strict=True))
        else:
            values[identity(each.var)] = each.value
    return values


def expand(root: Any, values: dict[int, Any]) -> Any:
    """`substitute`, also within the values."""
    used = {identity(each) for each in collect(root, tvm.ir.Var)} & values.keys()
    return substitute(root, {key: expand(values[key], values) for key in used}) if used else root


@dataclass(frozen=True)
class Storage:
    """The memory under a buffer."""

    owner: int | None
    """The `identity` of the allocation or parameter. None if the buffer lies at a pointer that we cannot follow."""
    scope: str

    def may_be(self, other: "Storage") -> bool:
        return self.scope == other.scope if None in (self.owner, other.owner) else self.owner == other.owner


class Views:
    """What one function declares about its buffers."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        bindings = bindings_in(func.body)
        self._numbers = {key: value for key, value in bindings.items() if not collect(value, tvm.ir.TensorLoad)}
        self._pointers = {
            identity(each.buffer): expand(each.data, bindings) for each in collect(func.body, tirx.DeclBuffer)
        }
        blocks = collect(func.body, s_tir.SBlock)
        self._regions = {identity(each.buffer): each.source for block in blocks for each in block.match_buffers}

    def storage(self, buffer: Any) -> Storage:
        if (region := self._regions.get(identity(buffer))) is not None:
            return self.storage(region.source)
        pointer = self._pointers.get(identity(buffer), buffer)
        if op_name(pointer) in ("buffer_data", "address_of"):
            return self.storage(getattr(pointer.args[0], "source", pointer.args[0]))
        owner = identity(pointer) if isinstance(pointer, tvm.ir.Var) else None
        return Storage(owner, str(buffer.scope()).partition(".")[0])

    def origin(self, buffer: Any) -> int:
        """The `identity` of the buffer at whose pointer `offset` starts to count."""
        if (region := self._regions.get(identity(buffer))) is not None:
            return self.origin(region.source)
        pointer = self._pointers.get(identity(buffer), buffer)
        return self.origin(pointer.args[0]) if op_name(pointer) == "buffer_data" else identity(buffer)

    def offset(self, buffer: Any, indices: Any) -> Any:
        """The distance of an element from the buffer's `origin`, in elements."""
        if (region := self._regions.get(identity(buffer))) is not None:
            padded = [0] * (len(region.region) - len(indices)) + list(indices)
            return self.offset(region.source, [r.min + index for r, index in zip(region.region, padded, strict=True)])
        if _is_row_major(buffer):
            offset = buffer.offset_of(list(indices))[0]
        else:
            offset = buffer.elem_offset + buffer.layout.apply(*indices, shape=buffer.shape).get("m", 0)
        return expand(offset, self._numbers)

    def span_bits(self, buffer: Any) -> range | None:
        """All that a buffer covers, counted from its `origin`, if that is constant."""
        is_constant = all(isinstance(each, tirx.IntImm) for each in (buffer.elem_offset, *buffer.shape))
        if identity(buffer) in self._regions or buffer.strides or not is_constant or not _is_row_major(buffer):
            return None
        first, bits = int(buffer.elem_offset), element_bits(buffer)
        return range(first * bits, (first + prod(map(int, buffer.shape))) * bits)


def element_bits(buffer: Any) -> int:
    dtype = tvm.DataType(str(buffer.dtype))
    return int(dtype.bits * dtype.lanes)


def _is_row_major(buffer: Any) -> bool:
    return buffer.layout is None or bool(buffer.layout.is_trivial())
