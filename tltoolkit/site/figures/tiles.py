"""How a real plan cuts C: into block tiles, warp tiles, instruction tiles and one lane's elements."""

from itertools import pairwise

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.site.figures.drawing import WIDTH, Box, Drawing, Tone, figure
from tltoolkit.site.figures.one_lane import LANE
from tltoolkit.stages.selection import plan

_SIDE, _BETWEEN_LEVELS, _TEXT_LEFT = 144, 30, 160


def tiles_figure() -> str:
    chosen = plan(Gemm.parse("4096"), parse_arch("sm_89"), TensorPath.MMA)
    gemm, tiles, instruction = chosen.gemm, chosen.tiles, chosen.instruction
    assert isinstance(tiles, Tiles)
    sums = instruction.fragment("c")
    sizes = (gemm.c_shape, (tiles.block.m, tiles.block.n), tiles.team, sums.shape, (1, 1))
    cuts = [(outer[0] // inner[0], outer[1] // inner[1]) for outer, inner in pairwise(sizes)]
    blocks, warps, multiplies, elements = (rows * cols for rows, cols in cuts)
    levels = (
        ("All of C", Tone.GREY, f"It is cut into {blocks} block tiles, and each goes to one thread block."),
        (
            "A block tile",
            Tone.BLUE,
            f"The block walks along K in steps of {tiles.block.k}. For each step it copies a slice of A and of B to"
            f" shared memory, which its {warps} warps share.",
        ),
        (
            "A warp tile",
            Tone.ORANGE,
            f"One warp keeps these sums in its registers. It takes {multiplies} `mma.sync` to add the products of"
            f" {instruction.k} more elements along K.",
        ),
        (
            "An instruction tile",
            Tone.GREEN,
            f"One `{instruction.shape_name}` updates these {elements} sums. Each of the {sums.threads} lanes holds"
            f" {sums.values} of them. Those of lane {LANE} are marked.",
        ),
    )

    drawing, top, enlarged = Drawing("C cut into block tiles, warp tiles and instruction tiles"), 0.0, None
    for number, ((title, tone, detail), (rows, cols), cut) in enumerate(zip(levels, sizes, cuts, strict=False)):
        width = _SIDE * cols / rows
        whole = drawing.rect(Box((_SIDE - width) / 2, top, width, _SIDE), tone)
        drawing.rule(whole, cut)
        if enlarged:
            drawing.line((enlarged.x, enlarged.bottom), (whole.x, top), style="dashed")
            drawing.line((enlarged.right, enlarged.bottom), (whole.right, top), style="dashed")
        drawing.paragraph(_TEXT_LEFT, top, WIDTH - _TEXT_LEFT, f"{title}: {rows} x {cols}", detail)
        if number + 1 < len(levels):
            enlarged = drawing.rect(whole.cell(cut, cut[0] - 1, cut[1] // 2), f"{levels[number + 1][1]} solid")
        else:
            for value in range(sums.values):
                drawing.rect(whole.cell(cut, *sums.position(LANE, value)), f"{Tone.PURPLE} solid")
        top = whole.bottom + _BETWEEN_LEVELS
    return figure(
        f"The tiles of our {gemm.dtype} kernel for {gemm.shape} on {chosen.arch}. Each picture enlarges the marked"
        " piece of the one above it.",
        drawing,
    )
