"""The fragment layouts of `isa` as the tables that the core multiplies by, as `core/instructions/product.h` says."""

from dataclasses import replace
from functools import cache
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from tltoolkit.isa import fragments
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.dtypes import ACCUMULATOR_TYPES, INPUT_TYPES, S8, TF32, DType
from tltoolkit.isa.fragments import Fragment
from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.operands import Operand
from tltoolkit.sim.coder import Coder, elements
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.rows import ZERO, Rows

FACTORS = "f16 bf16 tf32 e4m3 e5m2 s8 u8 s4 u4 f64"
SUMS = "f16 f32 s32 f64"

_TYPES = {each.name: each for each in (*INPUT_TYPES, *ACCUMULATOR_TYPES)}
_TYPES |= {"u8": S8, "s4": replace(S8, bits=4), "u4": replace(S8, bits=4), "f64": TF32}
"""What decides the layout. Like a tf32, an f64 has a register to itself."""

_LONG_RUN = 4

Table = tuple[int, ...]


class Operands(NamedTuple):
    """Some of an operation's rows and numbers."""

    rows: Rows
    numbers: Table


DENSE = Operands((ZERO,), (0, 0, 0))


def matrix_type(name: str) -> DType:
    return _TYPES[name]


def register_type(name: str) -> str:
    return "b64" if name == "f64" else "b32"


@cache
def positions(fragment: Fragment, values: int) -> tuple[Array, Array]:
    """The row and the column of each value of each lane."""
    rows, columns = fragment.position(np.arange(fragment.threads)[:, None], np.arange(values))
    return rows, columns


def numbering(fragment: Fragment) -> Array:
    """For each element of the matrix, the core's number of a value that holds it."""
    numbers, (rows, columns) = np.empty(fragment.shape, np.intp), positions(fragment, fragment.values)
    numbers[rows, columns] = fragment.threads * np.arange(fragment.values) + np.arange(fragment.threads)[:, None]
    return numbers


@cache
def table_of(fragment: Fragment, *, transposed: bool = False, columns: Table = (), rows: Table = ()) -> Table:
    """Optionally with the columns or the rows of the result in another order."""
    numbers = numbering(fragment).T if transposed else numbering(fragment)
    return tuple(numbers[list(rows) or slice(None)][:, list(columns) or slice(None)].ravel().tolist())


@cache
def column_order(fragment: Fragment) -> Table:
    """The columns in the order of their values. Neighbouring lanes then hold neighbours, which the core moves at once.

    A product may take the columns of B and of the accumulator in any order, and K too, as long as both sides agree.
    """
    return tuple(np.argsort(numbering(fragment)[0]).tolist())


@cache
def _packed(table: Table, *, inverted: bool = False) -> Table:
    numbers = np.argsort(table) if inverted else np.array(table)
    run = _LONG_RUN if (np.diff(numbers.reshape(-1, _LONG_RUN)) == 1).all() else 1
    return run, len(table) // run, *numbers[::run].tolist()


def source(code: Coder, operand: Operand, name: str, table: Table, registers: int) -> Operands:
    """The first registers of `operand`, as far as the table reaches. It must have `registers` in all."""
    needed = elements(operand, registers)[: len(table) // WARP_THREADS // matrix_type(name).per_register]
    rows = code.joined([code.raw(each, register_type(name)) for each in needed], 32)
    return Operands(rows, (code.known.elements[name], len(rows), *_packed(table)))


def result(code: Coder, name: str, table: Table) -> Operands:
    """With the table that the accumulator is read by. Its rows are still to be written to the registers."""
    words = len(table) // WARP_THREADS * type_bits(name) // 32
    return Operands(code.scratch(words), (code.known.elements[name], words, *_packed(table, inverted=True)))


def sparsity(
    code: Coder, metadata: Operand, selector: Operand, name: str, k: int, *, is_ordered: bool = False
) -> Operands:
    if not isinstance(selector, int) or not 0 <= selector < 4:
        raise malformed("the sparsity selector must be a constant from 0 to 3")
    pairs = [(0, 1), (2, 3)] if name == "tf32" else (combinations if is_ordered else permutations)(range(4), 2)
    valid = sum(1 << (second << 2 | first) for first, second in pairs)
    return Operands(code.raw(metadata, "b32"), (*_sparsity_tables(type_bits(name), k, selector), valid))


@cache
def _sparsity_tables(bits: int, k: int, selector: int) -> Table:
    """Four bits of metadata say which two quarters of a chunk of A's row are kept."""
    chunk = fragments.sparse_chunk(bits)
    layout = fragments.metadata_fragment(k // chunk, bits)
    givers = layout.threads // 8  # of each four lanes
    if selector >= 4 // givers:
        raise Unsupported(f"the sparsity selector {selector} on this shape")
    nibble, thread = np.divmod(numbering(layout), layout.threads)
    lane = thread // givers * 4 + selector * givers + thread % givers
    chunk_number, within = np.divmod(np.arange(k // 2), chunk // 2)
    quarter = max(chunk // 4, 1)
    places = 32 * lane[:, chunk_number] + 4 * nibble[:, chunk_number] + 2 * (within // quarter)
    choices = (chunk * chunk_number + within % quarter)[:, None] + np.arange(4) * chunk // 4
    return places.size, *places.ravel().tolist(), choices.size, *choices.ravel().tolist()
