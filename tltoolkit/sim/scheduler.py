"""Which threads are at which instruction, and which of them run next."""

from collections.abc import Sequence

from tltoolkit.ptx.flow import blocks_in, structure
from tltoolkit.ptx.linking import Op


class Scheduler:
    """Threads at one instruction run together. Those earliest in the program go first, so branches join again.

    A thread that is in none of these tables waits at a barrier, which holds it.
    """

    def __init__(self, ops: Sequence[Op]) -> None:
        self.blocks = list(blocks_in(structure(ops)))
        self.rank, self.stop = [0] * len(ops), [0] * len(ops)
        """For each instruction: its place in the order, and where its basic block ends."""
        position = 0
        for block in self.blocks:
            start, stop = block.start, block.start + len(block.ops)
            self.rank[start:stop], self.stop[start:stop] = (
                range(position, position + stop - start),
                [stop] * (stop - start),
            )
            position += stop - start
        self.reset(0)

    def reset(self, threads: int) -> None:
        self.live = threads
        self.ready: dict[int, int] = {0: threads}
        self.resting: dict[int, int] = {}
        """Those that have had a long turn, and go on when no other can."""
        self.polls = 0
        self.progress = 0
        """Counts whatever could end a wait."""

    def send(self, pc: int, threads: int) -> None:
        if threads:
            self.ready[pc] = self.ready.get(pc, 0) | threads

    def send_all(self, parked: dict[int, int], step: int = 0) -> None:
        for pc, threads in parked.items():
            self.send(pc + step, threads)
        parked.clear()

    def take(self) -> tuple[int, int]:
        pc = min(self.ready, key=self.rank.__getitem__)
        return pc, self.ready.pop(pc)

    def reaches(self, start: int, goal: int) -> bool:
        """Whether control can flow from one instruction to another."""
        pending = [block for block in self.blocks if block.start + len(block.ops) == self.stop[start]]
        if self.stop[start] == self.stop[goal] and start < goal:
            return True
        seen = set()
        while pending:
            for block in pending.pop().successors:
                if block not in seen:
                    seen.add(block)
                    pending.append(block)
        return any(block.start + len(block.ops) == self.stop[goal] for block in seen)


def park(parked: dict[int, int], pc: int, threads: int) -> None:
    if threads:
        parked[pc] = parked.get(pc, 0) | threads


def unpark(parked: dict[int, int], threads: int) -> dict[int, int]:
    """Take those threads out, and return where they were."""
    taken = {pc: bits & threads for pc, bits in parked.items() if bits & threads}
    for pc, bits in taken.items():
        parked[pc] &= ~bits
        if not parked[pc]:
            del parked[pc]
    return taken


def union(parked: dict[int, int]) -> int:
    threads = 0
    for bits in parked.values():
        threads |= bits
    return threads
