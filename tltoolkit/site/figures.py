"""Draw the layouts of `isa/` as inline SVG."""

from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING

from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS, TENSOR_MAP_SWIZZLES, swizzled_chunk
from tltoolkit.isa.dtypes import F16, F32, S8, TF32
from tltoolkit.isa.fragments import Fragment, accumulator_fragment, operand_fragment
from tltoolkit.isa.instructions import INSTRUCTIONS
from tltoolkit.site import markup

if TYPE_CHECKING:
    from tltoolkit.site.material import Material

_CELL_HEIGHT, _MARGIN = 18, 22
Cell = tuple[str, int]
"""A label, and the number of its colour."""


def grid(caption: str, shape: tuple[int, int], cell: Callable[[int, int], Cell]) -> str:
    cells = {position: cell(*position) for position in product(*map(range, shape))}
    width = 8 + 6 * max(len(label) for label, _ in cells.values())
    parts = [f'<text x="{_MARGIN + (col + 0.5) * width}" y="12" class="axis">{col}</text>' for col in range(shape[1])]
    parts += [f'<text x="10" y="{(row + 1.7) * _CELL_HEIGHT:g}" class="axis">{row}</text>' for row in range(shape[0])]
    for (row, col), (label, colour) in cells.items():
        x, y = _MARGIN + col * width, (row + 1) * _CELL_HEIGHT
        parts.append(f'<rect x="{x}" y="{y}" width="{width}" height="{_CELL_HEIGHT}" class="c{colour % 8}"/>')
        parts.append(f'<text x="{x + width / 2:g}" y="{y + 13}">{label}</text>')
    size = f'width="{_MARGIN + shape[1] * width + 1}" height="{(shape[0] + 1) * _CELL_HEIGHT + 1}"'
    picture = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" aria-label="{caption}">{"".join(parts)}</svg>'
    return f'<div class="layout"><p>{caption}</p><div>{picture}</div></div>'


def fragment_figure(
    caption: str, fragment: Fragment, colour: Callable[[int, int], int] = lambda thread, _: thread % 4
) -> str:
    """Each cell is `thread:value`, or lists the threads if several hold the element."""
    holders: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for holder in product(range(fragment.threads), range(fragment.values)):
        holders.setdefault(fragment.position(*holder), []).append(holder)

    def cell(row: int, col: int) -> Cell:
        threads, value = [thread for thread, _ in holders[row, col]], holders[row, col][0][1]
        return f"{','.join(map(str, threads))}:{value}", colour(threads[0], value)

    return grid(caption, fragment.shape, cell)


def mma_figures() -> str:
    tabs = []
    for dtype, shape in ((F16, "m16n8k16"), (TF32, "m16n8k8"), (S8, "m16n8k32"), (F16, "m8n8k4")):
        instruction = next(each for each in INSTRUCTIONS if (each.dtype, each.shape_name) == (dtype, shape))
        captions = {
            "a": "A: M down, K across",
            "b": "B: N down, K across",
            "c": f"Accumulator ({instruction.acc}): M down, N across",
        }
        pictures = (fragment_figure(caption, instruction.fragment(operand)) for operand, caption in captions.items())
        tabs.append(markup.nested(f'=== "{shape} {dtype}"', *pictures))
    return markup.paragraphs(*tabs)


def ldmatrix_figures() -> str:
    loaded = operand_fragment(16, 16, F16)
    packed = F16.per_register
    lanes = {}
    for lane in range(loaded.threads):
        row, col = loaded.position(0, lane // CORE_ROWS * packed)
        lanes[row + lane % CORE_ROWS, col * F16.bytes // CORE_ROW_BYTES] = lane
    one = operand_fragment(CORE_ROWS, CORE_ROWS, F16)
    transposed = Fragment(
        *(
            tuple(each._replace(rows=each.cols, cols=each.rows) for each in digits)
            for digits in (one.thread_digits, one.value_digits)
        )
    )
    return markup.paragraphs(
        grid(
            "x4: which lane gives the address of each 16-byte row",
            (16, 2),
            lambda *at: (f"lane {lanes[at]}", lanes[at] // CORE_ROWS),
        ),
        fragment_figure(
            "x4: who receives each element; a colour is a register", loaded, lambda _, value: value // packed
        ),
        fragment_figure("x1.trans: who receives each element of the matrix in memory", transposed),
    )


def wgmma_figure() -> str:
    caption = f"The {F32} accumulator of m64n16: a colour is a warp"
    return fragment_figure(caption, accumulator_fragment(64, 16), lambda thread, _: thread // 32)


def swizzle_figures() -> str:
    def figure(width: int) -> str:
        chunks = width // CORE_ROW_BYTES
        stored = {
            (row, swizzled_chunk(row, chunk, width)): chunk for row, chunk in product(range(CORE_ROWS), range(chunks))
        }
        return grid(f"{width}-byte swizzle", (CORE_ROWS, chunks), lambda *at: (f"{stored[at]:>3}", stored[at]))

    return markup.paragraphs(*map(figure, reversed(TENSOR_MAP_SWIZZLES[1:])))


def parts(material: "Material") -> markup.Parts:
    return {
        "mma fragments": mma_figures,
        "ldmatrix": ldmatrix_figures,
        "wgmma fragment": wgmma_figure,
        "swizzles": swizzle_figures,
    }
