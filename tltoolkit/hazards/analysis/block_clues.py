"""What a kernel's accesses say about the block that it was written for: the width of a row, and the size."""

from collections.abc import Iterator
from typing import NamedTuple

from tltoolkit.hazards.analysis.events import Event
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.hazards.analysis.threads import ThreadSet, contains
from tltoolkit.hazards.analysis.unrolling import unroll
from tltoolkit.hazards.analysis.values import Number
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.layout import SharedArray

_PROBE_WIDTH = 67
"""No tile is this wide, so a row pitch that is a multiple of it comes from `%ntid.x`."""
_NARROWEST_ROW = 4
_SMALLEST_BLOCK = 8


def row_width(code: KernelSlice) -> int | None:
    """The most threads in a row of the block, going by the row pitches of the arrays that the kernel writes.

    None if it numbers its threads through, as `y * blockDim.x + x`, so that the width does not matter.
    """
    widths, is_numbered_through = [], False
    for previous, write in _writes_with_previous(unroll(code, (_PROBE_WIDTH, 2, 1))):
        offsets = write.footprint.address.per_thread
        if not offsets or not offsets.values[1]:
            continue
        bytes_per_x, bytes_per_y = abs(offsets.values[1]), abs(offsets.values[_PROBE_WIDTH])
        if bytes_per_y == bytes_per_x * _PROBE_WIDTH:
            is_numbered_through = True
        elif bytes_per_y:
            # A row of threads must end before the next row starts, and before the same thread's next write.
            rooms = [bytes_per_y, abs(_distance(previous, write))] if previous else [bytes_per_y]
            fitting = [room // bytes_per_x for room in rooms]
            widths += [_power_of_two_below(threads) for threads in fitting if threads >= _NARROWEST_ROW]
    return None if is_numbered_through and not widths else min([*widths, WARP_THREADS])


class _ArrayAccess(NamedTuple):
    address: Number
    size_bytes: int
    threads: ThreadSet
    may_omit_threads: bool
    array: SharedArray


def _accesses_at_array_ends(kernel: UnrolledKernel) -> list[_ArrayAccess]:
    """The distinct accesses, at known addresses that differ by thread, that touch or pass an end of their array."""
    found = []
    for event in kernel.events():
        for footprint in event.footprints:
            address = footprint.address
            array = kernel.arrays.get(address.array or "")
            if array and address.per_thread and not address.unknown:
                if not array.start < footprint.low <= footprint.high < array.stop:
                    size_bytes = footprint.byte_mask.bit_length()
                    found.append(_ArrayAccess(address, size_bytes, event.threads, event.may_omit_threads, array))
    return list(dict.fromkeys(found))


def fitting_threads(kernel: UnrolledKernel) -> tuple[int, bool]:
    """How many threads stay inside the kernel's arrays, and whether that many fill one exactly to its end."""
    size, fills_an_array = kernel.values.size, False
    for access in _accesses_at_array_ends(kernel):
        starts, array = kernel.values.to_list(access.address)[:size], access.array
        if starts[-1] < starts[0]:
            spare_bytes = [start - array.start for start in starts]
        else:
            spare_bytes = [array.stop - start - access.size_bytes for start in starts]
        outside = (thread for thread, spare in enumerate(spare_bytes) if spare < 0 and contains(access.threads, thread))
        fitting = next(outside, size)
        last = fitting - 1
        fills = (
            fitting > 0
            and contains(access.threads, last)
            and spare_bytes[last] == 0
            and 0 not in spare_bytes[:last]
            and _is_usual_block_size(fitting)
        )
        if fitting >= WARP_THREADS:
            fills_an_array = fills or (fills_an_array and fitting == size)
            size = fitting - fitting % WARP_THREADS
        elif fills and fitting >= _SMALLEST_BLOCK and not access.may_omit_threads:
            size, fills_an_array = fitting, True
    return size, fills_an_array


def stride_threads(kernel: UnrolledKernel) -> int:
    """The size of block by which the kernel's writes step on, as in `i += 64`. The present size if they show none.

    With more threads than that, one would write where thread 0 does in the next iteration, or the next slot of a ring.
    """
    size = kernel.values.size
    for previous, write in _writes_with_previous(kernel):
        offsets = write.footprint.address.per_thread
        if previous and offsets and contains(write.threads, 0) and (step := _distance(previous, write)):
            warp_starts = range(WARP_THREADS, size, WARP_THREADS)
            clashing = (each for each in warp_starts if offsets.values[each] == step)
            size = next((each for each in clashing if contains(previous.threads, each)), size)
    return size


def _writes_with_previous(kernel: UnrolledKernel) -> Iterator[tuple[Event | None, Event]]:
    """Pairs of the previous write whose address differs only by a constant, if there is one, and each write."""
    latest: dict[object, Event] = {}
    for event in kernel.events():
        if event.kind in (Effect.WRITE, Effect.COPY):
            address = event.footprint.address
            pattern = address.per_thread, address.unknown, address.array
            yield latest.get(pattern), event
            latest[pattern] = event


def _distance(before: Event, after: Event) -> int:
    return after.footprint.address.offset - before.footprint.address.offset


def _power_of_two_below(number: int) -> int:
    """The greatest power of two that is at most `number`."""
    return 1 << (number.bit_length() - 1)


def _is_usual_block_size(threads: int) -> bool:
    """Whole warps, or a power of two."""
    return threads % WARP_THREADS == 0 or threads == _power_of_two_below(threads)
