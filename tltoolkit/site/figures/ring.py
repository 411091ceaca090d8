"""The ring of shared-memory stages between the pipelined kernel's producer and its consumers."""

from math import cos, pi, sin

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import WARP_THREADS, WARPGROUP_THREADS, parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.site.figures.drawing import WIDTH, Box, Drawing, Point, Tone, figure
from tltoolkit.stages.selection import Plan, plan

_PRODUCER, _CONSUMER, _LOADED, _FREE = Tone.ORANGE, Tone.GREEN, Tone.BLUE, Tone.GREY
_INNER, _OUTER, _ARROW = 52, 146, 24


def example() -> Plan:
    return plan(Gemm.parse("4096"), parse_arch("sm_90"), TensorPath.WGMMA)


def arrivals_on_empty(tiles: HopperTiles) -> int:
    return tiles.consumers * WARPGROUP_THREADS // WARP_THREADS * tiles.sharers


def _ring(tiles: HopperTiles) -> Drawing:
    """One moment: the consumers are at the bottom, and the producer is half a lap ahead."""
    drawing = Drawing(f"A ring of {tiles.stages} stages, which the producer fills and the consumers read")
    producer = drawing.box(
        Box(50, 0, WIDTH - 100, 0), "Producer", "One thread, which starts TMA copies", style=_PRODUCER
    )
    middle, centre_y = WIDTH / 2, producer.bottom + _ARROW + _OUTER

    def at(radius: float, stage: float) -> Point:
        angle = pi / 2 + 2 * pi * stage / tiles.stages
        return middle + radius * cos(angle), centre_y + radius * sin(angle)

    def arc(radius: float, first: float, last: float) -> list[Point]:
        return [at(radius, first + (last - first) * step / 24) for step in range(25)]

    filling = tiles.stages // 2
    states = [
        ("being read", _CONSUMER),
        *[("loaded", _LOADED)] * (filling - 1),
        ("being filled", _PRODUCER),
        *[("free", _FREE)] * (tiles.stages - filling - 1),
    ]
    for stage, (state, tone) in enumerate(states):
        drawing.polygon(*arc(_OUTER, stage - 0.49, stage + 0.49), *arc(_INNER, stage + 0.47, stage - 0.47), style=tone)
        x, y = at((_INNER + _OUTER) / 2, stage)
        drawing.text(x, y - 29, f"Stage {stage}", style="bold")
        drawing.text(x, y - 14, state)
        for number, (barrier, was_last) in enumerate((("full", stage < filling), ("empty", stage >= filling))):
            style = f"round opaque {Tone.YELLOW} strong" if was_last else "round bare"
            drawing.cell(Box(x - 26, y - 2 + 21 * number, 52, 18), f"`{barrier}`", style)
    drawing.arrow(*arc(_INNER - 12, tiles.stages * 0.1, tiles.stages * 0.85)[:-1], at(_INNER - 12, tiles.stages * 0.86))
    drawing.text(middle, centre_y - 7, "next step")
    drawing.text(middle, centre_y + 8, "of K")
    drawing.arrow((middle, producer.bottom), at(_OUTER, filling))
    consumers = Box(producer.x, centre_y + _OUTER + _ARROW, producer.width, 0)
    drawing.arrow(at(_OUTER, 0), (middle, consumers.y))
    drawing.box(consumers, "Consumers", f"{tiles.consumers} warpgroups, which issue wgmma", style=_CONSUMER)
    return drawing


def _lap(tiles: HopperTiles) -> Drawing:
    drawing = Drawing("What happens to one stage in each lap")
    top = drawing.paragraph(0, 0, WIDTH, "What happens to one stage in each lap") + 10
    boxes: list[Box] = []
    for title, detail, tone in (
        (
            "The producer waits on `empty`",
            f"Then it tells `full` to expect {tiles.stage_bytes} bytes, starts the copies of A and B, and moves on.",
            _PRODUCER,
        ),
        ("`full` completes", "TMA has delivered the last of those bytes.", Tone.YELLOW),
        (
            "The consumers wait on `full`",
            "Then they multiply. Once the wgmmas that read the stage are done, each warp arrives on `empty`.",
            _CONSUMER,
        ),
        ("`empty` completes", f"All {arrivals_on_empty(tiles)} consumer warps have arrived.", Tone.YELLOW),
    ):
        if boxes:
            drawing.arrow((boxes[-1].centre_x, boxes[-1].bottom), (boxes[-1].centre_x, top))
        boxes.append(drawing.box(Box(28, top, WIDTH - 28, 0), title, detail, style=tone))
        top = boxes[-1].bottom + _ARROW
    first, last = boxes[0], boxes[-1]
    drawing.arrow((last.x, last.centre_y), (4, last.centre_y), (4, first.centre_y), (first.x, first.centre_y))
    return drawing


def ring_figure() -> str:
    chosen = example()
    tiles = chosen.tiles
    assert isinstance(tiles, HopperTiles)
    return figure(
        f"The ring of our {chosen.gemm.dtype} kernel for {chosen.gemm.shape}, at one moment. Each of its {tiles.stages}"
        f" stages holds one step of K, for {tiles.m} rows of A and {tiles.n} columns of B. Each has two mbarriers, and"
        " the one that completed last is yellow. Both sides go round in the same direction: `full` keeps the consumers"
        " from overtaking the producer, and `empty` keeps the producer from lapping them.",
        _ring(tiles),
        _lap(tiles),
    )
