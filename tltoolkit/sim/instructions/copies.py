"""`cp.async` and bulk copies. The bytes move at once; for the race detector a copy lasts until it is waited for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tltoolkit.findings import Rule
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.descriptors import CORE_ROW_BYTES
from tltoolkit.isa.ordering import Effect, Queue, effect_of, ordering_of
from tltoolkit.ptx.layout import types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.clocks import Agent
from tltoolkit.sim.faults import Fault, Unsupported
from tltoolkit.sim.instructions.loads import SPACES, UPDATES, space_named, update
from tltoolkit.sim.instructions.synchronisation import MBARRIER_BYTES, mbarriers_of
from tltoolkit.sim.memory import RANK_SHIFT
from tltoolkit.sim.numbers import storage
from tltoolkit.sim.races import Access, Mode
from tltoolkit.sim.table import Action, instruction
from tltoolkit.sim.threads import Group

if TYPE_CHECKING:
    from tltoolkit.sim.machine import Machine

BULK = f"{SPACES} mbarrier::complete_tx::bytes multicast::cluster bulk_group L2::*"


@instruction("cp.async.ca cp.async.cg", "shared shared::cta global L2::*")
def copy(machine: "Machine", op: Op, _: int) -> Action:
    registers, (target, source, size, *rest) = machine.registers, op.operands
    to, of = registers.address(target), registers.address(source)
    if size not in (4, 8, 16) or not isinstance(size, int):
        raise Unsupported(f"a copy of {size} bytes")
    rest = rest[: len(rest) - ("L2::cache_hint" in op.has)]
    amount = registers.reader(rest[0] if rest else size, "u32")

    def step(group: Group) -> None:
        threads = group.index
        # The fourth operand is the number of bytes to read, or a predicate that says to read none.
        counts = (size * (1 - amount()) if rest and registers.is_predicate(rest[0]) else amount())[threads]
        rows, addresses = np.zeros((len(threads), size), np.uint8), of()[threads]
        for count in {*np.minimum(counts, size).tolist()} - {0}:
            chosen = np.flatnonzero(np.minimum(counts, size) == count)
            for place in machine.memory.locate(op, "global", addresses[chosen], threads[chosen], count, size):
                rows[chosen[place.rows], :count] = place.data.reshape(-1, size)[place.offsets // size, :count]
        machine.accesses.store(op, "shared", to()[threads], threads, rows, machine.clocks.agent[Agent.COPY, threads])

    return step


@instruction("cp.async.commit_group cp.async.wait_group cp.async.wait_all")
@instruction("cp.async.bulk.commit_group cp.async.bulk.wait_group", "read")
def groups(machine: "Machine", op: Op, _: int) -> Action:
    ordering, left_open = ordering_of(op.opcode), groups_left_open(op)
    assert ordering
    kind = Agent.BULK if ordering.queue is Queue.BULK else Agent.COPY

    def step(group: Group) -> None:
        if ordering.effect is not Effect.WAIT:
            machine.clocks.commit(kind, group.index)
        if ordering.effect is not Effect.COMMIT:
            machine.clocks.wait(kind, group.index, left_open)

    return step


def groups_left_open(op: Op) -> int:
    left_open = op.operands[0] if effect_of(op.opcode) is Effect.WAIT else 0
    if not isinstance(left_open, int):
        raise Unsupported("a wait whose count is not a constant")
    return left_open


@instruction("cp.async.mbarrier.arrive", "noinc shared shared::cta")
def signal_copies(machine: "Machine", op: Op, _: int) -> Action:
    address = machine.registers.address(op.operands[0])

    def step(group: Group) -> None:
        for mbarrier, threads in mbarriers_of(machine, op, address(), group):
            mbarrier.vector[machine.clocks.agent[Agent.COPY, threads]] = machine.clocks.now
            counts = np.full(len(threads), int("noinc" in op.has))
            machine.mbarriers.arrive(op, mbarrier, threads, counts, counts * 0)

    return step


@instruction("st.async", "weak shared::cluster mbarrier::complete_tx::bytes v2 v4")
def store_and_signal(machine: "Machine", op: Op, _: int) -> Action:
    registers, (target, value, signalled) = machine.registers, op.operands
    to, barriers = registers.address(target), registers.address(signalled)
    read = registers.vector_reader(value, op.modifiers[-1])

    def step(group: Group) -> None:
        for mbarrier, threads in mbarriers_of(machine, op, barriers(), group):
            rows = read(threads).view(np.uint8)
            machine.accesses.store(
                op, space_named(op), to()[threads], threads, rows, np.full(len(rows), mbarrier.agent)
            )
            machine.mbarriers.deliver(op, mbarrier, rows.size)

    return step


def spaces_of(op: Op) -> list[str]:
    """Of the destination and the source."""
    return [each.removesuffix("::cta") for each in op.modifiers if each in SPACES.split()]


def read_chunks(machine: "Machine", op: Op, thread: int, address: int, chunks: Array, align: int) -> Array:
    """A bulk copy's read of shared memory: 16 bytes at each offset in `chunks` from `address`."""
    data, start = machine.memory.one(op, "shared", address, thread, int(chunks.max()) + CORE_ROW_BYTES, align)
    cells, threads = machine.accesses.cells(start + chunks, CORE_ROW_BYTES), np.array([thread])
    machine.races.read(Access(op, Mode.READ, cells, threads, machine.clocks.agent[Agent.BULK, threads]))
    rows: Array = data.reshape(-1, CORE_ROW_BYTES)[(start + chunks) // CORE_ROW_BYTES]
    return rows


def chunk_writer(machine: "Machine", op: Op, position: int) -> Callable[[int, int, Array, Array, int], None]:
    """A bulk copy's write to shared memory, in every block that it is cast to. `position` is that of its mbarrier."""
    signalled, space = machine.registers.address(op.operands[position]), spaces_of(op)[0]
    is_multicast = "multicast::cluster" in op.has
    blocks = machine.registers.reader(op.operands[position + 1] if is_multicast else 0, "u16")

    def write(thread: int, address: int, chunks: Array, rows: Array, align: int) -> None:
        places, threads, extent = (
            [(address, int(signalled()[thread]))],
            np.array([thread]),
            int(chunks.max()) + CORE_ROW_BYTES,
        )
        if is_multicast:
            ranks = [rank for rank in range(16) if blocks()[thread] >> rank & 1]
            data_at, barrier_at = (each % (1 << RANK_SHIFT) for each in places[0])
            places = [(rank << RANK_SHIFT | data_at, rank << RANK_SHIFT | barrier_at) for rank in ranks]
        for data_at, barrier_at in places:
            data, start = machine.memory.one(op, space, data_at, thread, extent, align)
            offset = machine.memory.one(op, space, barrier_at, thread, MBARRIER_BYTES, MBARRIER_BYTES)[1]
            mbarrier, cells = (
                machine.mbarriers.at(op, offset, threads),
                machine.accesses.cells(start + chunks, CORE_ROW_BYTES),
            )
            machine.races.write(Access(op, Mode.WRITE, cells, threads, np.array([mbarrier.agent])))
            data.reshape(-1, CORE_ROW_BYTES)[(start + chunks) // CORE_ROW_BYTES] = rows
            if spaces_of(op)[1] != "global":
                mbarrier.vector[machine.clocks.agent[Agent.BULK, thread]] = machine.clocks.now
            machine.mbarriers.deliver(op, mbarrier, rows.size)

    return write


def combine(op: Op, type_name: str, old: Array, new: Array) -> Array:
    """What a bulk store leaves in global memory, as bytes: `new`, or for `cp.reduce` its reduction with `old`."""
    if "reduce" not in op.has:
        return new
    name, dtype = next(each for each in op.modifiers if each in UPDATES), storage(type_name)
    return update(name, type_name, np.ascontiguousarray(old).view(dtype), np.ascontiguousarray(new).view(dtype)).view(
        np.uint8
    )


@instruction("cp.async.bulk", BULK)
@instruction("cp.reduce.async.bulk", f"global shared::cta bulk_group L2::* noftz {' '.join(UPDATES)}")
def bulk_copy(machine: "Machine", op: Op, _: int) -> Action:
    registers, (target, source) = machine.registers, spaces_of(op)
    to, of, sizes = (
        registers.address(op.operands[0]),
        registers.address(op.operands[1]),
        registers.reader(op.operands[2], "u32"),
    )
    write = None if target == "global" else chunk_writer(machine, op, 3)

    def step(group: Group) -> None:
        for thread in group.index.tolist():
            size, origin, address = int(sizes()[thread]), int(of()[thread]), int(to()[thread])
            if size % CORE_ROW_BYTES:
                message = f"{machine.threads.name(thread)} in {op.name} copies {size} bytes, which is no multiple of 16"
                raise Fault(Rule.MISALIGNED, op, message, "copy a multiple of 16 bytes")
            if not size:
                continue
            data, start = machine.memory.one(op, source, origin, thread, size, CORE_ROW_BYTES)
            chunks, rows = np.arange(0, size, CORE_ROW_BYTES), data[start : start + size].reshape(-1, CORE_ROW_BYTES)
            if source != "global":
                rows = read_chunks(machine, op, thread, origin, chunks, CORE_ROW_BYTES)
            if write:
                write(thread, address, chunks, rows, CORE_ROW_BYTES)
            else:
                data, start = machine.memory.one(op, "global", address, thread, size, CORE_ROW_BYTES)
                old = data[start : start + size]
                old[:] = combine(op, (*types_in(op.modifiers), "b8")[0], old, rows.ravel())

    return step
