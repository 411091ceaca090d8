"""Cover the values of a symbolic size with a few kernels, where no one kernel is good for all. It needs no TVM."""

from collections.abc import Callable, Sequence
from math import inf, log
from typing import TypeVar

Kernel = TypeVar("Kernel")

SAMPLED_SIZES = (16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096, 8192)
"""Each stands for the sizes above the one before it, and the last for all larger ones too."""
_MOST_KERNELS = 4
_LEAST_GAIN = 0.04
"""Each kernel costs time to compile, so it must take this fraction off the geometric mean of the times."""


def cut_into_ranges(best: Sequence[Kernel], slowdown: Callable[[Kernel, Kernel], float]) -> list[tuple[int, Kernel]]:
    """For each range, the number of its last sample, and its kernel.

    `best` has the kernel of each sample, from the smallest up. `slowdown(own, other)` is how many times longer a sample
    takes with another kernel than its own. A kernel never serves a larger sample than the one that it was made for.
    """
    losses = [[log(slowdown(own, other)) for own in best[: last + 1]] for last, other in enumerate(best)]
    price = _LEAST_GAIN * len(best)
    # For the first so many samples, the least loss and its ranges. Each round allows one more kernel.
    least: list[tuple[float, list[tuple[int, Kernel]]]] = [(0.0, []), *[(inf, [])] * len(best)]
    for _ in range(_MOST_KERNELS):
        least[1:] = [
            min(
                (
                    (before + price + sum(losses[source][start:end]), [*ranges, (end - 1, best[source])])
                    for start, (before, ranges) in enumerate(least[:end])
                    for source in range(end - 1, len(best))
                ),
                key=lambda each: each[0],
            )
            for end in range(1, len(best) + 1)
        ]
    return least[-1][1]
