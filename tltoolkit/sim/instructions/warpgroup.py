"""`wgmma`, dense and sparse, with matrix descriptors in every swizzle mode, and `setmaxnreg`."""

from tltoolkit.isa import fragments
from tltoolkit.isa.archs import WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.isa.descriptors import CORE_ROWS
from tltoolkit.ptx.layout import type_bits
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.tensor_forms import wgmma_form
from tltoolkit.sim import fragments as tables
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Unsupported, malformed
from tltoolkit.sim.fragments import Operands, column_order, matrix_type, table_of
from tltoolkit.sim.instructions.copies import groups
from tltoolkit.sim.instructions.requirements import require_uniform
from tltoolkit.sim.register_counts import REGISTER_STEP, registers_at_entry
from tltoolkit.sim.table import instruction, one_of

_WARPS = WARPGROUP_THREADS // WARP_THREADS
_FACTORS = "f16 bf16 tf32 e4m3 e5m2 s8 u8"
_ROW_BITS = 256
"""Of what A keeps along K."""
_WIDEST = 256
_REGISTER_COUNTS = range(24, 257, REGISTER_STEP)


@instruction(
    "wgmma.mma_async",
    "sp sync aligned m64n*k* satfinite",
    types=("f16 f32 s32", _FACTORS, _FACTORS),
    operands=range(4, 11),
)
def multiply(code: Coder, op: Op) -> None:
    form, is_sparse = wgmma_form(op), "sp" in op.has
    if form is None or form.n % 8 or form.n > _WIDEST:
        raise Unsupported("this shape")
    (sum_type, a_type, b_type), rows, kept = form.types, form.m // _WARPS, form.k // 2 if is_sparse else form.k
    if {kept * type_bits(a_type), kept * type_bits(b_type)} != {_ROW_BITS} or form.m != 64 or form.k % 2:
        raise Unsupported("this shape")
    d, a, _, *rest = op.operands
    if len(rest) < 1 + 2 * is_sparse:
        raise malformed(f"it has {len(op.operands)}")
    accumulates, *scales = rest[2 * is_sparse :]

    def in_shared(operand: int, name: str, k: int) -> Operands:
        descriptor = code.raw(op.operands[1 + operand], "b64")
        fix = "give all threads of the warpgroup the descriptor of the whole tile; each warp finds its own rows"
        require_uniform(code, descriptor, f"descriptor of {'AB'[operand]}", fix, _WARPS)
        return Operands(descriptor, (code.known.elements[name], form.k_major[operand], k))

    code.do("converge", numbers=[_WARPS])
    layout = fragments.accumulator_fragment(rows, form.n)
    table = table_of(layout, columns=column_order(layout))
    registers = len(table) // WARP_THREADS // matrix_type(sum_type).per_register
    result, parts = tables.result(code, sum_type, table), [tables.source(code, d, sum_type, table, registers)]
    parts.append(Operands((), (isinstance(a, list),)))
    if isinstance(a, list):
        parts.append(
            tables.source(code, a, a_type, table_of(fragments.operand_fragment(rows, kept, matrix_type(a_type))), 4)
        )
    else:
        parts.append(in_shared(0, a_type, kept))
    parts.append(in_shared(1, b_type, form.k))
    parts.append(tables.sparsity(code, rest[0], rest[1], a_type, form.k) if is_sparse else tables.DENSE)
    parts.append(
        Operands(code.raw(accumulates, "pred"), (scales[:2].count(-1) == 1, *column_order(layout)[:CORE_ROWS]))
    )
    numbers = [
        rows,
        form.n,
        kept,
        "satfinite" in op.has,
        *result.numbers,
        *(each for part in parts for each in part.numbers),
    ]
    code.compute("wgmma", *(each.rows for each in parts), into=result.rows, numbers=numbers)
    code.write_vector(d, result.rows, "b32", registers)


@instruction("wgmma.fence", "sync aligned", operands=0)
def fence(code: Coder, _: Op) -> None:
    code.do("converge", numbers=[_WARPS])
    code.do("fence_wgmma")


@instruction("wgmma.commit_group", "sync aligned", operands=0)
@instruction("wgmma.wait_group", "sync aligned", operands=1)
def order(code: Coder, op: Op) -> None:
    code.do("converge", numbers=[_WARPS])
    groups(code, op)


@instruction("setmaxnreg", "inc dec sync aligned", types="u32", operands=1)
def change_registers(code: Coder, op: Op) -> None:
    (count,) = op.operands
    if not isinstance(count, int) or count not in _REGISTER_COUNTS:
        raise malformed("the count must be a constant multiple of 8, from 24 to 256")
    code.do("converge", numbers=[1])
    code.do("setmaxnreg", numbers=[count, one_of(op, "inc dec") == "inc", registers_at_entry(code.linked) or 0])
