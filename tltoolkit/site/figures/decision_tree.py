"""What `stages/selection.py` does for `--path auto`, as questions. A test walks the tree and compares the two."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from tltoolkit.gemm import Gemm, Shape
from tltoolkit.isa.archs import Arch, targets_with
from tltoolkit.isa.descriptors import TMA_PITCH_BYTES
from tltoolkit.isa.dtypes import F16, F32, INPUT_TYPES
from tltoolkit.isa.instructions import TensorPath, find_instructions
from tltoolkit.kernels.hopper.tuner import obstacle_to_pipelining
from tltoolkit.site.figures.drawing import WIDTH, Box, Drawing, Tone, box_height, figure
from tltoolkit.stages.selection import obstacle


class Leaf(NamedTuple):
    title: str
    detail: str
    path: TensorPath | None
    kernel: str | None
    """As `Plan.kernel` names it."""


class Question(NamedTuple):
    title: str
    detail: str
    holds: Callable[[Gemm, Arch], bool]
    yes: "Question | Leaf"
    no: "Question | Leaf"


_QUESTION_WIDTH, _OUTCOME_WIDTH, _BETWEEN_QUESTIONS = 204, 98, 32
_TONES = {None: f"{Tone.GREY} dashed", TensorPath.MMA: Tone.BLUE, TensorPath.WGMMA: Tone.GREEN}


def _least_to_pipeline(shape_of: Callable[[int], Shape]) -> Shape:
    """The first of a growing series of f16 GEMMs that the tuner takes."""
    sizes = range(1, 2**26)
    return shape_of(sizes[bisect_left(sizes, True, key=lambda size: not obstacle_to_pipelining(Gemm(shape_of(size))))])


def tree() -> Question:
    rows, aligned = find_instructions(TensorPath.WGMMA, F16, F32)[0].m, TMA_PITCH_BYTES // F16.bytes
    deep = _least_to_pipeline(lambda size: Shape(1, 1, size * aligned))
    tall = _least_to_pipeline(lambda size: Shape(size, 1, aligned))
    side = round(Gemm(tall).products ** (1 / 3))
    across_k = (Gemm.parse(str(side), each.name, layout="col.row") for each in INPUT_TYPES)
    only_along_k = sorted({gemm.dtype.bits for gemm in across_k if obstacle_to_pipelining(gemm)})
    mma = Leaf("mma.sync", "in a tensorized schedule", TensorPath.MMA, "tensorized")
    fills_a_wgmma = Question(
        f"Is M at least {rows}?",
        f"A wgmma always computes {rows} rows, even if C has fewer.",
        lambda gemm, _: gemm.shape.m >= rows,
        yes=Leaf("wgmma", "in a tensorized schedule", TensorPath.WGMMA, "tensorized"),
        no=mma,
    )
    repays_a_pipeline = Question(
        "Is the GEMM large, and can TMA fetch A and B?",
        f"Large: K is {deep.k} or more in {F16}, or M x N x K reaches {side} cubed.\n"
        f"TMA: the distance between rows is a multiple of {TMA_PITCH_BYTES} bytes, and"
        f" {' and '.join(f'{bits}-bit' for bits in only_along_k)} inputs must have K contiguous.",
        lambda gemm, _: obstacle_to_pipelining(gemm) is None,
        yes=Leaf("wgmma", "in the pipelined kernel", TensorPath.WGMMA, "pipelined"),
        no=fills_a_wgmma,
    )
    has_wgmma = Question(
        "Does the GPU have wgmma?",
        f"That takes {targets_with(TensorPath.WGMMA.needs)}.",
        lambda _, arch: TensorPath.WGMMA.exists_on(arch),
        yes=repays_a_pipeline,
        no=mma,
    )
    return Question(
        "Can we multiply these types on this GPU's Tensor Cores?",
        f"The inputs may be {', '.join(map(str, INPUT_TYPES))}. Older GPUs take fewer of them.",
        lambda gemm, arch: any(obstacle(gemm, arch, path) is None for path in TensorPath),
        yes=has_wgmma,
        no=Leaf("Refused", "with each path's reason", None, None),
    )


def tree_figure() -> str:
    drawing = Drawing("The questions that choose between mma.sync, wgmma and the pipelined kernel")
    node: Question | Leaf = tree()
    top = 0.0
    while isinstance(node, Question):
        # An outcome stands to the right of its question, and the other answer leads down.
        answers = [("no", node.no), ("yes", node.yes)]
        (aside, outcome), (down, below) = answers if isinstance(node.no, Leaf) else reversed(answers)
        assert isinstance(outcome, Leaf)
        height = box_height(_OUTCOME_WIDTH, outcome.title, outcome.detail)
        asked = drawing.box(Box(0, top, _QUESTION_WIDTH, height), node.title, node.detail, style=Tone.YELLOW)
        place = Box(WIDTH - _OUTCOME_WIDTH, asked.centre_y - height / 2, _OUTCOME_WIDTH, height)
        drawing.box(place, outcome.title, outcome.detail, style=_TONES[outcome.path])
        drawing.arrow((asked.right, asked.centre_y), (place.x, asked.centre_y))
        drawing.text((asked.right + place.x) / 2 - 2, asked.centre_y - 11, aside, style="italic")
        node, top = below, asked.bottom + _BETWEEN_QUESTIONS
        drawing.arrow((asked.centre_x, asked.bottom), (asked.centre_x, top))
        drawing.text(asked.centre_x + 8, (asked.bottom + top) / 2 - 2, down, "start", "italic")
    last = Box((_QUESTION_WIDTH - _OUTCOME_WIDTH) / 2, top, _OUTCOME_WIDTH, 0)
    drawing.box(last, node.title, node.detail, style=_TONES[node.path])
    return figure(
        "How `--path auto` chooses. No branch ends at WMMA, because `mma.sync` can build every GEMM that WMMA can."
        " You get WMMA by asking for it with `--path wmma`.",
        drawing,
    )
