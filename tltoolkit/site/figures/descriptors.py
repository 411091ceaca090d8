"""wgmma's matrix descriptor, and the tile of core matrices that it describes. Both show A of one real kernel."""

from functools import reduce
from itertools import product
from operator import or_
from typing import NamedTuple

from tltoolkit.isa.archs import RESERVED_SHARED_BYTES, VECTOR_BYTES
from tltoolkit.isa.descriptors import (
    CORE_ROW_BYTES,
    CORE_ROWS,
    DESCRIPTOR_ADDRESS_MASK,
    DESCRIPTOR_UNIT_BITS,
    TENSOR_MAP_SWIZZLES,
    Descriptor,
    descriptor_layout_bits,
)
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.site.figures import ways
from tltoolkit.site.figures.drawing import LINE, WIDTH, Box, Drawing, Tone, figure
from tltoolkit.stages.selection import Plan

_BITS = 64
_CORE_BYTES = CORE_ROWS * CORE_ROW_BYTES
_STRIP_PADDING = VECTOR_BYTES
"""`kernels/schedule.py` adds it. A test holds the descriptor against the kernel's."""
_BASE_OFFSET_MASK = 0b111 << 49
"""From the PTX ISA. `isa/` does not have this field, since it is zero in all our kernels."""
_LEADING, _STRIDE = Tone.ORANGE, Tone.GREEN


class Field(NamedTuple):
    name: str
    mask: int
    tone: Tone
    meaning: str

    @property
    def lowest(self) -> int:
        return (self.mask & -self.mask).bit_length() - 1

    @property
    def highest(self) -> int:
        return self.mask.bit_length() - 1


def example() -> Plan:
    return ways.example(TensorPath.WGMMA, "16")


def descriptor_of_a(chosen: Plan) -> int:
    """A lies in padded strips, at the start of the block's shared memory, behind what the driver reserves."""
    strip_bytes = chosen.instruction.m * CORE_ROW_BYTES + _STRIP_PADDING
    layout = descriptor_layout_bits(strip_bytes, _CORE_BYTES, 0)
    return RESERVED_SHARED_BYTES >> DESCRIPTOR_UNIT_BITS | layout


def fields(decoded: Descriptor) -> list[Field]:
    """Each mask is what the encoder makes of a field with every bit set."""
    full, (_, *widths) = DESCRIPTOR_ADDRESS_MASK, TENSOR_MAP_SWIZZLES
    swizzles = {descriptor_layout_bits(0, 0, width): width for width in widths}
    choices = ", ".join(f"{bits // min(swizzles)} is {swizzles[bits]}" for bits in sorted(swizzles))
    return [
        Field("Swizzle", reduce(or_, swizzles), Tone.PURPLE, f"0 is none, {choices} bytes."),
        Field("Base offset", _BASE_OFFSET_MASK, Tone.YELLOW, "Only for a swizzled tile that is not aligned."),
        Field(
            "Stride offset",
            descriptor_layout_bits(0, full, 0),
            _STRIDE,
            f"{decoded.stride_bytes} bytes to the next core matrix along M.",
        ),
        Field(
            "Leading offset",
            descriptor_layout_bits(full, 0, 0),
            _LEADING,
            f"{decoded.leading_bytes} bytes to the next core matrix along K.",
        ),
        Field(
            "Start address",
            full >> DESCRIPTOR_UNIT_BITS,
            Tone.BLUE,
            f"The tile starts at byte {decoded.start} of shared memory.",
        ),
    ]


def descriptor_figure() -> str:
    chosen = example()
    bits = descriptor_of_a(chosen)
    drawing = Drawing(f"The fields of the matrix descriptor {bits:#018x}")
    drawing.text(WIDTH / 2, 8, f"`{bits:#018x}`", style="bold")
    drawing.text(0, 22, f"bit {_BITS - 1}", "start")
    drawing.text(WIDTH, 22, "bit 0", "end")
    word = drawing.rect(Box(0, 32, WIDTH, 28), "outline")
    for field in fields(Descriptor.decode(bits)):
        value, first = str((bits & field.mask) >> field.lowest), word.cell((1, _BITS), 0, _BITS - 1 - field.highest)
        drawing.cell(first._replace(width=first.width * field.mask.bit_count()), value, f"{field.tone} strong")
        top = drawing.bottom + 12
        drawing.cell(Box(0, top + 2, 32, 2 * LINE - 4), value, f"{field.tone} strong")
        drawing.paragraph(42, top, WIDTH - 42, f"{field.name}, bits {field.highest} to {field.lowest}", field.meaning)
    return figure(
        f"The descriptor of A in our {chosen.gemm.shape} {chosen.gemm.dtype} kernel for {chosen.target}. The address"
        f" and the two offsets count in units of {1 << DESCRIPTOR_UNIT_BITS} bytes, so multiply their fields by"
        f" {1 << DESCRIPTOR_UNIT_BITS}. The blank bits are unused.",
        drawing,
    )


def core_matrices_figure() -> str:
    chosen = example()
    instruction, decoded = chosen.instruction, Descriptor.decode(descriptor_of_a(chosen))
    size = instruction.dtype.bytes
    per_row = CORE_ROW_BYTES // size
    shape = down, across = instruction.m // CORE_ROWS, instruction.k // per_row
    tones = (Tone.BLUE, Tone.PURPLE)

    def offset(row: int, k: int) -> int:
        return int(decoded.offset(row, k, size, k_major=True))

    drawing = Drawing("A tile cut into core matrices, with the byte at which each starts")
    tile, memory_top = Box(72, 62, 116, 30 * down), 62 + 30 * down + 34
    memory, per_byte = Box(0, memory_top, WIDTH, 24), WIDTH / (across * decoded.leading_bytes)
    drawing.paragraph(0, 0, WIDTH, f"A's tile: {instruction.m} rows (M) by {instruction.k} columns (K)")
    drawing.paragraph(0, memory_top - 20, WIDTH, "The same core matrices in shared memory")
    for row, strip in product(range(down), range(across)):
        start, tone = offset(row * CORE_ROWS, strip * per_row), tones[strip % len(tones)]
        drawing.cell(tile.cell(shape, row, strip), str(start), tone)
        stored = drawing.rect(memory._replace(x=start * per_byte, width=_CORE_BYTES * per_byte), tone)
        if row == 0:
            drawing.text(stored.x, memory.bottom + 10, f"strip {strip}, from byte {start}", "start")

    first, beside, below = tile.cell(shape, 0, 0), tile.cell(shape, 0, 1), tile.cell(shape, 1, 0)
    above, left = tile.y - 16, tile.x - 16
    over = (first.centre_x, tile.y), (first.centre_x, above), (beside.centre_x, above), (beside.centre_x, tile.y)
    drawing.arrow(*over, style=f"{_LEADING} coloured")
    drawing.text(tile.centre_x, above - 10, f"leading offset: {decoded.leading_bytes}")
    around = (tile.x, first.centre_y), (left, first.centre_y), (left, below.centre_y), (tile.x, below.centre_y)
    drawing.arrow(*around, style=f"{_STRIDE} coloured")
    for number, line in enumerate(("stride", "offset:", str(decoded.stride_bytes))):
        drawing.text(left - 6, below.y + (number - 1) * LINE, line, "end")

    enlarged = tile.cell(shape, down // 2, across - 1)
    core = Box(228, enlarged.centre_y - CORE_ROWS * 9, WIDTH - 228, CORE_ROWS * 18)
    drawing.paragraph(
        core.x,
        core.y - 2 * LINE - 4,
        core.width + 6,
        "One core matrix",
        f"{CORE_ROWS} rows of {per_row} {instruction.dtype}",
    )
    for row in range(CORE_ROWS):
        start = offset(down // 2 * CORE_ROWS + row, (across - 1) * per_row)
        label = f"{start} to {start + CORE_ROW_BYTES - 1}"
        drawing.cell(core.cell((CORE_ROWS, 1), row, 0), label, tones[(across - 1) % len(tones)])
    drawing.line((enlarged.right, enlarged.y), (core.x, core.y), style="dashed")
    drawing.line((enlarged.right, enlarged.bottom), (core.x, core.bottom), style="dashed")
    return figure(
        f"How A lies in shared memory in our {chosen.gemm.shape} kernel, where zeros fill it up to a wgmma's"
        f" {instruction.m} rows. Numbers are bytes from the start of the tile. A core matrix is {CORE_ROWS} rows of"
        f" {CORE_ROW_BYTES} bytes, stored one after another. We store a whole column of core matrices, a strip, then"
        f" {_STRIP_PADDING} bytes of padding against bank conflicts. The descriptor's two offsets tell wgmma how far it"
        " is from one core matrix to the next.",
        drawing,
    )
