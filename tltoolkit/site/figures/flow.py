"""The whole way from loops to SASS: one graph, drawn as SVG and written as Mermaid."""

from typing import NamedTuple

from tltoolkit.site import markup
from tltoolkit.site.figures.drawing import WIDTH, Box, Drawing, Point, Tone, box_height, figure


class FlowBox(NamedTuple):
    title: str
    detail: str
    page: str
    """The page that explains it, from the site's root and without its suffix."""
    style: str


_CODE, _TOOL, _WAY_IN, _NO_TENSOR_CORES = Tone.BLUE, Tone.ORANGE, Tone.PURPLE, f"{Tone.GREY} dashed"

STEPS = {
    "loops": FlowBox(
        "Start from plain loops, in TensorIR", "Three loops around a scalar multiply-add", "lessons/walkthrough", _CODE
    ),
    "tensorize": FlowBox(
        "A schedule calls tensorize",
        "That swaps the inner loops for a call. The schedule may be your own, or come from dlight,"
        " MetaSchedule or tltoolkit.",
        "stages/tensorize_mma",
        _WAY_IN,
    ),
    "no_call": FlowBox(
        "Nothing calls tensorize", "Bound to threads, the loops use plain cores.", "pitfalls", _NO_TENSOR_CORES
    ),
    "kernel": FlowBox(
        "Or start from your own kernel, in TIRx", "You write each thread's code, as in CUDA", "choosing", _CODE
    ),
    "primitive": FlowBox(
        "You write a tile primitive", "A pass turns `Tx.warp.gemm` into the calls.", "choosing", _WAY_IN
    ),
    "by_hand": FlowBox("You write the call by hand", "`T.tvm_mma_sync` or `T.ptx`", "mapping", _WAY_IN),
    "passes": FlowBox("Lowering passes", "They flatten buffers and add barriers. Ours add fences.", "pipeline", _TOOL),
    "codegen": FlowBox(
        "CUDA codegen", "Target `cuda`. It prints the kernel as CUDA C++, in one of three forms.", "pipeline", _TOOL
    ),
    "nvptx": FlowBox(
        "LLVM's NVPTX",
        "Target `nvptx`. It refuses both WMMA and PTX calls, so plain loops only.",
        "choosing",
        _NO_TENSOR_CORES,
    ),
    "wmma": FlowBox("C++ WMMA API", "`nvcuda::wmma`", "stages/tensorize_wmma", _CODE),
    "inline": FlowBox("Inline PTX", "`mma.sync`, `wgmma`", "mapping", _CODE),
    "scalar": FlowBox("Plain C++", "Scalar arithmetic", "pitfalls", _NO_TENSOR_CORES),
    "nvrtc": FlowBox("NVRTC", "NVIDIA's CUDA C++ compiler", "pipeline", _TOOL),
    "ptx": FlowBox("PTX", "`wmma.mma`, `mma.sync`, `wgmma.mma_async`", "mapping", _CODE),
    "ptxas": FlowBox("ptxas", "NVIDIA's assembler, for one architecture", "pipeline", _TOOL),
    "sass": FlowBox("SASS", "What the GPU runs, such as `HMMA` and `HGMMA`", "verifying", _CODE),
}
_START_OF = {"tensorize": "loops", "no_call": "loops", "primitive": "kernel", "by_hand": "kernel"}
"""Each way to the passes, and the form of program that it starts from."""
_PRINTED = ("wmma", "inline", "scalar")
EDGES = (
    *(edge for way, start in _START_OF.items() for edge in ((start, way), (way, "passes"))),
    ("passes", "codegen"),
    ("passes", "nvptx"),
    *(edge for form in _PRINTED for edge in (("codegen", form), (form, "nvrtc"))),
    ("nvrtc", "ptx"),
    ("nvptx", "ptx"),
    ("ptx", "ptxas"),
    ("ptxas", "sass"),
)
_BYPASS = ("nvptx", "ptx")

_RAIL, _BETWEEN_BOXES, _FORK = 10, 7, 14
_ROWS = (
    # The steps of a row, the room above it, and where it starts and ends.
    (("loops",), 0, 0, WIDTH - 32),
    *(((way,), _BETWEEN_BOXES, 32, WIDTH - 32) for way in ("tensorize", "no_call")),
    (("kernel",), 22, 0, WIDTH - 32),
    *(((way,), _BETWEEN_BOXES, 32, WIDTH - 32) for way in ("primitive", "by_hand")),
    (("passes",), 16, 0, WIDTH),
    (("codegen", "nvptx"), 2 * _FORK, 0, WIDTH),
    (_PRINTED, 2 * _FORK, 0, WIDTH - 20),
    (("nvrtc",), 2 * _FORK, 20, WIDTH - 40),
    *(((name,), 18, 20, WIDTH - 40) for name in ("ptx", "ptxas", "sass")),
)


def flow_figure() -> str:
    drawing, boxes = Drawing("From plain loops or a hand-written kernel, through TVM, to SASS"), {}
    for names, above, left, right in _ROWS:
        width = (right - left - _BETWEEN_BOXES * (len(names) - 1)) / len(names)
        top, height = drawing.bottom + above, max(box_height(width, *STEPS[name][:2]) for name in names)
        for number, name in enumerate(names):
            step, place = STEPS[name], Box(left + number * (width + _BETWEEN_BOXES), top, width, height)
            boxes[name] = drawing.box(place, step.title, step.detail, style=step.style, link=f"/{step.page}.html")
    for edge in EDGES:
        drawing.arrow(*_route(*edge, boxes), style="dashed" if edge == _BYPASS else "")
    return figure(
        "From two starting points to machine code. Blue boxes are forms that the program takes, and orange ones are the"
        " tools between them. Tensor Cores enter only through the three purple boxes. The page “Choosing a path”"
        " counts five ways in, because it also lists dlight and MetaSchedule, which call `tensorize` for you. What is"
        " dashed runs on plain cores. Each box links to the page that explains it.",
        drawing,
    )


def _route(source: str, target: str, boxes: dict[str, Box]) -> list[Point]:
    """The ways in hang between two rails. Other arrows go down, and fork halfway between two rows."""
    start, end, right_rail = boxes[source], boxes[target], WIDTH - _RAIL
    if target in _START_OF:
        return [(_RAIL, start.bottom), (_RAIL, end.centre_y), (end.x, end.centre_y)]
    if source in _START_OF:
        return [(start.right, start.centre_y), (right_rail, start.centre_y), (right_rail, end.y)]
    if (source, target) == _BYPASS:
        return [(right_rail, start.bottom), (right_rail, end.centre_y), (end.right, end.centre_y)]
    fork = (start.bottom + end.y) / 2 - 2
    return [(start.centre_x, start.bottom), (start.centre_x, fork), (end.centre_x, fork), (end.centre_x, end.y)]


def flow_as_mermaid() -> str:
    nodes = [f'{name}["<b>{step.title}</b><br>{step.detail.replace("`", "")}"]' for name, step in STEPS.items()]
    edges = [f" {'-. plain loops only .->' if edge == _BYPASS else '-->'} ".join(edge) for edge in EDGES]
    return markup.fence("\n    ".join(["flowchart TD", *nodes, *edges]), "mermaid")
