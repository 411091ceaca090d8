"""Loads, stores and atomics, in every state space."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from tltoolkit.ptx.layout import size_bytes, space_of, type_bits, vector_length
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Address, Operand, Symbol, registers_in
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.floats import scalar_of
from tltoolkit.sim.instructions.requirements import forbid_spaces, require_uniform
from tltoolkit.sim.rows import Bank, Rows
from tltoolkit.sim.table import instruction, last_type, one_of
from tltoolkit.sim.types import FLOATS, IN_MEMORY, is_float
from tltoolkit.sim.variables import space_of_symbol

SPACES = "global shared shared::cta shared::cluster"
ORDERS = "relaxed acquire release acq_rel cta cluster gpu sys"
UPDATES = "add min max and or xor inc dec exch cas"
UPDATED_TYPES = f"b16 u16 b32 s32 u32 b64 s64 u64 b128 {FLOATS}"
_ACCESS = f"{SPACES} local const param param::entry param::func {ORDERS} weak volatile mmio v2 v4 v8 L1::* L2::*"
_WIDEST_BYTES = 32


@dataclass(frozen=True)
class ParameterBytes:
    """Some bytes of one of the kernel's parameters. To the program they are a constant."""

    name: str
    start: int
    size: int


def space_named(op: Op) -> str:
    return "shared::cluster" if "shared::cluster" in op.has else space_of(op) or "generic"


def access_bytes(op: Op) -> int:
    if (size := vector_length(op) * type_bits(last_type(op)) // 8) > _WIDEST_BYTES:
        raise Unsupported(f"an access of {size} bytes")
    return size


def load_bytes(code: Coder, address: Rows, space: str, size: int) -> Rows:
    return code.compute("load", address, words=-(-size // 4), numbers=[code.known.spaces[space], size])


def _parameter(code: Coder, place: Operand, size: int) -> Rows | None:
    if not isinstance(place, Address) or not isinstance(symbol := place.base, Symbol) or symbol.variable is None:
        return None
    start = place.offset + symbol.offset
    is_inside = 0 <= start <= (size_bytes(symbol.variable) or 0) - size
    alignment = max(symbol.variable.align or 1, type_bits(symbol.variable.dtype) // 8)
    if space_of_symbol(symbol, code.linked) != "param" or not is_inside or start % size or alignment % size:
        return None
    return code.rows.late(ParameterBytes(symbol.name, start, size), -(-size // 4), Bank.CONSTANT)


@instruction("ld ldu", f"{_ACCESS} nc ca cg cs lu cv", types=IN_MEMORY, operands=(2, 3))
def load(code: Coder, op: Op) -> None:
    (target, place, *_), space, size = op.operands, space_named(op), access_bytes(op)
    if op.mnemonic == "ldu":
        require_uniform(code, code.address(place, space), "address", "use ld.global.nc where lanes' addresses differ")
    value = (space == "param" and _parameter(code, place, size)) or load_bytes(
        code, code.address(place, space), space, size
    )
    code.write_vector(target, value, last_type(op), vector_length(op))


@instruction("st", f"{_ACCESS} wb cg cs wt", types=IN_MEMORY, operands=(2, 3))
def store(code: Coder, op: Op) -> None:
    space, value = space_named(op), code.vector(op.operands[1], last_type(op), vector_length(op))
    alike = reduce(or_, (code.summed_lanes.get(each, 0) for each in registers_in(op.operands[1])), 0)
    numbers = [code.known.spaces[space], access_bytes(op), alike if space not in ("local", "param") else 0]
    address = code.address(op.operands[0], space)
    forbid_spaces(code, address, space, "param", "writes to")
    code.do("store", address, value, numbers=numbers)


def reduction(code: Coder, update: str, type_name: str) -> list[int]:
    """The core's numbers for an update of memory, and for its elements."""
    is_bitwise = update not in ("add", "min", "max", "exch", "cas")
    if (is_float(type_name) and is_bitwise) or (type_name == "b128" and update not in ("exch", "cas")):
        raise Unsupported(f".{update} on .{type_name}")
    element = f"u{type_name[1:]}" if type_name in ("b16", "b32", "b64") else scalar_of(type_name)
    return [code.known.updates[update], code.known.elements[element]]


@instruction("atom red", f"{SPACES} {ORDERS} {UPDATES} noftz v2 v4 v8 L2::*", types=UPDATED_TYPES, operands=range(2, 6))
def atomic(code: Coder, op: Op) -> None:
    update, name, count, space = one_of(op, UPDATES), last_type(op), vector_length(op), space_named(op)
    target, place, *sources = op.operands if op.mnemonic == "atom" else ["_", *op.operands]
    if len(sources) < 1 + (update == "cas"):
        raise malformed(f"it has {len(op.operands)}")
    values = [code.vector(each, name, count) for each in sources[: 1 + (update == "cas")]]
    words = 0 if target == "_" else len(values[0])
    numbers = [code.known.spaces[space], access_bytes(op), *reduction(code, update, name), words]
    address = code.address(place, space)
    forbid_spaces(code, address, space, "local" if count == 1 else "shared", "makes an atomic update of")
    found = code.compute("atomic", address, *values, words=words, numbers=numbers)
    if words:
        code.write_vector(target, found, name, count)
