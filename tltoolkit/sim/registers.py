"""Registers, each an array over the threads, and functions that read and write an instruction's operands."""

from collections.abc import Callable, Sequence
from itertools import count
from math import prod

import numpy as np

from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.launch_sizes import Dims
from tltoolkit.ptx.linking import LinkedKernel
from tltoolkit.ptx.operands import Address, Not, Operand, Real, Symbol
from tltoolkit.sim.faults import Unsupported
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import POISON
from tltoolkit.sim.numbers import UNSIGNED, DType, encode, is_float, storage
from tltoolkit.sim.threads import Group, Threads

Reader = Callable[[], Array]
Writer = Callable[[Group, Array], None]

CARRY = "%carry"
"""The flag that `.cc` sets, held as one more register."""
_TIMERS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
_TICKS_A_READING = 1000


def convert(value: Array, dtype: DType) -> Array:
    """The same bits. A load may fill a register wider than its type, and a store may read one."""
    if value.itemsize == dtype.itemsize:
        return value.view(dtype)
    if value.dtype.kind == "f":
        value = value.view(UNSIGNED[value.itemsize])
    return value.astype(UNSIGNED[dtype.itemsize]).view(dtype)


class Registers:
    """An array is never changed once it is in a register, so registers can share one."""

    def __init__(self, linked: LinkedKernel, shape: LaunchShape, threads: Threads, addresses: dict[str, Array]) -> None:
        self._declared, self._shape, self._threads, self._addresses = (
            linked.registers | {CARRY},
            shape,
            threads,
            addresses,
        )
        self._time = count(_TICKS_A_READING, _TICKS_A_READING)
        self._values: dict[str, Array] = {}
        self._fixed = self._special_registers()
        self._unset = np.full(threads.count, POISON * (2**64 - 1) // 255, np.uint64)
        self.reset((0, 0, 0))

    def reset(self, cluster: Dims) -> None:
        values = self._values
        values.clear()
        values |= self._fixed
        for axis, name in enumerate("xyz"):
            values[f"%clusterid.{name}"] = self._full(cluster[axis])
            values[f"%ctaid.{name}"] = values[f"%cluster_ctaid.{name}"] + cluster[axis] * self._shape.cluster[axis]

    def _full(self, value: int | Array) -> Array:
        return np.broadcast_to(value, self._threads.count).astype(np.uint32)

    def _special_registers(self) -> dict[str, Array]:
        shape, threads = self._shape, self._threads
        values: dict[str, int | Array] = {}
        for axis, name in enumerate("xyz"):
            values[f"%tid.{name}"] = threads.in_block // prod(shape.block[:axis]) % shape.block[axis]
            values[f"%cluster_ctaid.{name}"] = threads.block // prod(shape.cluster[:axis]) % shape.cluster[axis]
            values[f"%ntid.{name}"], values[f"%nctaid.{name}"] = shape.block[axis], shape.grid[axis]
            values[f"%cluster_nctaid.{name}"] = shape.cluster[axis]
            values[f"%nclusterid.{name}"] = shape.grid[axis] // shape.cluster[axis]
        own = 1 << threads.lane
        values |= {"%laneid": threads.lane, "%warpid": threads.in_block // WARP_THREADS}
        values |= {"%nwarpid": 64, "%smid": threads.block, "%nsmid": threads.blocks, "%gridid": 1}
        values |= {"%cluster_ctarank": threads.block, "%cluster_nctarank": threads.blocks}
        values |= {"%lanemask_eq": own, "%lanemask_lt": own - 1, "%lanemask_le": 2 * own - 1}
        values |= {"%lanemask_ge": -own, "%lanemask_gt": -2 * own, "%dynamic_smem_size": shape.shared_bytes}
        return {name: self._full(value) for name, value in values.items()}

    def reader(self, operand: Operand, type_name: str) -> Reader:
        dtype, values = storage(type_name), self._values
        if operand in _TIMERS:
            return lambda: convert(np.full(self._threads.count, next(self._time)), dtype)
        if isinstance(operand, str):
            if operand not in self._declared and operand not in values:
                raise Unsupported(f"the operand {operand}")
            unset = np.zeros(self._threads.count, dtype) if type_name == "pred" else convert(self._unset, dtype)

            def read() -> Array:
                value = values.get(operand, unset)
                return value if value.dtype is dtype else convert(value, dtype)

            return read
        if isinstance(operand, Not):
            inner = self.reader(operand.predicate, "pred")
            return lambda: ~inner()
        constant = np.broadcast_to(self._constant(operand, type_name), self._threads.count).copy()
        return lambda: constant

    def _constant(self, operand: Operand, type_name: str) -> Array:
        dtype = storage(type_name)
        if isinstance(operand, Symbol):
            return convert(self._addresses[operand.name] + operand.offset, dtype)
        if not isinstance(operand, int | Real):
            raise Unsupported("an operand of that form")
        if type_name == "pred":
            return np.array(bool(operand))
        if isinstance(operand, Real):
            is_as_written = not is_float(type_name) or (dtype.itemsize == 4 and operand.bits >> 32 == 0)
            if not is_as_written:
                return encode(np.array([operand.value]), type_name.removesuffix("x2"))
        elif dtype.kind == "f":
            return np.array(operand, dtype)
        return convert(np.array([(operand.bits if isinstance(operand, Real) else operand) % 2**64], np.uint64), dtype)

    def is_predicate(self, operand: Operand) -> bool:
        return isinstance(operand, Not) or (
            isinstance(operand, str) and self._values.get(operand, self._unset).dtype == bool
        )

    def address(self, operand: Operand) -> Reader:
        """As int64. An address in a 32-bit register wraps at 32 bits."""
        if not isinstance(operand, Address):
            raise Unsupported("an address of that form")
        base, offset, values = operand.base, operand.offset, self._values
        wide = self.reader(base, "s64")
        if not isinstance(base, str):
            constant = wide() + offset
            return lambda: constant

        def read() -> Array:
            value = values.get(base)
            if value is not None and value.itemsize == 4:
                return (value.view(np.uint32) + np.uint32(offset % 2**32)).astype(np.int64)
            return wide() + offset if offset else wide()

        return read

    def writer(self, operand: Operand) -> Writer:
        if operand == "_":
            return lambda _group, _value: None
        if not isinstance(operand, str) or operand not in self._declared:
            raise Unsupported(f"the destination {operand}")
        values = self._values

        def write(group: Group, value: Array) -> None:
            if not group.is_all and (old := values.get(operand)) is not None:
                if old.dtype is not value.dtype:
                    dtype = max(value.dtype, old.dtype, key=lambda each: each.itemsize)
                    old, value = convert(old, dtype), convert(value, dtype)
                value = np.where(group.mask, value, old)
            values[operand] = value

        return write

    def vector_reader(self, operand: Operand, type_name: str) -> Callable[[Array], Array]:
        """Reads a register or a vector of them as one row for each of the given threads."""
        readers = [self.reader(each, type_name) for each in _listed(operand)]
        return lambda threads: np.array([read() for read in readers]).T[threads].copy(order="C")

    def vector_writer(self, operand: Operand) -> Writer:
        """Takes one row for each thread of the group."""
        writers = [self.writer(each) for each in _listed(operand)]

        def write(group: Group, rows: Array) -> None:
            columns = np.zeros((len(writers), self._threads.count), rows.dtype)
            columns[:, group.index] = rows.T
            for each, column in zip(writers, columns, strict=True):
                each(group, column)

        return write


def _listed(operand: Operand) -> Sequence[Operand]:
    return operand if isinstance(operand, list) else [operand]
