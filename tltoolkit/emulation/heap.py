"""The card's memory. Its bytes are the host's, but a kernel sees each allocation far from all others.

So an allocation is as well aligned as on a GPU, and an overrun lands in no other.
"""

import ctypes
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tltoolkit.isa.arrays import Array
from tltoolkit.sim.addresses import PRIVATE_SHIFT
from tltoolkit.sim.memory import POISON, Memory, Span

_FIRST_NUMBER = 1 << 48 - PRIVATE_SHIFT
"""Above every address of the host."""
_WORD_BYTES = 4


def host_bytes(address: int, size: int) -> Array:
    """In place."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)) if size else np.zeros(0, np.uint8)


class Allocation:
    """A subclass says where the bytes are. Kernels reach them from when `address` is first read until it is dropped."""

    def __init__(self, *, is_device: bool = True) -> None:
        self.is_device = is_device
        """False for pinned memory of the host."""
        self._address = 0 if is_device else HEAP.enter(self)
        self._is_unset = False
        self._marks: Array | None = None

    def locate(self) -> tuple[int, int, object]:
        """The host's address, the size, and what keeps the bytes there."""
        raise NotImplementedError

    @property
    def address(self) -> int:
        if not self._address:
            self._address = HEAP.enter(self)
        return self._address

    def address_of(self, host: int) -> int:
        """Where a kernel sees what the host has at that address."""
        return self.address + host - self.locate()[0]

    @property
    def has_unset_bytes(self) -> bool:
        return self._is_unset

    def mark_unset(self) -> None:
        self._is_unset, self._marks = True, None

    def mark_set(self, start: int, shape: Sequence[int], strides: Sequence[int]) -> None:
        """The host has written these bytes. Give the bytes of an element as one more axis."""
        if not self._is_unset or not all(shape):
            return
        size = self.locate()[1]
        written = int(np.prod([extent for extent, stride in zip(shape, strides, strict=True) if stride]))
        if written >= size or (marks := self.marks(size)) is None:
            self._is_unset, self._marks = False, None
        elif start + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)) < size:
            as_strided(marks[start:], shape, strides)[...] = 0

    def marks(self, size: int) -> Array | None:
        """A byte for each, with the bits set that nothing has written. None once it is known that there are none."""
        if self._is_unset and self._marks is None:
            self._marks = np.full(size + _WORD_BYTES, 0xFF, np.uint8)  # a word may overhang
        elif self._marks is not None and len(self._marks) != size + _WORD_BYTES:  # it was resized
            self._is_unset, self._marks = False, None
        return self._marks

    def drop_spent_marks(self) -> None:
        if self._marks is not None and not self._marks[:-_WORD_BYTES].view(bool).any():
            self._is_unset, self._marks = False, None


class RawAllocation(Allocation):
    """As from `cudaMalloc`: unset, and holding NaN."""

    def __init__(self, size: int, *, is_device: bool = True) -> None:
        super().__init__(is_device=is_device)
        self.bytes = np.full(size + _WORD_BYTES, POISON, np.uint8)[:size]
        if is_device:
            self.mark_unset()

    def locate(self) -> tuple[int, int, object]:
        return self.bytes.ctypes.data, len(self.bytes), self.bytes


class Heap:
    def __init__(self) -> None:
        self.memory = Memory(is_private=True, first_number=_FIRST_NUMBER)
        self._live: dict[int, weakref.ref[Allocation]] = {}
        self._attached: dict[int, tuple[int, int, Array | None]] = {}

    def enter(self, allocation: Allocation) -> int:
        address = self.memory.private_address()
        self._live[address >> PRIVATE_SHIFT] = weakref.ref(allocation)
        return address

    def find(self, address: int) -> Allocation | None:
        """The one that an address is in or near."""
        reference = self._live.get(address >> PRIVATE_SHIFT)
        return reference() if reference else None

    def find_pinned(self, host: int) -> Allocation | None:
        """By an address of the host."""
        for allocation in filter(None, (each() for each in list(self._live.values()))):
            start, size, _ = allocation.locate()
            if not allocation.is_device and start <= host < start + size:
                return allocation
        return None

    def is_on_card(self, address: int) -> bool:
        return address >> PRIVATE_SHIFT >= _FIRST_NUMBER

    def attach_all(self) -> list[object]:
        """Bring `memory` up to date. A table of pointers may lead to any allocation. Keep the result for the launch."""
        owners: list[object] = []
        for number, reference in list(self._live.items()):
            if (allocation := reference()) is None:
                del self._live[number]
                self._attached.pop(number, None)
                self.memory.detach(number << PRIVATE_SHIFT)
                continue
            host, size, owner = allocation.locate()
            marks, before = allocation.marks(size), self._attached.get(number)
            if before is None or before[:2] != (host, size) or before[2] is not marks:
                self._attached[number] = host, size, marks
                self.memory.attach(Span("an allocation that is no argument", allocation.address, size, host), marks)
            owners.append(owner)
        return owners

    def marks_of(self, span: Span) -> Array | None:
        return self._attached[span.address >> PRIVATE_SHIFT][2]


HEAP = Heap()
