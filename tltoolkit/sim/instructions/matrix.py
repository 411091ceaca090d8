"""`mma`, dense and sparse, and `wmma.mma`."""

from functools import cache

import numpy as np

from tltoolkit.isa import fragments
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.ptx.layout import type_bits, types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.tensor_forms import shape_of
from tltoolkit.sim import fragments as tables
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.fragments import FACTORS, SUMS, Table, column_order, matrix_type, table_of
from tltoolkit.sim.instructions.tiles import ALIGNED, wmma_fragment, wmma_values
from tltoolkit.sim.table import instruction

_ALL_TYPES = (SUMS, FACTORS, FACTORS, SUMS)
_SPARSE = "sp sp::ordered_metadata"
_VOLTA_PRODUCTS = 4


@instruction("mma", f"{ALIGNED} rn {_SPARSE}", types=_ALL_TYPES, operands=(4, 6))
@instruction("wmma.mma", f"{ALIGNED} rn", types=_ALL_TYPES, operands=4)
@instruction("wmma.mma", ALIGNED, types=("f16 f32", "f16 f32"), operands=4)
def multiply(code: Coder, op: Op) -> None:
    types, (m, n, k), is_sparse = types_in(op.modifiers), shape_of(op) or (0, 0, 0), "sp" in op.has
    names = dict(zip("dabc", types if len(types) == 4 else (types[0], "f16", "f16", types[1]), strict=True))
    layouts, kept = tuple(each for each in op.modifiers if each in ("row", "col")), k // 2 if is_sparse else k
    if len(op.operands) != 4 + 2 * is_sparse:
        raise malformed(f"it has {len(op.operands)}")
    if len(layouts) != 2 or type_bits(names["a"]) != type_bits(names["b"]):
        raise Unsupported("this form")

    found, registers = _tables(op.mnemonic, (m, n, k), tuple(names.items()), layouts, is_sparse)

    code.do("converge", numbers=[1])
    d = tables.result(code, names["d"], found["d"])
    parts = [
        tables.source(code, op.operands[at], names[each], found[each], registers[each])
        for at, each in enumerate("abc", 1)
    ]
    if is_sparse:
        is_ordered = "sp::ordered_metadata" in op.modifiers
        parts.append(tables.sparsity(code, op.operands[4], op.operands[5], names["a"], k, is_ordered=is_ordered))
    else:
        parts.append(tables.DENSE)
    numbers = [m, n, kept, "satfinite" in op.has, *d.numbers, *(number for each in parts for number in each.numbers)]
    code.compute("mma", *(each.rows for each in parts), into=d.rows, numbers=numbers)
    code.write_vector(op.operands[0], d.rows, tables.register_type(names["d"]), registers["d"])


@cache
def _tables(
    mnemonic: str,
    shape: tuple[int, int, int],
    types: tuple[tuple[str, str], ...],
    layouts: tuple[str, ...],
    is_sparse: bool,
) -> tuple[dict[str, Table], dict[str, int]]:
    """By operand: its table, and how many registers it has."""
    (m, n, k), names = shape, dict(types)
    if mnemonic == "mma" and (shape, names["a"], is_sparse) == ((8, 8, 4), "f16", False):
        found = {each: _volta_table(each, name, layouts) for each, name in types}
    else:
        if mnemonic == "wmma":
            a, b, c = (wmma_fragment(each, shape, names[each]) for each in "abc")
        else:
            kept = k // 2 if is_sparse else k
            _require_shape(m, n, kept, names["a"], is_sparse)
            a, b = (fragments.operand_fragment(*each, matrix_type(names["a"])) for each in ((m, kept), (n, k)))
            c = fragments.accumulator_fragment(m, n)
        along_k, along_n = () if is_sparse else column_order(a), column_order(c)
        found = dict.fromkeys("cd", table_of(c, columns=along_n))
        found |= {"a": table_of(a, columns=along_k), "b": table_of(b, transposed=True, columns=along_n, rows=along_k)}
    values = {
        each: wmma_values(each, shape, name) if mnemonic == "wmma" else len(found[each]) // WARP_THREADS
        for each, name in types
    }
    return found, {each: values[each] // matrix_type(name).per_register for each, name in types}


def _require_shape(m: int, n: int, kept: int, name: str, is_sparse: bool) -> None:
    """Along K, a row of A takes one or two registers in each of four lanes, or four of f64."""
    registers = kept / (4 * matrix_type(name).per_register)
    is_possible = registers in (1, 2) or (registers == 4 and name == "f64")
    if m not in (8, 16) or n != 8 or not is_possible or (is_sparse and (m != 16 or name == "f64")):
        raise Unsupported("this shape")


@cache
def _volta_table(operand: str, name: str, layouts: tuple[str, ...]) -> Table:
    """m8n8k4 is four products, each within the lanes that agree in bits 2 and 3."""
    if operand in "ab":
        fragment = fragments.volta_operand_fragment(
            operand, layouts[0] == "row" if operand == "a" else layouts[1] == "col"
        )
    elif name in ("f16", "f32"):
        fragment = fragments.volta_accumulator_fragment(matrix_type(name))
    else:
        raise Unsupported("this form")
    (rows, columns), lanes = tables.positions(fragment, fragment.values), np.arange(WARP_THREADS)[:, None]
    numbers = np.empty((_VOLTA_PRODUCTS, 8, 4 if operand in "ab" else 8), np.intp)
    numbers[lanes >> 2 & 3, rows % 8, columns % 8] = WARP_THREADS * np.arange(fragment.values) + lanes
    return tuple((numbers.swapaxes(1, 2) if operand == "b" else numbers).ravel().tolist())
