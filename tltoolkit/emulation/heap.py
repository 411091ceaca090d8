"""The card's memory. Its bytes are the host's, but a kernel sees each allocation far from all others.

So an allocation is as well aligned as on a GPU, and an overrun lands in no other.
"""

import ctypes
import weakref
from abc import ABC, abstractmethod
from math import prod

import numpy as np

from tltoolkit.isa.arrays import Array
from tltoolkit.sim.addresses import PRIVATE_SHIFT
from tltoolkit.sim.memory import POISON, Memory, Span
from tltoolkit.sim.names import View

_FIRST_NUMBER = 1 << 48 - PRIVATE_SHIFT
"""Above every address of the host."""
_WORD_BYTES = 4


def host_bytes(address: int, size: int) -> Array:
    """In place."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)) if size else np.zeros(0, np.uint8)


class Allocation(ABC):
    """A subclass says where the bytes are. Kernels reach them from when `address` is first read until it is dropped."""

    def __init__(self, *, is_device: bool = True) -> None:
        self.is_device = is_device
        """False for pinned memory of the host, which kernels see at the host's address."""
        self._address = 0
        self._is_unset = False
        self._marks: Array | None = None
        if not is_device:
            HEAP.pin(self)

    @abstractmethod
    def locate(self) -> tuple[int, int, object]:
        """The host's address, the size, and what keeps the bytes there."""

    @property
    def address(self) -> int:
        if not self.is_device:
            return self.locate()[0]
        if not self._address:
            self._address = HEAP.enter(self)
        return self._address

    def address_of(self, host: int) -> int:
        """Where a kernel sees what the host has at that address."""
        return self.address + host - self.locate()[0]

    def bytes_from(self, address: int) -> int:
        """How many it has at and after an address as a kernel sees it."""
        return max(0, self.address + self.locate()[1] - address)

    @property
    def has_unset_bytes(self) -> bool:
        return self._is_unset

    def mark_unset(self) -> None:
        self._is_unset, self._marks = True, None

    def mark_grown(self, old_size: int) -> None:
        """It has been made longer, and the new bytes are unset."""
        kept, marks = self.marks(old_size), np.full(self.locate()[1] + _WORD_BYTES, 0xFF, np.uint8)
        marks[:old_size] = 0 if kept is None else kept[:old_size]
        self._is_unset, self._marks = True, marks

    def mark_set(self, view: View, *, but_poison: bool = False) -> None:
        """The host may have written these elements, which start at an offset in the allocation.

        With `but_poison`, one that still has all its bits set was left out. That is a NaN which nothing computes.
        """
        host, size, _ = self.locate()
        if not self._is_unset or not view.reach or view.address + view.reach > size:
            return

        def elements(data: Array) -> Array:
            strides = [each * view.element_bytes for each in view.strides]
            return np.ndarray(view.shape, f"i{view.element_bytes}", data, view.address, strides)

        is_kept = elements(host_bytes(host, size)) == -1 if but_poison else np.False_
        written = view.element_bytes * prod(each.extent for each in view.axes)
        if (written >= size and not is_kept.any()) or (marks := self.marks(size)) is None:
            self.mark_all_set()
        else:
            np.copyto(elements(marks), 0, where=~is_kept)

    def mark_all_set(self) -> None:
        self._is_unset, self._marks = False, None

    def marks(self, size: int) -> Array | None:
        """A byte for each, with the bits set that nothing has written. None once it is known that there are none."""
        if self._is_unset and self._marks is None:
            self._marks = np.full(size + _WORD_BYTES, 0xFF, np.uint8)  # a word may overhang
        elif self._marks is not None and len(self._marks) != size + _WORD_BYTES:  # it was resized
            self.mark_all_set()
        return self._marks

    def drop_spent_marks(self) -> None:
        if self._marks is not None and not self._marks[:-_WORD_BYTES].view(bool).any():
            self.mark_all_set()


class RawAllocation(Allocation):
    """As from `cudaMalloc`: unset, and holding NaN."""

    def __init__(self, size: int, *, is_device: bool = True) -> None:
        self.bytes = np.full(size + _WORD_BYTES, POISON, np.uint8)[:size]
        super().__init__(is_device=is_device)
        if is_device:
            self.mark_unset()

    def locate(self) -> tuple[int, int, object]:
        return self.bytes.ctypes.data, len(self.bytes), self.bytes


class Heap:
    def __init__(self) -> None:
        self.memory = Memory(is_private=True, first_number=_FIRST_NUMBER)
        self._on_card: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()
        self._pinned: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()
        self._attached: dict[int, tuple[int, int, Array | None]] = {}

    def enter(self, allocation: Allocation) -> int:
        address = self.memory.private_address()
        self._on_card[address >> PRIVATE_SHIFT] = allocation
        return address

    def pin(self, allocation: Allocation) -> None:
        self._pinned[id(allocation)] = allocation

    def find(self, address: int) -> Allocation | None:
        """The one of the card that an address is in or near, or the pinned one that it is in."""
        if self.is_on_card(address):
            return self._on_card.get(address >> PRIVATE_SHIFT)
        return next((each for each in _values(self._pinned) if 0 <= address - each.address < each.locate()[1]), None)

    def is_on_card(self, address: int) -> bool:
        return address >> PRIVATE_SHIFT >= _FIRST_NUMBER

    def attach_all(self) -> list[object]:
        """Bring `memory` up to date. A table of pointers may lead to any allocation. Keep the result for the launch."""
        live = {each.address: (each, *each.locate()) for each in (*_values(self._on_card), *_values(self._pinned))}
        for address in self._attached.keys() - live.keys():
            del self._attached[address]
            self.memory.detach(address)
        for address, (allocation, host, size, _) in live.items():
            marks, before = allocation.marks(size), self._attached.get(address)
            if before is None or before[:2] != (host, size) or before[2] is not marks:
                self._attached[address] = host, size, marks
                self.memory.attach(Span("an allocation that is no argument", address, size, host), marks)
        return list(live.values())

    def marks_of(self, span: Span) -> Array | None:
        return self._attached[span.address][2]


def _values(allocations: "weakref.WeakValueDictionary[int, Allocation]") -> list[Allocation]:
    """Another thread may add to them meanwhile."""
    return list(filter(None, (each() for each in allocations.valuerefs())))


HEAP = Heap()
