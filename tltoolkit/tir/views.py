"""Where an access to a buffer lands, seen through views, layouts and bound variables."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.tir.ir import collect, identity, is_pure, op_name, substitute
from tltoolkit.tir.vectors import dtype_of, known_divisor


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
    if not used:
        return root
    # A `let` expression declares its variable, which can be replaced only where it is used.
    root = tvm_ffi.structural_map(root, (tirx.Let, lambda let: let.body if identity(let.var) in used else let))
    return substitute(root, {key: expand(values[key], values) for key in used})


def constant_range(loop: Any) -> Any:
    """The range that holds a loop's variable; None unless it is constant, and the loop counts up."""
    if not all(isinstance(each, tirx.IntImm) for each in (loop.min, loop.extent, loop.step) if each is not None):
        return None
    counts_up = loop.step is None or int(loop.step) > 0
    return tvm.ir.Range.from_min_extent(loop.min, loop.extent) if counts_up and int(loop.extent) > 0 else None


def _as_read_once(value: Any) -> Any:
    """With a new variable for each load and call, since the same one may give something else later."""

    def named(node: Any, mutator: Any) -> Any:
        return mutator.default_mutate(node) if op_name(node) == "if_then_else" else tirx.Var("read", node.ty)

    return tvm_ffi.structural_mutate(value, ((tvm.ir.TensorLoad, tvm.ir.Call), named))


@dataclass(frozen=True)
class Backing:
    """The memory under a buffer."""

    owner: int | None
    """The `identity` of the allocation or parameter. None if the buffer lies at a pointer that we cannot follow."""
    scope: str

    def may_be(self, other: "Backing") -> bool:
        return self.scope == other.scope if None in (self.owner, other.owner) else self.owner == other.owner


class Views:
    """What one function declares about its buffers."""

    def __init__(self, func: tirx.PrimFunc) -> None:
        self._body, bindings = func.body, bindings_in(func.body)
        loops = collect(func.body, tirx.For)
        counts = Counter(identity(loop.loop_var) for loop in loops)
        self._loops = {identity(loop.loop_var): loop for loop in loops if counts[identity(loop.loop_var)] == 1}
        # What a vectorised loop reads may differ between its lanes, so no one variable can stand for it.
        per_lane = bindings_in([loop for loop in loops if loop.kind == tirx.ForKind.VECTORIZED])
        self._inlined = {key: value for key, value in bindings.items() if not collect(value, tvm.ir.TensorLoad)}
        self._numbers = dict(self._inlined)
        for key in (key for key in bindings.keys() - per_lane.keys() if tvm.ir.is_prim_expr(bindings[key])):
            self._numbers[key] = _as_read_once(bindings[key])
        self._pointers = {
            identity(each.buffer): expand(each.data, bindings) for each in collect(func.body, tirx.DeclBuffer)
        }
        blocks = collect(func.body, s_tir.SBlock)
        self._regions = {identity(each.buffer): each.source for block in blocks for each in block.match_buffers}

    def storage(self, buffer: Any) -> Backing:
        if (region := self._regions.get(identity(buffer))) is not None:
            return self.storage(region.source)
        pointer = self._pointers.get(identity(buffer), buffer)
        if op_name(pointer) in ("buffer_data", "address_of"):
            return self.storage(getattr(pointer.args[0], "source", pointer.args[0]))
        owner = identity(pointer) if isinstance(pointer, tvm.ir.Var) else None
        return Backing(owner, str(buffer.scope()).partition(".")[0])

    def origin(self, buffer: Any) -> int:
        """The `identity` of the buffer at whose pointer `offset` starts to count."""
        if (region := self._regions.get(identity(buffer))) is not None:
            return self.origin(region.source)
        pointer = self._pointers.get(identity(buffer), buffer)
        return self.origin(pointer.args[0]) if op_name(pointer) == "buffer_data" else identity(buffer)

    def offset(self, buffer: Any, indices: Any) -> Any:
        """The distance of an element from the buffer's `origin`, in elements."""
        return self.value(self._position(buffer, indices))

    def load_offset(self, load: Any) -> Any:
        """The `offset` as TVM's codegen sees it when it checks alignment: a binding that loads is any number."""
        return expand(self._position(load.source, load.indices), self._inlined)

    def store_offset(self, store: Any) -> Any:
        """The `offset`, in a form that also shows the alignment of the local variables in it."""
        offset = self.offset(store.buffer, store.indices)
        return _with_multiples(offset, self._divisors) if collect(offset, tvm.ir.TensorLoad) else offset

    def _position(self, buffer: Any, indices: Any) -> Any:
        if (region := self._regions.get(identity(buffer))) is not None:
            padded = [0] * (len(region.region) - len(indices)) + list(indices)
            moved = [axis.min + index for axis, index in zip(region.region, padded, strict=True)]
            return self._position(region.source, moved)
        if _is_row_major(buffer):
            return buffer.offset_of(list(indices))[0]
        return buffer.elem_offset + buffer.layout.apply(*indices, shape=buffer.shape).get("m", 0)

    def value(self, index: Any) -> Any:
        """An index with its bound variables written out, but for those that a vectorised loop loads."""
        return expand(index, self._numbers)

    def analyzer(self, root: Any) -> tvm.sym.Analyzer:
        """One that knows the range of each loop variable under `root`, where that is constant."""
        analyzer = tvm.sym.Analyzer()
        for key in self._loops.keys() & set(map(identity, collect(root, tvm.ir.Var))):
            if (values := constant_range(self._loops[key])) is not None:
                analyzer.bind(self._loops[key].loop_var, values)
        return analyzer

    @cached_property
    def _divisors(self) -> dict[int, int]:
        """For each local integer buffer that only plain stores change, a power of two that divides all they store."""
        blocks, calls = collect(self._body, s_tir.SBlock), collect(self._body, tvm.ir.Call)
        buffers = [each.buffer for each in collect(self._body, tirx.AllocBuffer)]
        buffers += [each for block in blocks for each in block.alloc_buffers]
        others = [call for call in calls if not is_pure(call) or op_name(call) in ("buffer_data", "address_of")]
        others += [*self._regions.values(), *collect(self._body, tirx.TilePrimitiveCall)]
        handed_out = set(map(identity, collect(others, tvm.ir.Var)))
        divisors = {
            identity(each): VECTOR_BYTES
            for each in buffers
            if each.scope() == "local" and str(each.dtype) in ("int32", "int64") and identity(each) not in handed_out
        }
        stores = [each for each in collect(self._body, tirx.BufferStore) if identity(each.buffer) in divisors]
        before, analyzer = None, tvm.sym.Analyzer()
        while before != (before := dict(divisors)):
            for store in stores:
                key, value = identity(store.buffer), _with_multiples(self.value(store.value), divisors)
                divisors[key] = gcd(divisors[key], known_divisor(analyzer, value) if dtype_of(value).lanes == 1 else 1)
        return divisors

    def is_dense(self, buffer: Any) -> bool:
        """Whether it is row-major by its own shape."""
        return identity(buffer) not in self._regions and not buffer.strides and _is_row_major(buffer)

    def span_bits(self, buffer: Any) -> range | None:
        """All that a buffer covers, counted from its `origin`, if that is constant."""
        is_constant = all(isinstance(each, tirx.IntImm) for each in (buffer.elem_offset, *buffer.shape))
        if not (is_constant and self.is_dense(buffer)):
            return None
        first, bits = int(buffer.elem_offset), element_bits(buffer)
        return range(first * bits, (first + prod(map(int, buffer.shape))) * bits)


def _with_multiples(index: Any, divisors: dict[int, int]) -> Any:
    def rounded(load: Any) -> Any:
        divisor = divisors.get(identity(load.source), 1)
        return load // divisor * divisor if divisor > 1 and dtype_of(load).lanes == 1 else load

    return tvm_ffi.structural_map(index, (tvm.ir.TensorLoad, rounded))


def element_bits(buffer: Any) -> int:
    dtype = tvm.DataType(str(buffer.dtype))
    return int(dtype.bits * dtype.lanes)


def _is_row_major(buffer: Any) -> bool:
    return buffer.layout is None or bool(buffer.layout.is_trivial())
