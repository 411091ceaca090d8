"""Rewrite a user's expressions from the function's own loops to one variable for each side of the product."""

import re
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.indices import Indices, widened
from tltoolkit.tir.ir import as_type_of, identity, provably_equal, substitute
from tltoolkit.tir.matmul import Sides
from tltoolkit.tir.storage import is_transposed, offset_of


class Fusing:
    """`sides` has the loops of each. Unless the function `is_plain`, its buffers are replaced by flat views."""

    def __init__(self, func: tirx.PrimFunc, sides: Sides, index_type: str, *, is_plain: bool) -> None:
        self._is_plain, self._index_type = is_plain, index_type
        self._loops = [loop for side in sides for loop in side]
        self._indices = Indices(self._loops)
        self._sides = Sides(*([loop for loop in side if not provably_equal(loop.extent, 1)] for side in sides))
        self.axes = Sides(*(tirx.Var(name, index_type) for name in Sides._fields))
        self.extents = Sides(*(self._product([loop.extent for loop in side]) for side in self._sides))
        self.params = {identity(each): _parameter(each) for each in func.params}
        self.views: dict[int, Any] = {}

    def _product(self, sizes: list[Any]) -> Any:
        product = prod(sizes, start=tirx.const(1, self._index_type))
        return tvm.sym.Analyzer().simplify(widened(product, self._index_type))

    def rewritten(self, root: Any) -> Any:
        def load(node: Any) -> Any:
            return tirx.BufferLoad(*self._place(node.source, node.indices))

        def store(node: Any) -> Any:
            buffer, indices = self._place(node.buffer, node.indices)
            return tirx.BufferStore(buffer, node.value, indices)

        placed = tvm_ffi.structural_map(root, [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store)])
        values = {identity(loop.loop_var): loop.min for loop in self._loops}
        for position, loops in zip(self.axes, self._sides, strict=True):
            for loop in reversed(loops):
                values[identity(loop.loop_var)] = position if loop is loops[0] else position % loop.extent
                position //= loop.extent
        return substitute(placed, values)

    def _place(self, buffer: Any, indices: Any) -> tuple[Any, list[Any]]:
        parameter = self.params[identity(buffer)]
        if self._is_plain:
            return parameter, list(indices)
        if identity(buffer) not in self.views:
            size, name = self._product(list(buffer.shape)), f"{parameter.name}_flat"
            flat = tirx.decl_buffer([size], buffer.dtype, name, data_alignment=buffer.data_alignment, layout=None)
            self.views[identity(buffer)] = tirx.DeclBuffer(flat, data=parameter.data)
        offset = offset_of(buffer, list(map(self._indices.simplified, indices)))
        offset = self._indices.simplified(widened(offset, self._index_type))
        for axis, loops in zip(self.axes, self._sides, strict=True):
            offset = _with_one_stride(offset, loops, axis)
        return self.views[identity(buffer)].buffer, [offset]


def _with_one_stride(offset: Any, loops: list[Any], axis: Any) -> Any:
    """Where a side's loops step through memory as one, `axis` takes their place with no division."""
    *strides, start = tvm.sym.detect_linear_equation(offset, [loop.loop_var for loop in loops]) or [offset]
    pairs = zip(strides, strides[1:], loops[1:], strict=False)
    if strides and all(provably_equal(outer, inner * loop.extent) for outer, inner, loop in pairs):
        return as_type_of(axis, start) + axis * as_type_of(axis, strides[-1])
    return offset


def _parameter(theirs: Any) -> Any:
    """To a caller the same as `theirs`, under a name that codegen can print."""
    if not tirx.is_buffer_var(theirs):
        return theirs
    name = re.sub(r"(?a)\W|^(?=\d|$)", "_", theirs.name)
    layout = theirs.ty.layout if is_transposed(theirs) else "default"
    return tirx.decl_buffer(theirs.shape, theirs.dtype, name, data_alignment=theirs.data_alignment, layout=layout)
