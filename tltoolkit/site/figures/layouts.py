"""The layouts of `isa/` as tables of cells: fragments, ldmatrix and swizzles."""

from collections.abc import Callable
from itertools import product

from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS, TENSOR_MAP_SWIZZLES, swizzled_chunk
from tltoolkit.isa.dtypes import F16, F32, S8, TF32
from tltoolkit.isa.fragments import Fragment, operand_fragment
from tltoolkit.isa.instructions import INSTRUCTIONS, TensorPath, find_instructions
from tltoolkit.site import markup
from tltoolkit.site.figures import one_lane
from tltoolkit.site.figures.drawing import LINE, Box, Drawing, Tone, figure, text_width

_CELL_HEIGHT, _AXIS = 18, 20
_MOST_ROWS, _MOST_COLUMNS = 16, 8
"""Of one drawing, so that it fits on a phone. A larger table is cut into pieces."""

Cell = tuple[str, str]
"""A label and its style."""
_AXES = {"A": ("m =", "k ="), "B": ("n =", "k ="), "C": ("m =", "n =")}
"""What the title of a piece calls an operand's rows and columns."""
_LANE_COLOURS = "A colour is a lane's place among four neighbours: lanes 0, 4, 8 and so on share one."


def _tone(number: int) -> Tone:
    return list(Tone)[number % len(Tone)]


def grid(name: str, shape: tuple[int, int], cell: Callable[[int, int], Cell]) -> list[Drawing]:
    """The pieces of a table. Each says which rows or columns it has, unless it has them all."""
    cells = {place: cell(*place) for place in product(*map(range, shape))}
    width = max(28, 8 + round(max(text_width(label) for label, _ in cells.values())))
    pieces = (
        [range(first, min(first + most, extent)) for first in range(0, extent, most)]
        for extent, most in zip(shape, (_MOST_ROWS, _MOST_COLUMNS), strict=True)
    )
    drawings = []
    for rows, cols in product(*pieces):
        spans = zip(_AXES.get(name, ("rows", "columns")), (rows, cols), shape, strict=True)
        title = ", ".join([name, *(f"{axis} {at[0]} to {at[-1]}" for axis, at, extent in spans if len(at) < extent)])
        drawing = Drawing(title, _AXIS + max(len(cols) * width, 1.1 * text_width(title)))
        drawing.text(_AXIS, LINE / 2, title, "start", "bold")
        table, size = Box(_AXIS, LINE + _AXIS, len(cols) * width, len(rows) * _CELL_HEIGHT), (len(rows), len(cols))
        for down, row in enumerate(rows):
            drawing.text(_AXIS - 4, table.cell(size, down, 0).centre_y, str(row), "end", "italic")
        for across, col in enumerate(cols):
            drawing.text(table.cell(size, 0, across).centre_x, table.y - LINE / 2 - 1, str(col), style="italic")
        for (down, row), (across, col) in product(enumerate(rows), enumerate(cols)):
            label, style = cells[row, col]
            drawing.cell(table.cell(size, down, across), label, f"tiled {style}")
        drawings.append(drawing)
    return drawings


def fragment_grid(name: str, fragment: Fragment, style: Callable[[int, int], str]) -> list[Drawing]:
    """Each cell is `thread:value`, or lists the threads if several hold the element. `style` takes those two."""
    holders: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for holder in product(range(fragment.threads), range(fragment.values)):
        holders.setdefault(fragment.position(*holder), []).append(holder)

    def cell(row: int, col: int) -> Cell:
        threads, value = [thread for thread, _ in holders[row, col]], holders[row, col][0][1]
        return f"{','.join(map(str, threads))}:{value}", style(threads[0], value)

    return grid(name, fragment.shape, cell)


def _by_lane(thread: int, _value: int) -> str:
    return _tone(thread % 4)


def worked_cell() -> str:
    """One cell of A read out in words, and the table with that cell and the lane's others marked."""
    instruction, lane, value = one_lane.example().instruction, one_lane.LANE, 3
    fragment, packed = instruction.fragment("a"), instruction.dtype.per_register
    (row, col), (rows, cols), (register, half) = fragment.position(lane, value), fragment.shape, divmod(value, packed)

    def style(*holder: int) -> str:
        return (
            f"{Tone.ORANGE} strong"
            if holder == (lane, value)
            else f"{Tone.BLUE} strong"
            if holder[0] == lane
            else Tone.GREY
        )

    return markup.paragraphs(
        f"Take the A operand of `mma.sync.{instruction.shape_name}` on {instruction.dtype}. It is a {rows} x {cols}"
        f" matrix, so each of the {fragment.threads} lanes holds {fragment.values} of its elements. We call them the"
        f" lane's *values*, and number them from 0. A 32-bit register has room for {packed} of them, so values 0 and 1"
        " share the lane's first register, values 2 and 3 its second, and so on.",
        f"Now find row {row}, column {col} in the picture: the orange cell. It reads `{lane}:{value}`, which means that"
        f" `A[{row}][{col}]` is value {value} of lane {lane}. That is the {('low', 'high')[half]} half"
        f" of the {('first', 'second', 'third', 'fourth')[register]} of the {fragment.values // packed} registers"
        " that the lane passes for A.",
        figure(
            f"A of `{instruction.shape_name}`, in two halves, with M down and K across. Each cell reads `lane:value`."
            f" The blue cells and the orange one are all that lane {lane} holds.",
            *fragment_grid("A", fragment, style),
        ),
    )


def mma_figures() -> str:
    tabs = []
    for dtype, shape in ((F16, "m16n8k16"), (TF32, "m16n8k8"), (S8, "m16n8k32"), (F16, "m8n8k4")):
        instruction = next(each for each in INSTRUCTIONS if (each.dtype, each.shape_name) == (dtype, shape))
        figures = []
        for name, held, axes in (
            ("A", dtype, "M down and K across"),
            ("B", dtype, "N down and K across"),
            ("C", instruction.acc, "M down and N across"),
        ):
            fragment = instruction.fragment(name.lower())
            caption = (
                f"{name} is {' x '.join(map(str, fragment.shape))}, with {axes}. Each lane holds {fragment.values}"
                f" {held} values, {held.per_register} to a register. {_LANE_COLOURS}"
            )
            figures.append(figure(caption, *fragment_grid(name, fragment, _by_lane)))
        tabs.append(markup.nested(f'=== "{shape} {dtype}"', *figures))
    return markup.paragraphs(*tabs)


def ldmatrix_figures() -> str:
    loaded, packed = one_lane.example().instruction.fragment("a"), F16.per_register
    per_row, lanes = CORE_ROW_BYTES // F16.bytes, {}
    for lane in range(loaded.threads):
        row, col = one_lane.addressed_row(loaded, F16, lane)
        lanes[row, col // per_row] = lane
    one = operand_fragment(CORE_ROWS, per_row, F16)
    transposed = Fragment(
        *(
            tuple(each._replace(rows=each.cols, cols=each.rows) for each in digits)
            for digits in (one.thread_digits, one.value_digits)
        )
    )
    rows, cols = loaded.shape
    return markup.paragraphs(
        figure(
            f"What goes into `ldmatrix.x4`. Each cell is {CORE_ROW_BYTES} bytes of a {rows} x {cols} {F16} tile, and"
            f" names the lane that gives their address. Each colour is one {CORE_ROWS} x {per_row} matrix.",
            *grid(
                "Who gives the address",
                (rows, cols // per_row),
                lambda *at: (f"from lane {lanes[at]}", _tone(lanes[at] // CORE_ROWS)),
            ),
        ),
        figure(
            f"What comes out, as `lane:value`. Each colour is again one {CORE_ROWS} x {per_row} matrix, which fills one"
            " register of every lane.",
            *fragment_grid("Who receives", loaded, lambda _, value: _tone(value // packed)),
        ),
        figure(
            "One matrix as it lies in memory, loaded in both ways. A cell reads `lane:value`. With `.trans` a lane"
            f" receives two elements of a column, not of a row. {_LANE_COLOURS}",
            *fragment_grid("Without .trans", one, _by_lane),
            *fragment_grid("With .trans", transposed, _by_lane),
        ),
    )


def wgmma_figure() -> str:
    narrowest = min(find_instructions(TensorPath.WGMMA, F16, F32), key=lambda each: each.n)
    return figure(
        f"The {narrowest.acc} accumulator of `{narrowest.shape_name}`, with M down and N across. A cell reads"
        " `thread:value`, and each colour is one warp.",
        *fragment_grid("C", narrowest.fragment("c"), lambda thread, _: _tone(thread // WARP_THREADS)),
    )


def swizzle_figure() -> str:
    def table(width: int) -> list[Drawing]:
        shape = CORE_ROWS, width // CORE_ROW_BYTES
        stored = {(row, swizzled_chunk(row, chunk, width)): chunk for row, chunk in product(*map(range, shape))}
        return grid(f"{width}-byte swizzle", shape, lambda *at: (str(stored[at]), _tone(stored[at])))

    return figure(
        f"Each cell is {CORE_ROW_BYTES} bytes of shared memory. Its number and colour say which chunk of the row is"
        " stored there. Follow chunk 0 down the rows to see it move.",
        *(drawing for width in reversed(TENSOR_MAP_SWIZZLES[1:]) for drawing in table(width)),
    )
