"""The bytes of shared memory that one instruction reaches, and whether two instructions reach the same."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from tltoolkit.hazards.analysis.threads import ThreadSet, members
from tltoolkit.hazards.analysis.values import Number, ThreadOffsets
from tltoolkit.isa.archs import MAX_BLOCK_THREADS, WARP_THREADS
from tltoolkit.isa.descriptors import DESCRIPTOR_ADDRESS_MASK

WINDOW_BYTES = 2 * (DESCRIPTOR_ADDRESS_MASK + 1)
"""More than any block's shared memory. It bounds the masks below, whatever address a faulty kernel computes."""


class Between(Enum):
    """Which pairs of threads a search for a common byte considers."""

    THREADS = auto()
    """Any two."""
    LANES = auto()
    """Two of the same warp."""
    WARPS = auto()
    """Two of different warps."""


class ThreadPair(NamedTuple):
    first: int
    second: int


class Shifts(NamedTuple):
    """The bytes by which an address moves in each case of a choice."""

    choice: int
    amounts: tuple[int, ...]

    def distances_to(self, other: "Shifts") -> set[int]:
        if self.choice == other.choice:
            return {theirs - mine for mine, theirs in zip(self.amounts, other.amounts, strict=True)}
        return {theirs - mine for mine in set(self.amounts) for theirs in set(other.amounts)}


_NO_SHIFT = Shifts(0, (0,))


class Footprint:
    """Each thread reaches the bytes in `byte_mask`, in which bit i stands for the byte at its own `address` + i."""

    __slots__ = ("address", "byte_mask", "high", "is_collective", "is_open_ended", "low", "shifts")

    def __init__(self, address: Number, byte_mask: int, *, is_collective: bool = False) -> None:
        self.address, self.byte_mask = address, byte_mask
        self.low, self.high = address.low, address.high + byte_mask.bit_length()
        """Whatever any thread may reach lies from `low` up to, and not including, `high`."""
        self.is_collective = is_collective
        """Whether the bytes belong to no one thread. With ldmatrix, a lane gives a row's address and others get it."""
        self.is_open_ended = False
        """Whether bytes beyond the mask may be reached too, as by a TMA box of unknown size."""
        self.shifts: Shifts | None = None if address.unknown else _NO_SHIFT
        """What the unknown part of the address can be, if that has few cases."""

    def overlaps(self, threads: ThreadSet, other: "Footprint", other_threads: ThreadSet) -> bool | None:
        """Whether `threads` here and `other_threads` there reach a common byte. None if that cannot be decided."""
        if self.low >= other.high or other.low >= self.high:
            return False
        unknowns_cancel = self.address.unknown == other.address.unknown and not self.address.varies
        if unknowns_cancel:
            shifts = {0}
        elif self.shifts and other.shifts:
            shifts = self.shifts.distances_to(other.shifts)
        else:
            return None
        (mine, my_start), (theirs, their_start) = self._bytes_of(threads), other._bytes_of(other_threads)
        for distance in (their_start - my_start + shift for shift in shifts):
            if abs(distance) < WINDOW_BYTES:
                if (mine >> distance) & theirs if distance > 0 else (theirs >> -distance) & mine:
                    return True if unknowns_cancel else None
        return None if self.is_open_ended or other.is_open_ended else False

    def may_pass_data_to(self, other: "Footprint") -> bool:
        """A quick test. False if the two lie apart, or if every thread has a place of its own and uses it in both."""
        if self.low >= other.high or other.low >= self.high:
            return False
        has_own_places = self.address.per_thread and self.address.per_thread.are_distinct
        return not (has_own_places and self.address == other.address and self.byte_mask == other.byte_mask)

    def sharing_threads(
        self, threads: ThreadSet, other: "Footprint", other_threads: ThreadSet, between: Between
    ) -> ThreadPair | None:
        """One of `threads` here and a different one of `other_threads` there that reach a common byte, if any do."""
        # Accesses are aligned to their size, so two overlap if they lie in one cell of the larger size.
        cell_bytes = max(self.byte_mask.bit_length(), other.byte_mask.bit_length())
        # Counting from this access's own cell lets all the tiles of an array share one cached answer.
        origin = self.address.offset - self.address.offset % cell_bytes
        mine = _Addresses(self.address.offset - origin, self.address.per_thread, threads)
        theirs = _Addresses(other.address.offset - origin, other.address.per_thread, other_threads)
        return _sharing_threads(mine, theirs, cell_bytes, between)

    def known_bytes(self, threads: ThreadSet) -> int:
        """A mask of the bytes that `threads` reach, in which bit i stands for address i. The address must be known."""
        mask, start = self._bytes_of(threads)
        return mask << start if 0 <= start < WINDOW_BYTES else 1 << WINDOW_BYTES

    def _bytes_of(self, threads: ThreadSet) -> tuple[int, int]:
        """A mask of the bytes that `threads` reach together, and the address for which its bit 0 stands."""
        mask, lowest_offset = _combined_mask(self.address.per_thread, self.byte_mask, threads)
        return mask, self.address.offset + lowest_offset


class _Addresses(NamedTuple):
    start: int
    per_thread: ThreadOffsets | None
    threads: ThreadSet

    def by_thread(self) -> Sequence[tuple[int, int]]:
        """Each thread, with its address."""
        start, offsets = self.start, self.per_thread
        return [(thread, start + offsets.values[thread] if offsets else start) for thread in members(self.threads)]


@lru_cache(maxsize=1024)
def _combined_mask(per_thread: ThreadOffsets | None, byte_mask: int, threads: ThreadSet) -> tuple[int, int]:
    offsets = {offset for _, offset in _Addresses(0, per_thread, threads).by_thread()}
    lowest, combined = min(offsets, default=0), 0
    for offset in offsets:
        if offset - lowest < WINDOW_BYTES:
            combined |= byte_mask << (offset - lowest)
    return combined, lowest


@lru_cache(maxsize=4096)
def _sharing_threads(first: _Addresses, second: _Addresses, cell_bytes: int, between: Between) -> ThreadPair | None:
    """The two threads must be in one scope (a warp or the block) and in different units (threads or warps)."""
    scope_threads = WARP_THREADS if between is Between.LANES else MAX_BLOCK_THREADS
    unit_threads = WARP_THREADS if between is Between.WARPS else 1
    users: dict[tuple[int, int], dict[int, int]] = {}  # for a scope and a cell: a thread of each unit that reaches it
    for thread, address in first.by_thread():
        users.setdefault((thread // scope_threads, address // cell_bytes), {})[thread // unit_threads] = thread
    for thread, address in second.by_thread():
        units = users.get((thread // scope_threads, address // cell_bytes))
        # Where several threads write one value to one place, as Triton's do, each can read its own.
        if units and thread // unit_threads not in units:
            return ThreadPair(next(iter(units.values())), thread)
    return None
