"""A sorted table of the stretches of memory that a kernel may reach, as the core takes it."""

import numpy as np

_ADDRESS, _SIZE, _HOST = range(3)


class Regions:
    """Each row is an address, a size and where that lies on the host. Stretches that overlap are one row."""

    def __init__(self) -> None:
        self.table = np.zeros((0, 3), np.uint64)

    def add(self, address: int, size: int, host: int) -> None:
        if not size:
            return
        first, last, stop = *self._overlapping(address, size), address + size
        if first < last:
            start = min(address, int(self.table[first, _ADDRESS]))
            stop = max(stop, int(self.table[last - 1, _ADDRESS] + self.table[last - 1, _SIZE]))
            address, host = start, host - (address - start)
        row = np.array([[address, stop - address, host]], np.uint64)
        self.table = np.concatenate([self.table[:first], row, self.table[last:]])

    def remove(self, address: int, size: int) -> tuple[int, int]:
        """Every row that this stretch touches. Returns from where to where they reached."""
        first, last = self._overlapping(address, size)
        gone, self.table = self.table[first:last], np.delete(self.table, slice(first, last), axis=0)
        return (int(gone[0, _ADDRESS]), int(gone[-1, _ADDRESS] + gone[-1, _SIZE])) if len(gone) else (0, 0)

    def _overlapping(self, address: int, size: int) -> tuple[int, int]:
        starts = self.table[:, _ADDRESS]
        first, last = map(int, starts.searchsorted(np.array([address, address + size], np.uint64)))
        reaches_in = first > 0 and int(starts[first - 1] + self.table[first - 1, _SIZE]) > address
        return first - reaches_in, last
