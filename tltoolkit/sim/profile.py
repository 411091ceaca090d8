"""What `--profile` counts, by source line."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ProfileRow:
    """The accesses of one opcode on one source line to one space, or those of one PTX line that has no `.loc`."""

    kernel: str
    source: str | None
    callers: tuple[str, ...]
    """The lines from which `source` was called, the nearest first."""
    line: int
    """The first in the PTX."""
    opcode: str
    space: str | None
    """`shared` or `global`. None for accesses that ran and were not counted, whose numbers are all zero."""
    requests: int = 0
    """One for each time that a warp ran it."""
    count: int = 0
    """Wavefronts in shared memory, sectors in global memory."""
    least: int = 0
    """What `count` would be with no bank conflict, or with the same bytes side by side."""

    @property
    def place(self) -> Hashable:
        return self.kernel, self.source or self.line, self.callers, self.opcode, self.space


def added_up(rows: Iterable[ProfileRow]) -> tuple[ProfileRow, ...]:
    """One row for each place, in the order in which they first come."""
    totals: dict[Hashable, ProfileRow] = {}
    for row in rows:
        old = totals.get(row.place) or replace(row, requests=0, count=0, least=0)
        totals[row.place] = replace(
            old, requests=old.requests + row.requests, count=old.count + row.count, least=old.least + row.least
        )
    return tuple(totals.values())
