"""`mma`, `wmma`, `ldmatrix`, `stmatrix` and `movmatrix`."""

from typing import TYPE_CHECKING

import numpy as np

from tltoolkit.findings import Rule
from tltoolkit.isa import fragments
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS
from tltoolkit.isa.fragments import Fragment
from tltoolkit.ptx.layout import space_of, types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Operand
from tltoolkit.ptx.tensor_forms import shape_of, wmma_tile
from tltoolkit.sim.faults import Fault, Unsupported
from tltoolkit.sim.mma import Matrices, converged, from_registers, matrix_type, multiplier, positions, register_type
from tltoolkit.sim.numbers import decode, storage
from tltoolkit.sim.table import Action, instruction
from tltoolkit.sim.threads import Group

if TYPE_CHECKING:
    from tltoolkit.sim.machine import Machine

_ALIGNED = "sync aligned m*n*k* row col satfinite"
_WMMA_F16_VALUES = 16
"""A wmma operand of f16 has this many values in each lane, whatever its shape, so some are there twice."""


def _wmma_fragment(operand: str, shape: tuple[int, int, int], name: str) -> Fragment:
    """PTX leaves these layouts open, so any will do that loads, multiplies and stores agree on."""
    m, n, k = shape
    if operand in "ab":
        return fragments.operand_fragment(m if operand == "a" else n, k, matrix_type(name))
    return fragments.accumulator_fragment(min(m, 16), n).tiled(-(-m // 16))


@instruction("mma wmma.mma", f"{_ALIGNED} rn")
def warp_multiply(machine: "Machine", op: Op, pc: int) -> Action:
    types, (m, n, k) = types_in(op.modifiers), shape_of(op) or (0, 0, 0)
    names = dict(zip("dabc", types if len(types) == 4 else (types[0], "f16", "f16", types[1]), strict=True))
    dtypes = {operand: matrix_type(name) for operand, name in names.items()}
    a_layout, b_layout = (each for each in op.modifiers if each in ("row", "col"))
    is_volta = (m, n, k) == (8, 8, 4) and names["a"] == "f16"
    if op.mnemonic == "wmma":
        layouts = {operand: _wmma_fragment(operand, (m, n, k), name) for operand, name in names.items()}
    elif is_volta:
        layouts = {operand: fragments.volta_accumulator_fragment(dtypes[operand]) for operand in "cd"}
        layouts["a"] = fragments.volta_operand_fragment("a", a_layout == "row")
        layouts["b"] = fragments.volta_operand_fragment("b", b_layout == "col")
    else:
        layouts = dict.fromkeys("cd", fragments.accumulator_fragment(m, n))
        layouts |= {
            "a": fragments.operand_fragment(m, k, dtypes["a"]),
            "b": fragments.operand_fragment(n, k, dtypes["b"]),
        }
    a, b, c = (from_registers(machine, op.operands[at], names[each], layouts[each]) for at, each in enumerate("abc", 1))
    multiply = multiplier(machine, op, names["d"], layouts["d"])
    if is_volta:
        a, b = (_four_products(machine, op.operands[at], layouts[each]) for at, each in enumerate("ab", 1))
    return converged(machine, pc, lambda group: multiply(group, a(group.index), b(group.index), c(group.index)))


def _four_products(machine: "Machine", operand: Operand, layout: Fragment) -> Matrices:
    """m8n8k4 is four products. Giving each its own stretch of K makes them one, even if no two share an operand."""
    read, (rows, columns) = machine.registers.vector_reader(operand, "b32"), positions(layout, 4)
    product = (np.arange(WARP_THREADS) >> 2 & 3)[:, None]

    def matrices(threads: Array) -> Array:
        result = np.zeros((len(threads) // WARP_THREADS, 16, 16))
        result[:, rows, 4 * product + columns] = decode(read(threads), "f16").reshape(-1, WARP_THREADS, 4)
        return result

    return matrices


@instruction("wmma.load wmma.store", f"{_ALIGNED} a b c d global shared shared::cta")
def move_tile(machine: "Machine", op: Op, pc: int) -> Action:
    registers, tile, name, is_load = machine.registers, wmma_tile(op), op.modifiers[-1], "load" in op.has
    operand, size = next(each for each in op.modifiers if each in "abcd"), storage(name).itemsize
    word = storage(register_type(name))
    if tile is None:
        raise Unsupported("a wmma without a shape")
    fragment = _wmma_fragment(operand, shape_of(op) or (0, 0, 0), name)
    values = _WMMA_F16_VALUES if operand in "ab" and name == "f16" else fragment.values
    slow, fast = positions(fragment, values)[:: -1 if ("col" in op.has) != (operand == "b") else 1]
    place, held = op.operands[:2][:: -1 if is_load else 1]
    address, stride = registers.address(place), registers.reader((*op.operands[2:], tile.run)[0], "s32")
    if not isinstance(held, list) or len(held) * word.itemsize != values * size:
        raise Unsupported("a fragment with that many registers")
    read, write = registers.vector_reader(held, register_type(name)), registers.vector_writer(held) if is_load else None
    align = min(CORE_ROW_BYTES, tile.run * size)

    def run(group: Group) -> None:
        starts, pitches = (each[group.index].reshape(-1, WARP_THREADS, 1) for each in (address(), stride() * size))
        if (starts % align).any() or (pitches % align).any():
            message = f"{op.name} has an address or a row pitch ({pitches.max()} bytes) that is no multiple of {align}"
            raise Fault(
                Rule.MISALIGNED, op, message, f"align the tile, and pad its rows to a multiple of {align} bytes"
            )
        addresses, threads = (starts + slow * pitches + fast * size).ravel(), group.index.repeat(values)
        if write:
            loaded = machine.accesses.load(op, space_of(op), addresses, threads, size)
            write(group, loaded.reshape(len(group.index), -1).view(word))
        else:
            machine.accesses.store(
                op, space_of(op), addresses, threads, read(group.index).view(np.uint8).reshape(-1, size)
            )

    return converged(machine, pc, run)


@instruction("ldmatrix.m8n8 stmatrix.m8n8", "sync aligned x1 x2 x4 trans shared shared::cta")
def move_core_matrices(machine: "Machine", op: Op, pc: int) -> Action:
    registers, is_load = machine.registers, op.mnemonic == "ldmatrix"
    count = next(each for each in (1, 2, 4) if f"x{each}" in op.has)
    place, held = op.operands[:: -1 if is_load else 1]
    address, read = registers.address(place), registers.vector_reader(held, "b32")
    write = registers.vector_writer(held) if is_load else None
    if (len(held) if isinstance(held, list) else 1) != count:
        raise Unsupported("a fragment with that many registers")
    # Where each lane's values lie among the 16-bit elements of the rows, taken in the order of their addresses.
    rows, columns = positions(fragments.operand_fragment(CORE_ROWS, CORE_ROWS, matrix_type("f16")), 2)
    within = columns * CORE_ROWS + rows if "trans" in op.has else rows * CORE_ROWS + columns
    order = (within[:, None, :] + CORE_ROWS**2 * np.arange(count)[:, None]).ravel()
    holders = 4 * (np.arange(count * CORE_ROWS) % CORE_ROWS) + 1

    def run(group: Group) -> None:
        lanes = group.index.reshape(-1, WARP_THREADS)
        # A row counts as an access by a lane that holds part of it, not by the one that gave its address.
        addresses, threads = address()[lanes[:, : count * CORE_ROWS].ravel()], lanes[:, holders].ravel()
        if write:
            loaded = machine.accesses.load(op, space_of(op), addresses, threads, CORE_ROW_BYTES)
            write(
                group,
                loaded.view(np.uint16).reshape(len(lanes), -1).take(order, axis=1).view(np.uint32).reshape(-1, count),
            )
        else:
            stored = np.empty((len(lanes), len(order)), np.uint16)
            stored[:, order] = read(group.index).view(np.uint16).reshape(len(lanes), -1)
            machine.accesses.store(
                op, space_of(op), addresses, threads, stored.view(np.uint8).reshape(-1, CORE_ROW_BYTES)
            )

    return converged(machine, pc, run)


@instruction("movmatrix.m8n8.trans", "sync aligned")
def transpose(machine: "Machine", op: Op, pc: int) -> Action:
    write, read = machine.registers.writer(op.operands[0]), machine.registers.reader(op.operands[1], "b32")

    def run(group: Group) -> None:
        write(group, read().view(np.uint16).reshape(-1, CORE_ROWS, CORE_ROWS).swapaxes(1, 2).ravel().view(np.uint32))

    return converged(machine, pc, run)
