"""What a kernel's author calls its memory. PTX does not say, so a framework does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple


class Axis(NamedTuple):
    stride_bytes: int
    extent: int
    position: int


class View(NamedTuple):
    """An array as its author indexes it."""

    name: str
    address: int
    """Of its first element. For a shared buffer, the offset in dynamic shared memory."""
    element_bytes: int
    shape: Sequence[int]
    strides: Sequence[int]
    """In elements."""

    @property
    def axes(self) -> list[Axis]:
        """Those along which the address changes, the widest stride first."""
        axes = [Axis(self.strides[at] * self.element_bytes, extent, at) for at, extent in enumerate(self.shape)]
        return sorted((each for each in axes if each.stride_bytes and each.extent > 1), reverse=True)

    @property
    def reach(self) -> int:
        """The bytes from the start of its first element to the end of its last."""
        last = sum(each.stride_bytes * (each.extent - 1) for each in self.axes)
        return last + self.element_bytes if all(self.shape) else 0

    def holds(self, address: int) -> bool:
        index, rest = self._index_at(address)
        return rest < self.element_bytes and all(
            0 <= at < size for at, size in zip(index, self.shape or [1], strict=True)
        )

    def element_at(self, address: int) -> str:
        """Such as `x[3, 17]`. The index may lie outside the shape."""
        index, rest = self._index_at(address)
        return f"{self.name}{index}" + f" + {rest} bytes" * (rest >= self.element_bytes)

    def _index_at(self, address: int) -> tuple[list[int], int]:
        """With the bytes that are left over."""
        index, rest, axes = [0] * max(1, len(self.shape)), address - self.address, self.axes
        has_thin_rows = self.shape and self.shape[-1] == 1 and self.strides[-1] == 1
        if not axes or (has_thin_rows and axes[-1].stride_bytes > self.element_bytes):
            axes.append(Axis(self.element_bytes, 1, len(index) - 1))
        for axis in axes:
            index[axis.position], rest = divmod(rest, axis.stride_bytes)
        return index, rest

    def __str__(self) -> str:
        is_dense = self.reach == self.element_bytes * prod(self.shape)
        return f"{self.name}, which has shape {list(self.shape)}" + f" and strides {list(self.strides)}" * (
            not is_dense
        )


@dataclass(frozen=True)
class Names:
    views: Mapping[int, View] = field(default_factory=dict)
    """By the position of the parameter that points to it, or that holds its tensor map."""
    shared: Mapping[str, Sequence[View]] = field(default_factory=dict)
    """The buffers in dynamic shared memory, by the symbol through which the PTX reaches them."""
    has_programs: bool = False
    """Whether the author writes programs, as in Triton. Each is a cluster, whose warps never diverge."""


NO_NAMES = Names()
