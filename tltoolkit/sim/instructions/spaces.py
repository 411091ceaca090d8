"""Conversions of addresses between state spaces and the blocks of a cluster."""

from tltoolkit.ptx.layout import space_of
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.addresses import GENERIC, GENERIC_SHARED, RANK_SHIFT, WINDOWS, generic_offset
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Unsupported
from tltoolkit.sim.table import instruction, last_type
from tltoolkit.sim.types import words_in

_SPACES = "global local param param::entry const shared shared::cta shared::cluster"
_ADDRESSES = "u32 u64"
_WINDOW_SHIFT = 28
_RANK_BITS = _WINDOW_SHIFT - RANK_SHIFT


def _space(op: Op) -> str:
    if (space := space_of(op)) is None:
        raise Unsupported("it without a state space")
    return space


@instruction("cvta", f"to {_SPACES}", types=_ADDRESSES, operands=2)
def convert_address(code: Coder, op: Op) -> None:
    address, offset = code.raw(op.operands[1], "u64"), generic_offset(_space(op))
    if offset:
        moved = code.compute("add.u64", address, code.constant(-offset if "to" in op.has else offset, 2))
        if "to" in op.has and offset != GENERIC:  # an address of another space keeps the bits that tell which
            from_below = code.compute("add.u64", moved, code.constant(GENERIC_SHARED // 2, 2))
            is_shared = code.compute("lt.u64", from_below, code.constant(GENERIC_SHARED, 2))
            moved = code.select(is_shared, moved, code.compute("add.u64", address, code.constant(-GENERIC, 2)))
        address = moved
    code.write(op.operands[0], address[: words_in(last_type(op))])


@instruction("isspacep", _SPACES, operands=2)
def is_in_space(code: Coder, op: Op) -> None:
    address, space = code.raw(op.operands[1], "u64"), _space(op)
    if space == "global":
        return code.write(op.operands[0], code.compute("ne.u32", address[1:], GENERIC >> 32))
    is_own_block = space == "shared" and "shared::cluster" not in op.has
    shift = RANK_SHIFT if is_own_block else _WINDOW_SHIFT
    window = code.constant(generic_offset(space) + WINDOWS[space] >> shift, 2)
    if is_own_block:
        window = code.compute("add.u64", window, code.raw("%cluster_ctarank", "u64"))
    code.write(op.operands[0], code.compute("eq.u64", code.compute("shr.u64", address, shift), window))


@instruction("mapa", "shared::cluster", types=_ADDRESSES, operands=3)
def map_address(code: Coder, op: Op) -> None:
    address, rank = code.raw(op.operands[1], last_type(op)), code.raw(op.operands[2], "u32")
    past_any = code.compute("min.u32", rank, 2**_RANK_BITS)  # so that no wild rank wraps round to a real one
    own = code.compute("bfi.u32", 0, address[:1], RANK_SHIFT, _RANK_BITS)
    code.write(op.operands[0], code.compute("mad.u32", past_any, 1 << RANK_SHIFT, own) + address[1:])


@instruction("getctarank", "shared::cluster", types=_ADDRESSES, operands=2)
def rank_of(code: Coder, op: Op) -> None:
    code.write(op.operands[0], code.field(code.raw(op.operands[1], "u32"), RANK_SHIFT, _RANK_BITS))
