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
_COLUMN, _ROUTE = 108, 160


def _routes() -> Drawing:
    drawing = Drawing("Threads reach shared memory by the generic proxy, and wgmma and TMA by the async proxy")
    drawing.text(WIDTH / 2, 8, "Which instruction takes which route", style="bold")
    memory = drawing.box(Box(0, 212, WIDTH, 40), "Shared memory", style="outline")
    for left, user, proxy, tone, is_async in (
        (0, "The threads themselves", "Generic proxy", _GENERIC, False),
        (WIDTH - _ROUTE, "wgmma and TMA", "Async proxy", _ASYNC, True),
    ):
        names = [name for name, opcode in _ACCESSES.items() if (effect_of(opcode) in ASYNC_PROXY) == is_async]
        source = drawing.box(Box(left, 24, _ROUTE, 0), user, style="outline")
        route = drawing.box(Box(left, 82, _ROUTE, 100), proxy, "\n".join(f"`{name}`" for name in names), style=tone)
        for above, below in ((source, route), (route, memory)):
            drawing.arrow((route.centre_x, above.bottom), (route.centre_x, below.y), style=f"{tone} coloured")
    return drawing


def _order() -> Drawing:
    """Each step is as wide as the routes that it acts on."""
    title = "From a store to a wgmma, in order"
    drawing = Drawing(f"{title}: store, proxy fence, barrier, wgmma")
    drawing.text(WIDTH / 2, 8, title, style="bold")
    steps = (
        (0, _ROUTE, "st.shared", "uses the generic proxy", _GENERIC),
        (0, WIDTH, "fence.proxy.async", "orders one route against the other", _FENCE),
        (0, _ROUTE, "bar.sync", "waits for all threads", _BARRIER),
        (WIDTH - _ROUTE, _ROUTE, "wgmma.mma_async", "uses the async proxy", _ASYNC),
    )
    for number, (left, width, name, detail, tone) in enumerate(steps):
        drawing.box(Box(left, 24 + 62 * number, width, 0), f"{number + 1}. `{name}`", detail, style=tone)
    return drawing


def routes_figure() -> str:
    return figure(
        "Two routes lead to the same bytes of shared memory. PTX calls them proxies. Despite its name, a plain"
        " `cp.async` takes the left one. A barrier makes one thread's store visible to another thread's load, because"
        " both take the left route. Only the proxy fence spans both routes, so a store reaches a wgmma in the four"
        " numbered steps.",
        _routes(),
        _order(),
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
        drawing.arrow(sent, (proxy.centre_x, fence), style=f"{tone} coloured")
    else:
        drawing.arrow(sent, (proxy.centre_x - 2, late), style=f"{tone} coloured dashed")
        drawing.text(proxy.centre_x - 14, late - 2, "the store may arrive this late", "end")
    return drawing


def timeline_figure() -> str:
    return figure(
        "The barrier holds the threads back until the store is done, so an ordinary load sees it. But the barrier does"
        " not reach the async proxy, where the wgmma reads: there the store may arrive late (the dashed arrow). The"
        " fence forces it to have arrived, by ordering it before that proxy's later accesses."
        " The barrier is still needed, to keep the wgmma"
        " after the fence. The late arrival is what PTX allows: a GPU seldom shows it.",
        _timeline(is_fenced=False),
        _timeline(is_fenced=True),
    )
