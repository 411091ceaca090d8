"""The threads of one cluster, and their names."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tltoolkit.isa.archs import WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.sim.launch import LaunchShape


class Threads:
    """Threads are numbered through the cluster. Each block is padded, so that no warp or warpgroup spans two."""

    def __init__(self, shape: LaunchShape) -> None:
        self.per_block, self.blocks = prod(shape.block), prod(shape.cluster)
        unit = WARP_THREADS if self.blocks == 1 else WARPGROUP_THREADS
        self.pitch = -(-self.per_block // unit) * unit
        self.count = self.pitch * self.blocks
        self.block, self.in_block = np.divmod(np.arange(self.count), self.pitch)

    def name(self, thread: int) -> str:
        block, number = divmod(thread, self.pitch)
        return f"thread {number}" + self._of_rank(block)

    def names(self, lanes: Sequence[int]) -> str:
        """Such as `threads 0-31, 64`, from a mask of lanes for each warp."""
        is_named = np.unpackbits(np.array(lanes, "<u4").view(np.uint8), bitorder="little")
        parts = []
        for block, flags in enumerate(is_named.reshape(self.blocks, self.pitch)):
            if len(numbers := np.flatnonzero(flags)):
                runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
                listed = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:4]]
                text = f"thread{'s' * (len(numbers) > 1)} {', '.join(listed)}{', ...' * (len(runs) > 4)}"
                parts.append(text + self._of_rank(block))
        return " and ".join(parts)

    def _of_rank(self, block: int) -> str:
        return f" of rank {block}" if self.blocks > 1 else ""
