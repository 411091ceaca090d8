"""The shape of the block, which PTX need not state."""

from collections.abc import Iterator, Sequence
from math import prod

from tltoolkit.hazards.support.code import Code
from tltoolkit.hazards.support.events import Kind
from tltoolkit.hazards.support.unrolling import Unrolled
from tltoolkit.isa.archs import MAX_BLOCK_THREADS, WARP_THREADS, WARPGROUP_THREADS

_GUESSED_THREADS = 256


def unroll_for_likely_blocks(code: Code, block: Sequence[int] | None) -> Iterator[tuple[Unrolled, str | None]]:
    """The kernel under each shape that is worth a look, with what is assumed in taking that shape."""
    directives = code.program.kernel.directives
    axes = {each[-1] for op in code.ops for each in op.reads if each.startswith("%tid.")}
    is_line = axes <= {"x"}
    if stated := block or directives.get("reqntid"):
        if 0 < prod(stated) <= MAX_BLOCK_THREADS:
            yield Unrolled(code, (*stated, 1, 1)[:3]), None
            return
    limit = min(prod(directives.get("maxntid") or (0,)), MAX_BLOCK_THREADS)
    smallest = min(WARPGROUP_THREADS if Kind.WGMMA in code.kinds else WARP_THREADS, limit or MAX_BLOCK_THREADS)
    if not is_line:
        yield Unrolled(code, (min(smallest, WARP_THREADS), max(smallest // WARP_THREADS, 1), 1)), None
        shape = (WARP_THREADS, 1 + ("y" in axes), 1 + ("z" in axes))
        if smallest == WARP_THREADS and prod(shape) <= (limit or MAX_BLOCK_THREADS):
            yield Unrolled(code, shape), f"if the block is at least {' x '.join(map(str, shape))}"
        return
    kernel = Unrolled(code, (limit or _GUESSED_THREADS, 1, 1))
    fitting, is_snug = _fitting_threads(kernel)
    if smallest <= fitting < kernel.values.size:
        kernel = Unrolled(code, (fitting, 1, 1))
    is_settled = is_snug or limit == kernel.values.size or smallest == kernel.values.size
    if not is_settled:
        yield Unrolled(code, (smallest, 1, 1)), None
    yield kernel, None if is_settled else f"if the block has {kernel.values.size} threads"


def _fitting_threads(kernel: Unrolled) -> tuple[int, bool]:
    """How many threads stay inside the kernel's arrays, and whether that many fill one to its end."""
    size, is_snug = kernel.values.size, False
    accesses = [
        (span, event.threads, array.stop)
        for node in kernel.nodes
        for event in node.events
        for span in event.spans
        if span.address.lanes and not span.address.term
        if (array := kernel.arrays.get(span.address.array or "")) and span.high >= array.stop
    ]
    for span, threads, stop in accesses:
        ends = [each + span.pattern.bit_length() for each in kernel.values.listed(span.address)[:size]]
        fitting = next((thread for thread, end in enumerate(ends) if end > stop and threads >> thread & 1), size)
        fills = fitting > 0 and bool(threads >> fitting - 1 & 1) and ends[fitting - 1] == stop
        fills = fills and stop not in ends[: fitting - 1] and not fitting % WARP_THREADS
        if fitting >= WARP_THREADS:
            size, is_snug = fitting - fitting % WARP_THREADS, fills or (is_snug and fitting == size)
    return size, is_snug
