"""Global memory: the host's arrays, mapped in place, and buffers of the executor's own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.isa.arrays import Array, byte_bounds
from tltoolkit.sim.addresses import PRIVATE_SHIFT, WINDOWS
from tltoolkit.sim.regions import Regions

POISON = 0xFF
"""What memory holds before it is written: NaN as any float."""
_ALIGNMENT = 256
TOUCHED_BYTES = 1024
"""The size of a page in `Memory.noting_pages`."""


class Span(NamedTuple):
    name: str
    address: int
    """As a kernel sees it."""
    size: int
    host: int
    owner: Array | None = None
    """Keeps the bytes alive. With none, whoever attached the span does."""

    @property
    def stop(self) -> int:
        return self.address + self.size

    def distance(self, address: int) -> int:
        return max(self.address - address, address - self.stop + 1, 0)


class Memory:
    """With `is_private`, a kernel sees its own buffers far apart, and at the same addresses in every run."""

    def __init__(self, *, is_private: bool, first_number: int = 1) -> None:
        self._is_private, self._numbers = is_private, count(first_number)
        self._attached: dict[int, Span] = {}
        """By the high bits of a private address."""
        self._attached_in_place: dict[int, Span] = {}
        self._own: list[Span] = []
        self._mapped: dict[tuple[int, int, bool], Span] = {}
        self.readable, self.writable, self.unset, self.touched = Regions(), Regions(), Regions(), Regions()
        self._marks: list[Array] = []

    @property
    def buffers(self) -> list[Span]:
        return [*self._own, *self._mapped.values(), *self._all_attached()]

    def private_address(self) -> int:
        """One that no buffer has had, far from all others."""
        return next(self._numbers) << PRIVATE_SHIFT | WINDOWS["global"]

    def attach(self, span: Span, marks: Array | None = None) -> None:
        """Let kernels reach the host's bytes, at a private address or their own. `marks` are their unset bits."""
        self.detach(span.address)
        spans, key = self._home_of(span.address)
        spans[key] = self._entered(span)
        if marks is not None:
            self.unset.add(span.address, span.size, marks.ctypes.data)

    def detach(self, address: int) -> None:
        spans, key = self._home_of(address)
        if span := spans.pop(key, None):
            for regions in (self.readable, self.writable, self.unset):
                regions.remove(span.address, span.size)

    def attached_at(self, address: int) -> Span | None:
        """The span that an address is in or, if it is a private one, near."""
        in_place = (each for each in self._attached_in_place.values() if not each.distance(address))
        return next(in_place, None) or self._attached.get(address >> PRIVATE_SHIFT)

    def _home_of(self, start: int) -> tuple[dict[int, Span], int]:
        is_private = start % (1 << PRIVATE_SHIFT) == WINDOWS["global"]
        return (self._attached, start >> PRIVATE_SHIFT) if is_private else (self._attached_in_place, start)

    def _all_attached(self) -> list[Span]:
        return [*self._attached.values(), *self._attached_in_place.values()]

    @contextmanager
    def noting_pages(self) -> Iterator[dict[Span, Array]]:
        """Yields a flag for each page of each attached span. Launches set those of the pages that they reach."""
        flags = {span: np.zeros(-(-span.size // TOUCHED_BYTES), np.uint8) for span in self._all_attached()}
        for span, pages in flags.items():
            self.touched.add(span.address, span.size, pages.ctypes.data)
        try:
            yield flags
        finally:
            self.touched = Regions()

    def allocate(self, name: str, size: int, skew: int = 0) -> Array:
        """Zeroed bytes that start `skew` past an aligned address."""
        try:
            spare = np.zeros(size + 2 * _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise UndecidedError(f"this machine has too little memory for {name}, which has {size} bytes") from None
        start = -spare.ctypes.data % _ALIGNMENT + skew
        host = spare.ctypes.data + start
        address = self.private_address() + skew if self._is_private else host
        self._own.append(self._entered(Span(name, address, size, host, spare)))
        return np.ndarray(size, np.uint8, spare, start)

    def allocate_array(self, name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        return np.ndarray(shape, dtype, self.allocate(name, prod(shape) * dtype.itemsize))

    def mark_unset(self, array: Array) -> None:
        """An array from `allocate` now counts as fresh memory, which nothing has written."""
        self._marks.append(np.full(array.nbytes, 0xFF, np.uint8))
        self.unset.add(self.address_of(array), array.nbytes, self._marks[-1].ctypes.data)

    @contextmanager
    def for_one_launch(self) -> Iterator[Callable[[str, bytes], int]]:
        """Yields a function that puts bytes in a named buffer and gives its address. Those buffers go afterwards."""
        placed: dict[int, int] = {}

        def place(name: str, data: bytes) -> int:
            self.allocate(name, len(data))[:] = np.frombuffer(data, np.uint8)
            placed[self._own[-1].address] = len(data)
            return self._own[-1].address

        try:
            yield place
        finally:
            self._own = [each for each in self._own if each.address not in placed]
            for address, size in placed.items():
                self.readable.remove(address, size)
                self.writable.remove(address, size)

    def address_of(self, array: Array, name: str | None = None) -> int:
        """The address of its first element. An array that is not part of an own buffer gets mapped, until `unmap`."""
        first = array.ctypes.data
        for each in self._own:
            if each.host <= first <= each.host + each.size:
                return each.address + first - each.host
        low, high, _ = key = _extent(array)
        span = Span(name or f"the array at {low:#x}", low, high - low, low, array)
        self._mapped[key] = span if key in self._mapped else self._entered(span)
        return first

    def unmap(self, array: Array) -> bool:
        """Its views go with it. Returns whether there was any."""
        low, high, _ = _extent(array)
        gone = [self._mapped.pop(key) for key in list(self._mapped) if low <= key[0] and key[1] <= high]
        if gone:
            start, stop = self.readable.remove(low, high - low)
            self.writable.remove(start, stop - start)
            for each in self._mapped.values():  # what overlapped it was in the same rows
                if start <= each.address < stop:
                    self._entered(each)
        return bool(gone)

    def nearest(self, address: int) -> Span | None:
        """The buffer that an address was most likely meant to be in."""
        found = min(self.buffers, key=lambda each: (each.distance(address), -each.size), default=None)
        return found if found and found.distance(address) < min(1 << PRIVATE_SHIFT - 1, address // 2) else None

    def _entered(self, span: Span) -> Span:
        for regions in (self.readable, self.writable)[: 1 + (span.owner is None or span.owner.flags.writeable)]:
            regions.add(span.address, span.size, span.host)
        return span


def _extent(array: Array) -> tuple[int, int, bool]:
    low, high = byte_bounds(array)
    return low, high, array.flags.writeable
