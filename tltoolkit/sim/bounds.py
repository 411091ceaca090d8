"""Hold each access to the view or the shared buffer that its address is computed from.

For `core/observers/bounds.cc`, in numbers of 64 bits: a bound is the start and the size of an allocation, a count, and
that many layouts. A layout is its start, the bytes of a run, a count, and that many pairs of a stride and an extent.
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
        if not self._names.shared and not any(map(self._global_bound, self._names.views.values())):
            return np.zeros(0), np.zeros(0)
        bounds: list[list[int]] = []
        pairs: dict[frozenset[Source], list[int]] = {}
        numbers = np.full((len(self._program.linked.ops), 2), _NO_BOUND)
        for pc, sources in self._sources().items():
            if sources not in pairs:
                views, buffers = self._views(sources, is_shared=False), self._views(sources, is_shared=True)
                pairs[sources] = []
                for bound in (self._global_bound(views[0]) if len(views) == 1 else [], self._shared_bound(buffers)):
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

    def _global_bound(self, view: View) -> list[int]:
        allocation, layout = self._memory.attached_at(view.address), _layout(view)
        if allocation is None or layout == [allocation.address, allocation.size, 0]:
            return []
        return [allocation.address, allocation.size, 1, *layout]

    def _shared_bound(self, buffers: Sequence[View]) -> list[int]:
        if not buffers or not self._dynamic:
            return []
        layouts = [number for each in buffers for number in _layout(each)]
        return [self._dynamic.start, self._dynamic.stop - self._dynamic.start, len(buffers), *layouts]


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
