"""Moves of whole fragments: `wmma.load`, `wmma.store`, `ldmatrix`, `stmatrix` and `movmatrix`."""

from functools import cache

import numpy as np

from tltoolkit.findings import Rule
from tltoolkit.isa import fragments
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS
from tltoolkit.isa.fragments import Fragment
from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.tensor_forms import shape_of, wmma_tile
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Fault, Unsupported
from tltoolkit.sim.fragments import Table, matrix_type, positions, register_type
from tltoolkit.sim.instructions.loads import load_bytes, space_named
from tltoolkit.sim.instructions.requirements import forbid, require_aligned, require_shared, require_uniform, summed
from tltoolkit.sim.rows import Rows
from tltoolkit.sim.scene import Reached
from tltoolkit.sim.table import instruction, last_type, one_of

ALIGNED = "sync aligned m*n*k* row col satfinite"
_WMMA_F16_VALUES = 16
"""A wmma operand of f16 has this many values in each lane, whatever its shape, so some are there twice."""
_WMMA_TILE_ALIGNMENT = 32
"""In bytes, for the largest fragments. The ISA asks it of every row, but rows padded by 16 bytes are the custom."""
_WMMA_SHAPES = {"tf32": [(16, 16, 8)], "f64": [(8, 8, 4)], "s4": [(8, 8, 32)], "u4": [(8, 8, 32)]}
_USUAL_WMMA_SHAPES = [(16, 16, 16), (8, 32, 16), (32, 8, 16)]
_CORE_MATRIX = fragments.operand_fragment(CORE_ROWS, CORE_ROWS, matrix_type("f16"))


def wmma_fragment(operand: str, shape: tuple[int, int, int], name: str) -> Fragment:
    """PTX leaves these layouts open, so any will do that loads, multiplies and stores agree on."""
    m, n, k = shape
    any_shape = [*_USUAL_WMMA_SHAPES, *(each for shapes in _WMMA_SHAPES.values() for each in shapes)]
    if shape not in (_WMMA_SHAPES.get(name, _USUAL_WMMA_SHAPES) if operand in "ab" else any_shape):
        raise Unsupported("this shape")
    if operand in "ab":
        return fragments.operand_fragment(m if operand == "a" else n, k, matrix_type(name))
    return fragments.accumulator_fragment(min(m, 16), n).tiled(-(-m // 16))


def wmma_values(operand: str, shape: tuple[int, int, int], name: str) -> int:
    return _WMMA_F16_VALUES if operand in "ab" and name == "f16" else wmma_fragment(operand, shape, name).values


@instruction("wmma.load", f"{ALIGNED} a b global shared shared::cta", types="f16 bf16 tf32 s8 u8 f64", operands=(2, 3))
@instruction(
    "wmma.load.c wmma.store.d", f"{ALIGNED} global shared shared::cta", types="f16 f32 s32 f64", operands=(2, 3)
)
def move_tile(code: Coder, op: Op) -> None:
    """As ordinary accesses: a whole register at a time if its values are neighbours in memory, else one by one."""
    operand, name, shape, tile = one_of(op, "a b c d"), last_type(op), shape_of(op) or (0, 0, 0), wmma_tile(op)
    fragment, per_register = wmma_fragment(operand, shape, name), matrix_type(name).per_register
    assert tile
    is_load, space, size = "load" in op.has, space_named(op), type_bits(name) // 8
    place, held = op.operands[:2][:: -1 if is_load else 1]
    is_transposed = (one_of(op, "row col") == "col") != (operand == "b")
    lines, along = positions(fragment, fragment.values)[:: -1 if is_transposed else 1]
    step = 1 if is_transposed else per_register

    code.do("converge", numbers=[1])
    start, stride = summed(code, code.address(place, space)), code.raw((*op.operands[2:], tile.run)[0], "s32")
    pitch = code.compute("mul.u32", stride, size)
    fix = "give all lanes the address of the tile's first element, and one stride"
    require_uniform(code, start + stride, "address or stride", fix)
    _require_alignment(code, op, start, pitch, min(CORE_ROW_BYTES, tile.run * size))
    if min(wmma_values(operand, shape, name), tile.run) * size >= _WMMA_TILE_ALIGNMENT:
        fix = f"align the array to {_WMMA_TILE_ALIGNMENT} bytes, and start each tile at a multiple of that"
        require_aligned(code, start, _WMMA_TILE_ALIGNMENT, fix)
    _require_stride(code, stride, tile.run, is_load=is_load)

    def address(value: int) -> Rows:
        offset = code.compute("mad.u32", code.per_lane(lines[:, value]), pitch, code.per_lane(along[:, value] * size))
        return code.compute("add.u64", start, code.resized(offset, 2, is_signed=True)) + code.constant(0)

    count, firsts = wmma_values(operand, shape, name) // per_register, range(0, fragment.values, step)
    if is_load:
        loaded = code.joined([load_bytes(code, address(each), space, step * size) for each in firsts], 8 * step * size)
        code.write_vector(held, loaded * count, register_type(name), count)
    else:
        pieces = code.parted(code.vector(held, register_type(name), count), 8 * step * size, len(firsts))
        for first, piece in zip(firsts, pieces, strict=True):
            code.do("store", address(first), piece, numbers=[code.known.spaces[space], step * size])


def _require_alignment(code: Coder, op: Op, start: Rows, pitch: Rows, alignment: int) -> None:
    def refuse(reached: Reached) -> None:
        message = (
            f"{op.name} has an address or a row pitch ({reached.values[0]} bytes) that is no multiple of {alignment}"
        )
        raise Fault(
            Rule.MISALIGNED, op, message, f"align the tile, and pad its rows to a multiple of {alignment} bytes"
        )

    code.stop_if(code.compute("and.u32", code.compute("or.u32", start[:1], pitch), alignment - 1), refuse, pitch)


def _require_stride(code: Coder, stride: Rows, least: int, *, is_load: bool) -> None:
    """Kernels load with a stride of zero, to repeat a row of biases."""
    is_short = code.compute("lt.s32", stride, least)
    if is_load:
        is_short = code.select(stride, is_short, code.constant(0))
    what = f"has a stride of {{}} elements, below the tile's own {least}"
    forbid(
        code, is_short, what, "give the elements from one row to the next, or one column to the next for .col", stride
    )


@cache
def _halves(*, transposed: bool) -> Table:
    """For each half of a warp's register, where it lies among the 64 elements of a core matrix in memory."""
    rows, columns = positions(_CORE_MATRIX, 2)[:: -1 if transposed else 1]
    return tuple((rows * CORE_ROWS + columns).ravel().tolist())


def _permuted(code: Coder, value: Rows, table: Table) -> Rows:
    is_identity = table == tuple(range(len(table)))
    return (
        value
        if is_identity
        else code.joined([code.compute("permute_halves", (row,), numbers=table) for row in value], 32)
    )


@instruction("ldmatrix.m8n8 stmatrix.m8n8", "sync aligned x1 x2 x4 trans shared shared::cta", types="b16", operands=2)
def move_core_matrices(code: Coder, op: Op) -> None:
    count, space, table = int(one_of(op, "x1 x2 x4")[1]), space_named(op), _halves(transposed="trans" in op.has)
    # A row counts as an access by a lane that holds part of it, not by the one that gave its address.
    numbers = [code.known.spaces[space], *(4 * (row % CORE_ROWS) + 1 for row in range(WARP_THREADS))]
    code.do("converge", numbers=[1])
    address = code.address(op.operands[op.mnemonic == "ldmatrix"], space)
    require_shared(code, address, space, code.per_lane(lane < CORE_ROWS * count for lane in range(WARP_THREADS)))
    if op.mnemonic == "ldmatrix":
        as_they_lie = code.compute("load_chunks", address, words=count, numbers=numbers)
        code.write_vector(op.operands[0], _permuted(code, as_they_lie, table), "b32", count)
    else:
        value = _permuted(code, code.vector(op.operands[1], "b32", count), tuple(np.argsort(table).tolist()))
        code.do("store_chunks", address, value, numbers=numbers)


@instruction("movmatrix.m8n8.trans", "sync aligned", types="b16", operands=2)
def transpose(code: Coder, op: Op) -> None:
    code.do("converge", numbers=[1])
    code.write(op.operands[0], _permuted(code, code.raw(op.operands[1], "b32"), _halves(transposed=True)))
