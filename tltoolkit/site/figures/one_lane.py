"""What one lane holds of a 16x16x16 multiply, and what it hands to each `mma.sync`."""

from typing import NamedTuple

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS
from tltoolkit.isa.dtypes import DType
from tltoolkit.isa.fragments import Fragment
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.site.figures.drawing import LINE, Box, Drawing, Tone, figure
from tltoolkit.stages.selection import Plan, plan

LANE = 5
"""The lane that the walk-through follows."""
_CELL, _AXIS, _WIDTH = 18, 20, 308


class Held(NamedTuple):
    """One matrix in the registers of a warp."""

    name: str
    axes: str
    tone: Tone
    dtype: DType
    one: Fragment
    """What a single instruction takes."""
    whole: Fragment


def example() -> Plan:
    return plan(Gemm.parse("16"), parse_arch("sm_89"), TensorPath.MMA)


def matrices(chosen: Plan) -> tuple[Held, Held, Held]:
    gemm, instruction = chosen.gemm, chosen.instruction
    down, across = gemm.shape.m // instruction.m, gemm.shape.n // instruction.n
    a, b, c = map(instruction.fragment, "abc")
    return (
        Held("A", "M down, K across", Tone.BLUE, gemm.dtype, a, a.tiled(down)),
        Held("B", "N down, K across", Tone.ORANGE, gemm.dtype, b, b.tiled(across)),
        Held("C", "M down, N across", Tone.GREEN, gemm.acc, c, c.tiled(down, across)),
    )


def addressed_row(loaded: Fragment, dtype: DType, lane: int) -> tuple[int, int]:
    """Where the 16 bytes start whose address a lane gives to `ldmatrix.x4`. Eight lanes serve each register."""
    row, col = loaded.position(0, lane // CORE_ROWS * dtype.per_register)
    return row + lane % CORE_ROWS, col


def _matrix(held: Held, *, is_loaded: bool) -> Drawing:
    shape = rows, cols = held.whole.shape
    places = [held.whole.position(LANE, value) for value in range(held.whole.values)]
    drawing = Drawing(f"Lane {LANE} holds these rows and columns of {held.name}: {str(places)[1:-1]}", _WIDTH)
    top = drawing.paragraph(_AXIS, 0, _WIDTH, f"{held.name}: {held.axes}") + _AXIS
    whole = Box(_AXIS, top, cols * _CELL, rows * _CELL)
    drawing.rule(whole, shape)
    drawing.rule(whole, (rows // held.one.shape[0], cols // held.one.shape[1]), "thick")
    drawing.rect(whole, "outline")
    for row in range(rows):
        drawing.text(_AXIS - 4, whole.cell(shape, row, 0).centre_y, str(row), "end")
    for col in range(cols):
        drawing.text(whole.cell(shape, 0, col).centre_x, top - LINE / 2 - 1, str(col))
    for value, place in enumerate(places):
        drawing.cell(whole.cell(shape, *place), str(value), f"{held.tone} strong")
    if is_loaded:
        row_width = CORE_ROW_BYTES // held.dtype.bytes * _CELL
        addressed = whole.cell(shape, *addressed_row(held.whole, held.dtype, LANE))._replace(width=row_width)
        drawing.cell(addressed, f"lane {LANE} gives this address", f"{Tone.PURPLE} opaque")
    return drawing


def _registers(a: Held, b: Held, c: Held) -> Drawing:
    drawing = Drawing(f"The values that lane {LANE} hands to each mma.sync", _WIDTH)
    drawing.paragraph(_AXIS, 0, _WIDTH - _AXIS, f"Lane {LANE}'s registers", "Each box is one 32-bit register.")
    for number in range(c.whole.values // c.one.values):
        first = number * c.one.shape[1]
        title = f"`mma.sync` {number + 1}: columns {first} to {first + c.one.shape[1] - 1} of C"
        top = drawing.paragraph(_AXIS, drawing.bottom + LINE, _WIDTH - _AXIS, detail=title) + 6
        for held in (a, b, c):
            start, packed = number * held.one.values % held.whole.values, held.dtype.per_register
            drawing.text(_AXIS, top + 12, held.name, "start", "bold")
            for register in range(held.one.values // packed):
                values = ", ".join(str(start + register * packed + each) for each in range(packed))
                drawing.cell(Box(2 * _AXIS + 54 * register, top, 48, 24), values, f"{held.tone} strong round")
            top += 30
    return drawing


def lane_figure() -> str:
    chosen = example()
    a, b, c = matrices(chosen)
    return figure(
        f"What lane {LANE} holds of a {chosen.gemm.shape} multiply. A number in a cell is the element's place among the"
        f" lane's values. The thick lines divide B and C between the two `{chosen.instruction.shape_name}`"
        f" instructions, which both use all of A. The purple row is the {CORE_ROW_BYTES} bytes of shared memory whose"
        f" address lane {LANE} gives to `ldmatrix`: other lanes receive them.",
        _matrix(a, is_loaded=True),
        _matrix(b, is_loaded=True),
        _matrix(c, is_loaded=False),
        _registers(a, b, c),
    )
