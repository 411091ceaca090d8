"""TMA: loads and stores through a tensor map, tiled or im2col, and edits of the map."""

from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Address
from tltoolkit.sim.coder import Coder, elements
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.instructions.copies import BULK, REDUCTIONS, delivery, spaces_of
from tltoolkit.sim.instructions.loads import space_named
from tltoolkit.sim.table import instruction, last_type, one_of
from tltoolkit.sim.tensor_maps import LAYOUT, REPLACEABLE

_RANKS = "1d 2d 3d 4d 5d"
_MODES = "tile im2col im2col_no_offs"


@instruction("cp.async.bulk.tensor", f"{BULK} {_MODES} {_RANKS} cta_group::1", operands=range(2, 7))
@instruction("cp.reduce.async.bulk.tensor", f"{BULK} {_MODES} {_RANKS} {REDUCTIONS}", operands=(2, 3))
def tensor_copy(code: Coder, op: Op) -> None:
    (target, source), mode, rank = spaces_of(op), one_of(op, _MODES, "tile"), int(one_of(op, _RANKS)[0])
    is_load, is_im2col = source == "global", mode != "tile"
    if not (is_load or target == "global") or (is_load and "reduce" in op.has) or (is_im2col and rank < 3):
        raise Unsupported("this form")
    tensor, shared, rest = op.operands[is_load], op.operands[not is_load], op.operands[3:]
    if not isinstance(tensor, Address):
        raise malformed("the tensor map and its coordinates must stand in brackets")
    coordinates = [code.raw(each, "s32") for each in elements(list(tensor.coordinates), rank)]
    offsets = []
    if mode == "im2col" and is_load:
        offsets = [code.read(each, "u16") for each in elements(rest.pop(0) if rest else [], rank - 2)]
    update = code.known.updates[one_of(op, REDUCTIONS) if "reduce" in op.has else "none"]
    code.do(
        "tensor_copy",
        code.address(shared, "shared"),
        code.address(tensor, "generic"),
        *coordinates,
        *offsets,
        delivery(code, op, op.operands[2:], rest),
        numbers=[code.known.spaces[target], rank, len(offsets), is_im2col, "multicast::cluster" in op.has, update],
    )


@instruction(
    "tensormap.replace.tile", f"global shared::cta b1024 {' '.join(REPLACEABLE)}", types="b32 b64", operands=(2, 3)
)
def replace(code: Coder, op: Op) -> None:
    assert LAYOUT.fields
    (field, start, *_), space = LAYOUT.fields[one_of(op, " ".join(REPLACEABLE))], space_named(op)
    place, *position, value = op.operands
    axis = position[0] if position else 0
    if (
        len(position) != field.ndim
        or not isinstance(axis, int)
        or axis not in range(field.itemsize // field.base.itemsize)
    ):
        raise Unsupported("this dimension of the field")
    numbers = [code.known.spaces[space], start + axis * field.base.itemsize, field.base.itemsize]
    code.do("edit_map", code.address(place, space), code.resized(code.raw(value, last_type(op)), 2), numbers=numbers)


@instruction(
    "tensormap.cp_fenceproxy",
    "global shared::cta tensormap::generic release cta cluster gpu sys sync aligned",
    operands=3,
)
def publish(code: Coder, op: Op) -> None:
    code.do("converge", numbers=[1])
    code.do("publish_map", code.address(op.operands[0], "global"), code.address(op.operands[1], "shared"))
