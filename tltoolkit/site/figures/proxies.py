"""The two routes into shared memory, and why a barrier cannot replace the fence between them."""

from tltoolkit.isa.ordering import ASYNC_PROXY, effect_of
from tltoolkit.site.figures.drawing import WIDTH, Box, Drawing, Tone, figure

_ACCESSES = {
    "st.shared": "st.shared",
    "ld.shared": "ld.shared",
    "stmatrix": "stmatrix",
    "cp.async": "cp.async.cg.shared.global",
    "wgmma.mma_async": "wgmma.mma_async",
    "cp.async.bulk": "cp.async.bulk.shared::cluster.global",
}
"""What the picture calls an instruction, and enough of its opcode for `isa/ordering.py` to tell its route."""
_GENERIC, _ASYNC, _BARRIER, _FENCE = Tone.BLUE, Tone.ORANGE, Tone.GREY, Tone.GREEN
_COLUMN = 108


def routes_figure() -> str:
    drawing = Drawing("Threads reach shared memory by the generic proxy, and wgmma and TMA by the async proxy")
    width, memory_top = 160, 300
    for left, user, proxy, tone, is_async in (
        (0, "The threads themselves", "Generic proxy", _GENERIC, False),
        (WIDTH - width, "wgmma and TMA", "Async proxy", _ASYNC, True),
    ):
        names = [name for name, opcode in _ACCESSES.items() if (effect_of(opcode) in ASYNC_PROXY) == is_async]
        source = drawing.box(Box(left, 0, width, 0), user, style="outline")
        route = drawing.box(Box(left, 46, width, 90), proxy, "\n".join(f"`{name}`" for name in names), style=tone)
        drawing.arrow((route.centre_x, source.bottom), (route.centre_x, route.y))
        lane = route.centre_x - 22, route.centre_x + 22
        drawing.polygon(
            (lane[0], route.bottom),
            (lane[1], route.bottom),
            (lane[1], memory_top - 22),
            (lane[1] + 12, memory_top - 22),
            (route.centre_x, memory_top),
            (lane[0] - 12, memory_top - 22),
            (lane[0], memory_top - 22),
            style=tone,
        )
    drawing.box(Box(0, 154, width, 0), "`bar.sync`", "orders the threads", style=f"{_BARRIER} opaque")
    drawing.box(
        Box(0, 214, WIDTH, 0), "`fence.proxy.async`", "orders one route against the other", style=f"{_FENCE} opaque"
    )
    drawing.box(Box(0, memory_top, WIDTH, 40), "Shared memory", style="outline")
    return figure(
        "Two routes lead to the same bytes of shared memory. PTX calls them proxies. A barrier makes one thread's store"
        " visible to another thread's load, because both take the left route. Only the proxy fence spans both routes."
        " Despite its name, a plain `cp.async` takes the left one.",
        drawing,
    )


def _timeline(*, is_fenced: bool) -> Drawing:
    title = "With the fence, then the barrier" if is_fenced else "With the barrier alone"
    verdict, tone = ("gets the new x", _FENCE) if is_fenced else ("may get the old x", Tone.RED)
    drawing = Drawing(f"{title}: the wgmma {verdict}")
    drawing.text(WIDTH / 2, 8, title, style="bold")
    reader, writer, proxy = (
        drawing.box(Box(number * (WIDTH - _COLUMN) / 2, 24, _COLUMN, 0), name, style="outline")
        for number, name in enumerate(("Threads that multiply", "A thread that writes", "What the async proxy sees"))
    )
    store, fence, barrier, load, multiply, late, end = 80, 142, 182, 224, 280, 342, 364
    for column, bottom in ((reader, end), (writer, barrier + 10), (proxy, end)):
        drawing.arrow((column.centre_x, column.bottom), (column.centre_x, bottom), style="faint")
    drawing.text(reader.centre_x - 8, end - 8, "time", "end", "italic")

    def event(first: Box, last: Box, top: float, name: str, detail: str, tone: Tone) -> Box:
        return drawing.box(Box(first.x, top, last.right - first.x, 0), name, detail, style=f"{tone} opaque")

    stored = event(writer, writer, store, "`st.shared`", "writes a new x", _GENERIC)
    event(reader, writer, barrier, "`bar.sync`", "", _BARRIER)
    event(reader, reader, load, "`ld.shared`", "gets the new x", _GENERIC)
    read = event(reader, reader, multiply, "`wgmma`", verdict, tone)
    drawing.arrow((proxy.centre_x, read.centre_y), (read.right, read.centre_y), style=f"{_ASYNC} coloured")
    drawing.text(read.right + 12, read.centre_y - 11, "reads x by this proxy", "start")
    sent = stored.right, stored.centre_y
    if is_fenced:
        event(writer, proxy, fence, "`fence.proxy.async`", "", _FENCE)
        drawing.arrow(sent, (proxy.centre_x, fence - 6), style=f"{tone} coloured")
    else:
        drawing.arrow(sent, (proxy.centre_x - 2, late), style=f"{tone} coloured dashed")
        drawing.text(proxy.centre_x - 14, late - 2, "the store may arrive this late", "end")
    return drawing


def timeline_figure() -> str:
    return figure(
        "The barrier holds the threads back until the store is done, so an ordinary load sees it. But the barrier does"
        " not reach the async proxy, where the wgmma reads: there the store may arrive late (the dashed arrow). The"
        " fence orders the store before later accesses by that proxy. The barrier is still needed, to keep the wgmma"
        " after the fence. The late arrival is what PTX allows: a GPU seldom shows it.",
        _timeline(is_fenced=False),
        _timeline(is_fenced=True),
    )
