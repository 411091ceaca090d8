"""Make the event of an instruction from the values of its operands. Most of the work is its footprint."""

from collections.abc import Callable
from functools import lru_cache

from tltoolkit.hazards.analysis.cases import by_cases
from tltoolkit.hazards.analysis.events import ACCESSES, COPIES, Event, Role
from tltoolkit.hazards.analysis.footprints import WINDOW_BYTES, Footprint, Shifts
from tltoolkit.hazards.analysis.threads import ThreadSet
from tltoolkit.hazards.analysis.values import BlockValues, Number, Value
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS, DESCRIPTOR_UNIT_BITS, Descriptor
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.layout import SharedArray, type_bits, vector_length
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Operand
from tltoolkit.ptx.tensor_forms import wgmma_form, wmma_tile

_SMALLEST_BOX_BYTES = 16
_DESCRIPTOR_STRIDE_BIT = 32
"""Where a descriptor's stride field starts."""


class EventMaker:
    """Makes the events of one walk through a kernel, in the order of the walk."""

    def __init__(self, values: BlockValues, arrays: dict[str, SharedArray]) -> None:
        self.values, self.arrays = values, arrays
        self._known_ranges: dict[tuple[Op, int], tuple[int, int]] = {}
        """For each footprint of an instruction: the addresses that it has spanned while they were known."""

    def event(self, op: Op, role: Role, threads: ThreadSet, read: Callable[[Operand], Number]) -> Event | None:
        """The event of `threads` running `op`, where `read` gives the value of an operand.

        An access that turns out not to be to this block's shared memory makes none, except that a plain store makes
        an `OTHER_WRITE`.
        """
        event, numbers = Event(role.kind, op, threads, role.ordering), [read(each) for each in role.operands]
        if role.kind in ACCESSES:
            address, extent = numbers[0], numbers[1] if len(numbers) > 1 else None
            # A generic address, or one in the cluster, is this block's shared memory only if it derives from it.
            if not address.array and ("shared" not in op.has or "shared::cluster" in op.has):
                return Event(Effect.OTHER_WRITE, op, threads) if role.kind is Effect.WRITE else None
            event.footprints = [self._narrow(self._access(event, address, extent), op, 0)]
        elif role.kind is Effect.WGMMA:
            matrices = self._wgmma_operands(op, numbers)
            event.footprints = [self._narrow(each, op, position) for position, each in enumerate(matrices)]
        elif role.kind is Effect.WAIT and numbers:
            event.groups_left_open = numbers[0].constant or 0
        elif numbers:
            event.barrier = numbers[0].constant
            event.thread_count = (numbers[1].constant or 0) if len(numbers) > 1 else None
        return event

    def _access(self, event: Event, address: Number, extent: Number | None) -> Footprint:
        """The footprint of an access. `extent` is a copy's size or a wmma's stride, if the instruction gives it."""
        op = event.op
        if event.kind in COPIES:
            size = extent.constant if extent else None
            if size and 0 < size < WINDOW_BYTES:
                return Footprint(address, _rows_mask(1, size), is_collective=event.kind is not Effect.COPY)
            return self._of_unknown_size(event, address)
        if op.mnemonic == "wmma":
            if tile := wmma_tile(op):
                stride = extent.constant if extent else tile.run
                if stride is not None and 0 < stride < WINDOW_BYTES:
                    mask = _rows_mask(tile.runs, tile.run * tile.bits // 8, stride * tile.bits // 8)
                    return Footprint(address, mask, is_collective=True)
            return self._of_unknown_size(event, address)
        if op.mnemonic in ("ldmatrix", "stmatrix"):
            return Footprint(self._row_addresses(op, address), _rows_mask(1, CORE_ROW_BYTES), is_collective=True)
        size = vector_length(op) * type_bits(op.modifiers[-1]) // 8
        return Footprint(address, _rows_mask(1, max(1, size)))

    def _row_addresses(self, op: Op, address: Number) -> Number:
        """ldmatrix and stmatrix take addresses from 8 lanes for each matrix. The other lanes are given copies."""
        used_lanes = CORE_ROWS * next((count for count in (2, 4) if f"x{count}" in op.has), 1)
        if not address.per_thread or used_lanes == WARP_THREADS:
            return address
        given = self.values.to_list(address)
        used = [given[thread - thread % WARP_THREADS + thread % used_lanes] for thread in range(len(given))]
        known = self.values.from_list(used)
        return address._replace(offset=known.offset, per_thread=known.per_thread)

    def _of_unknown_size(self, event: Event, address: Number) -> Footprint:
        """Only the first bytes are certain, as with TMA, whose box is in a tensor map on the host.

        The rest may reach to the end of the array. Dynamic shared memory holds many buffers, so a load into it is not
        extended: it would seem to overwrite them all.
        """
        footprint = Footprint(address, _rows_mask(1, _SMALLEST_BOX_BYTES), is_collective=True)
        array = self.arrays.get(address.array or "")
        if array and (array.is_sized or event.kind is not Effect.BULK_LOAD):
            footprint.high, footprint.is_open_ended = array.stop, True
        return footprint

    def _wgmma_operands(self, op: Op, descriptors: list[Number]) -> list[Footprint]:
        """The footprints of A, unless it is in registers, and of B."""
        form, footprints = wgmma_form(op), []
        if form is None:
            return []
        for position, descriptor in enumerate(descriptors):
            if isinstance(op.operands[1 + position], list):
                continue
            layout = Descriptor.decode(descriptor.offset)
            is_stride_unknown = descriptor.spread >= 1 << _DESCRIPTOR_STRIDE_BIT and not layout.stride_bytes
            if is_stride_unknown or descriptor.low < 0 < descriptor.high:
                footprints.append(Footprint(self.values.unknown([descriptor]), 1, is_collective=True))
                continue
            address = self._first_row(descriptor, layout)
            rows, bits = (form.m, form.n)[position], type_bits(form.types[1 + position])
            mask = _matrix_mask(layout._replace(start=0), rows, form.k, bits, form.k_major[position])
            footprints.append(Footprint(address, mask, is_collective=True))
        return footprints

    def _first_row(self, descriptor: Number, layout: Descriptor) -> Number:
        """Where a wgmma operand starts. A swizzle moves a slice of a row about in that row, so whole rows count.

        What differs between threads, or is unknown, is taken to lie in the descriptor's address field.
        """
        values, row_bytes = self.values, layout.swizzle_bytes or 1

        def row_start(numbers: tuple[Value, ...]) -> list[Value]:
            start = values.scale(values.as_number(numbers[0]), 1 << DESCRIPTOR_UNIT_BITS).plus(layout.start)
            if not start.per_thread:
                return [start.plus(-(start.offset % row_bytes))]
            known = values.from_list([each - each % row_bytes for each in values.to_list(start)])
            return [start._replace(offset=known.offset, per_thread=known.per_thread)]

        moves = (descriptor._replace(offset=0),)
        return values.as_number((by_cases(values, row_start, moves) or row_start(moves))[0])

    def _narrow(self, footprint: Footprint, op: Op, position: int) -> Footprint:
        """Bound an unknown address: it stays where the instruction has been before, or else within its array."""
        known_range = self._known_ranges.get((op, position))
        table = self.values.tables.get(footprint.address.unknown)
        if table and not footprint.address.varies:
            footprint.shifts = Shifts(table.choice, tuple(self.values.as_number(each).offset for each in table.cases))
        if table or not footprint.address.unknown:
            low, high = known_range or (footprint.low, footprint.high)
            self._known_ranges[op, position] = min(low, footprint.low), max(high, footprint.high)
        elif known_range:
            footprint.low, footprint.high = known_range
        elif array := self.arrays.get(footprint.address.array or ""):
            if array.start <= footprint.low < array.stop:
                footprint.high = min(footprint.high, array.stop)
            else:
                footprint.low, footprint.high = array.start, array.stop
        return footprint


@lru_cache(maxsize=256)
def _rows_mask(rows: int, row_bytes: int, pitch_bytes: int = 0) -> int:
    """A bit for each byte of `rows` rows that start `pitch_bytes` apart."""
    one_row, mask = (1 << row_bytes) - 1, 0
    for row in range(rows):
        mask |= one_row << (row * pitch_bytes)
    return mask


@lru_cache(maxsize=256)
def _matrix_mask(layout: Descriptor, rows: int, k: int, bits: int, k_major: bool) -> int:
    """A bit for each byte of a wgmma operand. It is made of contiguous tiles, each of eight rows of the swizzle."""
    pitch_bytes, element_bytes = layout.swizzle_bytes or CORE_ROW_BYTES, max(1, bits // 8)
    row_elements, columns = pitch_bytes // element_bytes, k * bits // (8 * element_bytes)
    tile_starts = {
        layout.offset(row, column, element_bytes, k_major)
        for row in range(0, rows, CORE_ROWS if k_major else row_elements)
        for column in range(0, columns, row_elements if k_major else CORE_ROWS)
    }
    one_tile, mask = _rows_mask(1, CORE_ROWS * pitch_bytes), 0
    for start in tile_starts:
        mask |= one_tile << start
    return mask
