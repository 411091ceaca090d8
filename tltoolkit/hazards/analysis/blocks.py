"""Choose the shapes of block under which to check a kernel, since PTX need not state one.

A wrong guess must not cause an error. So where the size is in doubt, errors come from the smallest block that could
run the kernel, and what shows only in the likely block is a warning that names it. `plausibility` then looks
for another block under which the kernel is right.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from tltoolkit.hazards.analysis.events import Event
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.hazards.analysis.threads import ThreadSet, contains
from tltoolkit.hazards.analysis.unrolling import unroll
from tltoolkit.hazards.analysis.values import Number
from tltoolkit.isa.archs import MAX_BLOCK_THREADS, WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.isa.launch_sizes import Dims, dims
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.layout import SharedArray

_GUESSED_THREADS = 256
_PROBE_WIDTH = 67
"""No tile is this wide, so a row pitch that is a multiple of it comes from `%ntid.x`."""
_NARROWEST_ROW = 4
_SMALLEST_BLOCK = 8
_USUAL_THREADS = (128, 256, 64, 32, 512, 384, 1024, 192, 96)
_USUAL_WIDTHS = (32, 16, 64, 8, 128)


class BlockGuess(NamedTuple):
    kernel: UnrolledKernel
    doubt: str | None = None
    """What is assumed in taking this shape, in words for a warning. With none, a fault is an error."""
    is_firm: bool = True
    """False if the kernel may be meant for another shape, under which that fault is none."""


def in_words(block: Dims) -> str:
    """Completes "the block ..."."""
    return f"is {block[0]} x {block[1]}" if block[1] > 1 else f"has {block[0]} threads"


class BlockSpace:
    """The blocks that a kernel's PTX allows. It is walked once under each that is asked for."""

    def __init__(self, code: KernelSlice) -> None:
        self.code = code
        self.limit = min(prod(code.linked.kernel.directives.get("maxntid") or (0,)), MAX_BLOCK_THREADS)
        """The most threads, or 0 if the kernel does not say."""
        self.has_rows = any("%tid.y" in op.reads for op in code.ops)
        self.unit_threads = WARPGROUP_THREADS if Effect.WGMMA in code.kinds else WARP_THREADS
        self._walked: dict[Dims, UnrolledKernel] = {}

    def unrolled(self, block: Dims) -> UnrolledKernel:
        if block not in self._walked:
            self._walked[block] = unroll(self.code, block)
        return self._walked[block]

    def usual_blocks(self, guess: Dims) -> Iterator[Dims]:
        """Those that people choose, those as wide as `guess` first. A kernel that reads `%tid.y` has several rows."""
        sizes = [self.limit] if self.limit else [each for each in _USUAL_THREADS if each % self.unit_threads == 0]
        if not self.has_rows:
            walked = [each for each in self._walked if each[0] < WARP_THREADS]
            yield from dict.fromkeys([*((each, 1, 1) for each in sizes), *walked])
            return
        for width in dict.fromkeys([guess[0], *_USUAL_WIDTHS]):
            yield from ((width, each // width, 1) for each in sizes[:5] if each % width == 0 and each > width)


def unroll_for_likely_blocks(space: BlockSpace, block: Sequence[int] | None) -> Iterator[BlockGuess]:
    """The kernel under the one or two shapes that are worth checking. `block` is the launch's, if that is known."""
    code, limit, has_rows = space.code, space.limit, space.has_rows
    if (stated := block or code.linked.kernel.directives.get("reqntid")) and 0 < prod(stated) <= MAX_BLOCK_THREADS:
        yield BlockGuess(space.unrolled(dims("block", stated[:3])))
        return
    width = _row_width(code) if has_rows else None

    def with_threads(threads: int) -> UnrolledKernel:
        row = min(width or threads, threads)
        return space.unrolled((row, threads // row, 1))

    def assuming(threads: int) -> BlockGuess:
        kernel = with_threads(threads)
        return BlockGuess(kernel, f"if the block {in_words(kernel.block)}", is_firm=False)

    largest = limit or _GUESSED_THREADS
    unreached = with_threads(largest).unreached
    if not limit and unreached and len(with_threads(2 * largest).unreached) < len(unreached):
        largest *= 2  # a warp with a job of its own, such as a producer, comes after the others
    smallest = min(space.unit_threads, largest)

    fitting, fills_an_array = _fitting_threads(with_threads(largest))
    if fills_an_array and fitting < smallest == WARP_THREADS:  # written for part of a warp
        yield BlockGuess(with_threads(fitting))
        yield assuming(smallest)
        return
    likely = fitting if fitting >= smallest else largest
    if not limit and smallest <= (stride := _stride_threads(with_threads(largest))) < likely:
        if with_threads(stride).unreached == with_threads(largest).unreached:
            likely, fills_an_array = stride, False

    is_certain = likely == smallest or (not has_rows and (fills_an_array or likely == limit))
    if is_certain:
        yield BlockGuess(with_threads(likely), is_firm=not width)
    else:
        yield BlockGuess(with_threads(smallest), is_firm=not width)
        yield assuming(likely)


def _row_width(code: KernelSlice) -> int | None:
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


def _fitting_threads(kernel: UnrolledKernel) -> tuple[int, bool]:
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


def _stride_threads(kernel: UnrolledKernel) -> int:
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
