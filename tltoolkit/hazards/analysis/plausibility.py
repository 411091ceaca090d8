"""Find other blocks for which a kernel could have been written, when it shows a fault under a guessed one.

A wrong block leaves traces that no author would: code that no thread reaches, reads of bytes that nobody writes,
accesses beyond an array. A block is *plausible* if it leaves no such trace that the guess does not leave too.
"""

from collections.abc import Hashable, Iterator
from itertools import islice

from tltoolkit.hazards.analysis.blocks import BlockSpace
from tltoolkit.hazards.analysis.events import Event
from tltoolkit.hazards.analysis.footprints import WINDOW_BYTES
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.threads import members
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.linking import Op

_WRITES = (Effect.WRITE, Effect.ATOMIC, Effect.COPY, Effect.BULK_LOAD, Effect.ASYNC_STORE)
_MOST_TRIES = 16


def plausible_alternatives(space: BlockSpace, guess: UnrolledKernel) -> Iterator[UnrolledKernel]:
    """The kernel under each other plausible block, the most usual first."""
    allowed = set(_oddities(guess))
    for block in islice((each for each in space.usual_blocks(guess.block) if each != guess.block), _MOST_TRIES):
        if allowed.issuperset(_oddities(kernel := space.unrolled(block))):
            yield kernel


def _oddities(kernel: UnrolledKernel) -> Iterator[Hashable]:
    """Each sign that the kernel was not written for this block, with the instruction or the array that shows it."""
    yield from (("unreached", op) for op in kernel.unreached)
    events = list(kernel.events())
    written = _written_bytes([each for each in events if each.kind in _WRITES], kernel.code.ops_in_loops)
    for sized in (each for each in kernel.arrays.values() if each.is_sized):
        if _span(sized.start, sized.stop) & ~written:
            yield "not filled", sized.name
    if kernel.block[0] % WARP_THREADS and not kernel.code.kinds.isdisjoint((Effect.EXCHANGE, Effect.WARP_BARRIER)):
        yield "warps work together across rows"
    for event in events:
        if (event.thread_count or 0) > kernel.values.size:
            yield "too few threads", event.op
        for footprint in (each for each in event.footprints if not each.address.unknown):
            reached, array = footprint.known_bytes(event.threads), kernel.arrays.get(footprint.address.array or "")
            if array and reached & ~_span(array.start, array.stop):
                yield "outside its array", event.op
            if event.kind not in _WRITES and reached & ~written:
                yield "reads what nobody writes", event.op
                if not reached & written:
                    yield "reads nothing else", event.op
            if event.kind in (Effect.WRITE, Effect.COPY) and _writes_twice(event):
                yield "threads write to one place", event.op


def _written_bytes(writes: list[Event], ops_in_loops: set[Op]) -> int:
    """A bit for each byte that may be written. Not every iteration is walked, so a loop fills all between its ends."""
    written, ends = 0, dict[Op, tuple[int, int]]()
    for event in writes:
        footprint = event.footprint
        if event.op in ops_in_loops or footprint.address.unknown or footprint.is_open_ended:
            low, high = ends.get(event.op, (footprint.low, footprint.high))
            ends[event.op] = min(low, footprint.low), max(high, footprint.high)
        else:
            written |= footprint.known_bytes(event.threads)
    for low, high in ends.values():
        written |= _span(low, high)
    return written


def _writes_twice(write: Event) -> bool:
    """Whether threads that write to several places share one of them."""
    offsets = write.footprint.address.per_thread
    if not offsets or offsets.are_distinct or write.footprint.is_collective:
        return False
    places = [offsets.values[thread] for thread in members(write.threads)]
    return 1 < len(set(places)) < len(places)


def _span(low: int, high: int) -> int:
    """A bit for each byte from `low` up to `high`."""
    low, high = (min(max(each, 0), WINDOW_BYTES) for each in (low, high))
    return (1 << high) - (1 << low)
