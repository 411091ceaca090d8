"""Hold each access to the view or the shared buffer that its address is computed from.

For `core/observers/bounds.cc`, in numbers of 64 bits: a bound is a count and that many layouts. A layout is the start
and the size of its allocation, its own start, the bytes of a run, a count, and that many pairs of stride and extent.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tltoolkit.isa.arrays import Array
from tltoolkit.ptx.layout import SharedArray
from tltoolkit.ptx.provenance import Source
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.names import Names, View

if TYPE_CHECKING:
    from tltoolkit.sim.program import Program

_NO_BOUND = -1


class AccessBounds:
    def __init__(self, program: "Program", names: Names, memory: Memory, dynamic: SharedArray | None) -> None:
        self._program, self._names, self._memory, self._dynamic = program, names, memory, dynamic

    def views_of(self, pc: int, *, is_shared: bool) -> list[View]:
        """What an instruction may mean in that space. A shared buffer has its offset in the block's memory."""
        return self._views(self._sources().get(pc, frozenset()), is_shared)

    def shared_views(self) -> list[View]:
        return self._views(frozenset(self._names.shared), is_shared=True)

    def encoded(self) -> tuple[Array, Array]:
        """The bounds, and two numbers for each instruction. Both are empty if every view fills its allocation."""
        if not self._names.shared and not self._global_bound(list(self._names.views.values())):
            return np.zeros(0), np.zeros(0)
        bounds: list[list[int]] = []
        pairs: dict[frozenset[Source], list[int]] = {}
        numbers = np.full((len(self._program.linked.ops), 2), _NO_BOUND)
        for pc, sources in self._sources().items():
            if sources not in pairs:
                views, buffers = self._views(sources, is_shared=False), self._views(sources, is_shared=True)
                pairs[sources] = []
                for bound in (self._global_bound(views), self._shared_bound(buffers)):
                    pairs[sources].append(len(bounds) if bound else _NO_BOUND)
                    bounds += [bound] * bool(bound)
            numbers[pc] = pairs[sources]
        return np.array([each for bound in bounds for each in bound], np.uint64).view(np.uint32), numbers

    def _sources(self) -> dict[int, frozenset[Source]]:
        return self._program.address_sources(frozenset([*self._names.views, *self._names.shared]))

    def _views(self, sources: frozenset[Source], is_shared: bool) -> list[View]:
        if not is_shared:
            return [self._names.views[at] for at in sorted(each for each in sources if isinstance(each, int))]
        start = self._dynamic.start if self._dynamic else 0
        symbols = sorted(each for each in sources if isinstance(each, str) and self._dynamic)
        return [view._replace(address=start + view.address) for each in symbols for view in self._names.shared[each]]

    def _global_bound(self, views: Sequence[View]) -> list[int]:
        allocations = [self._memory.attached_at(each.address) for each in views]
        layouts = [[at.address, at.size, *_layout(view)] for view, at in zip(views, allocations, strict=True) if at]
        return _bound(layouts) if any(each[2:] != [*each[:2], 0] for each in layouts) else []

    def _shared_bound(self, buffers: Sequence[View]) -> list[int]:
        if not buffers or not self._dynamic:
            return []
        return _bound(
            [[self._dynamic.start, self._dynamic.stop - self._dynamic.start, *_layout(each)] for each in buffers]
        )


def _bound(layouts: Sequence[Sequence[int]]) -> list[int]:
    return [len(layouts), *(number for layout in layouts for number in layout)]


def _layout(view: View) -> list[int]:
    """Axes that overlap, as those of a sliding window do, count as one run."""
    run = reach = view.element_bytes if view.reach else 0
    outer: list[int] = []
    for stride, extent, _ in reversed(view.axes if view.reach else []):
        if stride < reach or (stride == reach and not outer):
            run, outer = reach + stride * (extent - 1), []
        else:
            outer = [stride, extent, *outer]
        reach += stride * (extent - 1)
    return [view.address, run, len(outer) // 2, *outer]
