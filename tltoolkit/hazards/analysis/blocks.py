"""Choose the shapes of block under which to check a kernel, since PTX need not state one.

A wrong guess must not cause an error. So where the size is in doubt, errors come from the smallest block that could
run the kernel, and what shows only in the likely block is a warning that names it. `plausibility` then looks
for another block under which the kernel is right.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from tltoolkit.hazards.analysis.block_clues import fitting_threads, row_width, stride_threads
from tltoolkit.hazards.analysis.events import ACCESSES
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.slicing import KernelSlice, computed_from
from tltoolkit.hazards.analysis.unrolling import unroll
from tltoolkit.isa.archs import MAX_BLOCK_THREADS, WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.isa.launch_sizes import Dims, dims
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.linking import Op

_GUESSED_THREADS = 256
_USUAL_THREADS = (128, 256, 64, 32, 512, 384, 1024, 192, 96)
_THREAD_NUMBERS = ("%tid.x", "%tid.y", "%tid.z", "%warpid")
_WORTH_REACHING = (*ACCESSES, Effect.WGMMA, Effect.BARRIER)
_USUAL_WIDTHS = (32, 16, 64, 8, 128)


class BlockGuess(NamedTuple):
    kernel: UnrolledKernel
    doubt: str | None = None
    """What is assumed in taking this shape, in words for a warning. With none, a fault is an error."""
    is_firm: bool = True
    """False if the kernel may be meant for another shape, under which that fault is none."""


def in_words(block: Dims) -> str:
    """Completes "the block ..."."""
    sizes = block if block[2] > 1 else block[:2]
    return f"is {' x '.join(map(str, sizes))}" if prod(block) > block[0] else f"has {block[0]} threads"


class BlockSpace:
    """The blocks that a kernel's PTX allows. It is walked once under each that is asked for."""

    def __init__(self, code: KernelSlice) -> None:
        self.code = code
        self.limit = min(prod(code.linked.kernel.directives.get("maxntid") or (0,)), MAX_BLOCK_THREADS)
        """The most threads, or 0 if the kernel does not say."""
        self.has_rows = any("%tid.y" in op.reads for op in code.ops)
        self.has_layers = any("%tid.z" in op.reads for op in code.ops)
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


def stated_block(code: KernelSlice, launched: Sequence[int] | None) -> Dims | None:
    """The block of the launch, or else the one that the kernel requires."""
    stated = launched or code.linked.kernel.directives.get("reqntid")
    return dims("block", stated[:3]) if stated and 0 < prod(stated) <= MAX_BLOCK_THREADS else None


def unroll_for_likely_blocks(space: BlockSpace) -> Iterator[BlockGuess]:
    """The kernel under the one or two shapes that are worth checking."""
    code, limit = space.code, space.limit
    largest = limit or _GUESSED_THREADS
    width = row_width(code) if space.has_rows else None
    has_rows, is_firm = space.has_rows, not width
    if width and width < largest and (hidden := space.unrolled((width, largest // width, 1)).unreached):
        if space.unrolled((largest, 1, 1)).unreached < hidden:  # it reads %tid.y only in a library, as in grid.sync()
            width, has_rows = None, False

    def with_threads(threads: int) -> UnrolledKernel:
        row = min(width or threads, threads)
        return space.unrolled((row, threads // row, 1))

    def assuming(threads: int) -> BlockGuess:
        kernel = with_threads(threads)
        return BlockGuess(kernel, f"if the block {in_words(kernel.block)}", is_firm=False)

    unreached = with_threads(largest).unreached
    if not limit and unreached and len(with_threads(2 * largest).unreached) < len(unreached):
        largest *= 2  # a warp with a job of its own, such as a producer, comes after the others
    smallest = min(space.unit_threads, largest)

    fitting, fills_an_array = fitting_threads(with_threads(largest))
    if fills_an_array and fitting < smallest == WARP_THREADS:  # written for part of a warp
        yield BlockGuess(with_threads(fitting))
        yield assuming(smallest)
        return
    likely = fitting if fitting >= smallest else largest
    if not limit and smallest <= (stride := stride_threads(with_threads(largest))) < likely:
        if with_threads(stride).unreached == with_threads(largest).unreached:
            likely, fills_an_array = stride, False

    is_certain = likely == smallest or (not has_rows and (fills_an_array or likely == limit))
    if is_certain:
        yield BlockGuess(with_threads(likely), is_firm=is_firm)
    else:
        yield BlockGuess(with_threads(smallest), is_firm=is_firm)
        yield assuming(likely)


def blocks_that_reach_more(space: BlockSpace, guesses: Sequence[BlockGuess]) -> Iterator[BlockGuess]:
    """Further shapes, if the threads' numbers have led all of `guesses` past some code."""
    hidden = hidden_code(space, guesses)
    threads = space.limit or MAX_BLOCK_THREADS
    for width, layers in ((threads, 1), (WARP_THREADS, 1), (WARP_THREADS, 4), (16, 1)):
        rows = threads // (width * layers)
        if hidden and rows and (rows == 1 or space.has_rows or layers > 1) and (layers == 1 or space.has_layers):
            kernel = space.unrolled((width, rows, layers))
            if not hidden <= kernel.unreached:
                hidden &= kernel.unreached
                yield BlockGuess(kernel, f"if the block {in_words(kernel.block)}", is_firm=False)


def hidden_code(space: BlockSpace, guesses: Sequence[BlockGuess]) -> set[Op]:
    """The accesses and barriers that no guess reaches, if some branch on the thread's number went only one way."""
    if space.limit and not (space.has_rows or space.has_layers):  # no block has other threads than those tried
        return set()
    code = space.code
    unreached = set.intersection(*(each.kernel.unreached for each in guesses))
    unreached = {op for op in unreached if op in code.roles and code.roles[op].kind in _WORTH_REACHING}
    if not unreached:
        return unreached
    by_thread = computed_from(_THREAD_NUMBERS, [op for op in code.ops if op in code.evaluated])
    walked = {node.last_op for each in guesses for node in each.kernel.nodes}
    forks = (
        block for block in code.relevant if block.ops[-1] in walked and by_thread.intersection(block.ops[-1].reads)
    )
    return unreached if any(each.ops[-1] not in walked for fork in forks for each in fork.successors) else set()
