"""TMA: tiled loads and stores through a tensor map, and edits of the map."""

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from tltoolkit.findings import Rule
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, TENSOR_MAP_SWIZZLES, TMA_PITCH_BYTES, swizzled_address
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Address
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.faults import Fault, Unsupported
from tltoolkit.sim.instructions.copies import BULK, chunk_writer, combine, read_chunks
from tltoolkit.sim.instructions.loads import UPDATES, space_named
from tltoolkit.sim.launch import MAX_SHARED_BYTES
from tltoolkit.sim.numbers import storage
from tltoolkit.sim.table import Action, instruction
from tltoolkit.sim.threads import Group

if TYPE_CHECKING:
    from tltoolkit.sim.machine import Machine

_TILED = f"{BULK} tile 1d 2d 3d 4d 5d"
_BOX_ALIGNMENT = 128


def _fields(machine: "Machine", op: Op, space: str | None, address: int, thread: int) -> Array:
    data, start = machine.memory.one(op, space, address, thread, tensor_maps.SIZE_BYTES, tensor_maps.ALIGNMENT)
    return data[start : start + tensor_maps.SIZE_BYTES].view(tensor_maps.LAYOUT)


class _Box:
    """The box at some coordinates. Shapes are outermost first, and end in the bytes of an element."""

    def __init__(self, machine: "Machine", op: Op, thread: int, address: int, coordinates: list[int]) -> None:
        fields, rank = _fields(machine, op, None, address, thread)[0], len(coordinates)
        who, box = f"{machine.threads.name(thread)} in {op.name}", fields["box_dim"][:rank].tolist()
        is_map = fields["elemtype"] < len(tensor_maps.ELEMENT_TYPES) and 0 < prod(box) <= MAX_SHARED_BYTES
        if not is_map or fields["rank"] + 1 != rank:
            message = f"{who} needs a tensor map of {rank} dimensions, and its operand is none"
            raise Fault(Rule.OUT_OF_BOUNDS, op, message, "pass a tensor map with as many dimensions as the copy has")
        if fields["interleave_layout"] or fields["fill_mode"] or (fields["element_stride"][:rank] != 1).any():
            raise Unsupported("a tensor map that interleaves, skips elements or fills with NaN")
        if fields["swizzle_mode"] >= len(TENSOR_MAP_SWIZZLES):
            raise Unsupported("this swizzle")
        self.type_name, self.swizzle = (
            tensor_maps.ELEMENT_TYPES[fields["elemtype"]],
            TENSOR_MAP_SWIZZLES[fields["swizzle_mode"]],
        )
        size = storage(self.type_name).itemsize
        if coordinates[0] * size % TMA_PITCH_BYTES or box[0] * size % TMA_PITCH_BYTES:
            message = f"{who} has a box whose rows start at byte {coordinates[0] * size}, and have {box[0] * size}"
            raise Fault(Rule.MISALIGNED, op, message, f"make both multiples of {TMA_PITCH_BYTES}")
        strides = [size, *fields["global_stride"][: rank - 1].tolist()]
        lows = [max(each, 0) for each in coordinates]
        highs = [
            min(at + extent, dim)
            for at, extent, dim in zip(coordinates, box, fields["global_dim"].tolist(), strict=False)
        ]
        counts = [max(high - low, 0) for low, high in zip(lows, highs, strict=True)]
        self.shape = (*box[::-1], size)
        self.inside = tuple(
            slice(low - at, low - at + count) for low, at, count in zip(lows, coordinates, counts, strict=True)
        )[::-1]
        self.tensor = np.empty((*counts[::-1], size), np.uint8)
        """The part of the box that lies inside the tensor, in global memory."""
        if all(counts):
            first = int(fields["global_address"]) + sum(map(int.__mul__, lows, strides))
            extent = sum((count - 1) * abs(stride) for count, stride in zip(counts, strides, strict=True)) + size
            data, start = machine.memory.one(op, "global", first, thread, extent, TMA_PITCH_BYTES)
            self.tensor = np.ndarray(self.tensor.shape, np.uint8, data, start, (*map(abs, strides[::-1]), 1))

    def chunks(self, address: int) -> Array:
        """Where each 16 bytes of the box lie in shared memory, from `address`. A swizzle pads rows to its width."""
        row_bytes = self.shape[-2] * self.shape[-1]
        rows = np.arange(prod(self.shape[:-2]))[:, None] * max(row_bytes, self.swizzle)
        places: Array = swizzled_address(address + rows + np.arange(0, row_bytes, CORE_ROW_BYTES), self.swizzle)
        return places.ravel() - address


@instruction("cp.async.bulk.tensor", _TILED)
@instruction("cp.reduce.async.bulk.tensor", f"{_TILED} {' '.join(UPDATES)}")
def tensor_copy(machine: "Machine", op: Op, _: int) -> Action:
    registers, is_load = machine.registers, "bulk_group" not in op.has
    tensor, shared = op.operands[is_load], registers.address(op.operands[not is_load])
    if not isinstance(tensor, Address) or not tensor.coordinates:
        raise Unsupported("a tensor operand without coordinates")
    maps, coordinates = registers.address(tensor), registers.vector_reader(list(tensor.coordinates), "s32")
    write = chunk_writer(machine, op, 2) if is_load else None

    def step(group: Group) -> None:
        for thread, at in zip(group.index.tolist(), coordinates(group.index).tolist(), strict=True):
            box, address = _Box(machine, op, thread, int(maps()[thread]), at), int(shared()[thread])
            if write:
                tile = np.zeros(box.shape, np.uint8)
                tile[box.inside] = box.tensor
                write(thread, address, box.chunks(address), tile.reshape(-1, CORE_ROW_BYTES), _BOX_ALIGNMENT)
            else:
                tile = read_chunks(machine, op, thread, address, box.chunks(address), _BOX_ALIGNMENT).reshape(box.shape)
                box.tensor[...] = combine(op, box.type_name, box.tensor, tile[box.inside])

    return step


@instruction("tensormap.replace.tile", f"global shared::cta b1024 {' '.join(tensor_maps.LAYOUT.names or ())}")
def replace(machine: "Machine", op: Op, _: int) -> Action:
    name = next(each for each in op.modifiers if each in (tensor_maps.LAYOUT.names or ()))
    address, value = (
        machine.registers.address(op.operands[0]),
        machine.registers.reader(op.operands[-1], op.modifiers[-1]),
    )
    position = (0, *op.operands[1:-1])

    def step(group: Group) -> None:
        for thread in group.index.tolist():
            field = _fields(machine, op, space_named(op), int(address()[thread]), thread)[name]
            if len(position) != field.ndim or position[-1] not in range(field.shape[-1]):
                raise Unsupported("this dimension of the field")
            field[position] = value()[thread].astype(field.dtype)  # type: ignore[index]

    return step


@instruction(
    "tensormap.cp_fenceproxy", "global shared::cta tensormap::generic release cta cluster gpu sys sync aligned"
)
def publish(machine: "Machine", op: Op, _: int) -> Action:
    to, of = machine.registers.address(op.operands[0]), machine.registers.address(op.operands[1])

    def step(group: Group) -> None:
        for thread, _ in machine.threads.units(group.bits):
            source = _fields(machine, op, "shared", int(of()[thread]), thread)
            _fields(machine, op, "global", int(to()[thread]), thread)[:] = source

    return step
