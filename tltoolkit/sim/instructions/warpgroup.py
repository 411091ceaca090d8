"""`wgmma`, with matrix descriptors in every swizzle mode."""

from typing import TYPE_CHECKING

import numpy as np

from tltoolkit.isa import fragments
from tltoolkit.isa.archs import WARP_THREADS, WARPGROUP_THREADS
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, Descriptor, swizzled_address
from tltoolkit.isa.ordering import Effect, effect_of
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.tensor_forms import WgmmaForm, wgmma_form
from tltoolkit.sim.clocks import Agent
from tltoolkit.sim.faults import Unsupported
from tltoolkit.sim.instructions.copies import groups_left_open
from tltoolkit.sim.mma import Matrices, converged, from_registers, matrix_type, multiplier
from tltoolkit.sim.numbers import decode
from tltoolkit.sim.races import Access, Mode
from tltoolkit.sim.table import Action, instruction
from tltoolkit.sim.threads import Group

if TYPE_CHECKING:
    from tltoolkit.sim.machine import Machine

_WARPS = WARPGROUP_THREADS // WARP_THREADS


def _from_shared(machine: "Machine", op: Op, form: WgmmaForm, at: int) -> Matrices:
    """A (0) or B (1), for each warp: it follows its own descriptor, and reads only its own 16 rows of A."""
    descriptors, name, k_major = (
        machine.registers.reader(op.operands[1 + at], "u64"),
        form.types[1 + at],
        form.k_major[at],
    )
    size, count = matrix_type(name).bytes, form.n if at else form.m // _WARPS
    per_chunk = CORE_ROW_BYTES // size
    rows, ks = np.arange(0, count, 1 if k_major else per_chunk), np.arange(0, form.k, per_chunk if k_major else 1)
    rows, ks = (rows[:, None], ks) if k_major else (rows, ks[:, None])

    def read(bits: int, first_row: int, thread: int) -> Array:
        layout = Descriptor.decode(bits)
        addresses = layout.start + layout.offset(first_row + rows, ks, size, k_major).ravel()
        origin = layout.base_offset * 128 if layout.swizzle_bytes else 0
        addresses, threads = swizzled_address(addresses - origin, layout.swizzle_bytes) + origin, np.array([thread])
        (place,) = machine.memory.locate(
            op, "shared", addresses, threads.repeat(len(addresses)), CORE_ROW_BYTES, CORE_ROW_BYTES
        )
        cells, agents = (
            machine.accesses.cells(place.offsets, CORE_ROW_BYTES),
            machine.clocks.agent[Agent.WGMMA, threads],
        )
        machine.races.read(Access(op, Mode.READ, cells, threads, agents))
        values = decode(place.data.reshape(-1, CORE_ROW_BYTES)[place.offsets // CORE_ROW_BYTES], name)
        return values.reshape(count, form.k) if k_major else values.reshape(form.k, count).T

    def matrices(threads: Array) -> Array:
        found: dict[tuple[int, ...], Array] = {}
        result = []
        for thread in threads[::WARP_THREADS].tolist():
            bits, first_row = int(descriptors()[thread]), 0 if at else thread // WARP_THREADS % _WARPS * count
            key = bits, first_row, thread // WARPGROUP_THREADS, machine.clocks.view[thread]
            if key not in found:
                found[key] = read(bits, first_row, thread)
            result.append(found[key])
        return np.array(result)

    return matrices


@instruction("wgmma.mma_async", "sync aligned m64n*k* satfinite")
def multiply(machine: "Machine", op: Op, pc: int) -> Action:
    form, registers = wgmma_form(op), machine.registers
    if form is None:
        raise Unsupported("this form")
    rows, (accumulator, a_type, _) = form.m // _WARPS, form.types
    layout = fragments.accumulator_fragment(rows, form.n)
    if isinstance(op.operands[1], list):
        a = from_registers(
            machine, op.operands[1], a_type, fragments.operand_fragment(rows, form.k, matrix_type(a_type))
        )
    else:
        a = _from_shared(machine, op, form, 0)
    b, c = _from_shared(machine, op, form, 1), from_registers(machine, op.operands[0], accumulator, layout)
    accumulates, finish = registers.reader(op.operands[3], "pred"), multiplier(machine, op, accumulator, layout)
    sign = -1 if op.operands[4:6].count(-1) == 1 else 1

    def run(group: Group) -> None:
        threads = group.index
        machine.accumulators.issue(op, group.bits)
        kept = np.where(accumulates()[threads[::WARP_THREADS], None, None], c(threads), 0)
        finish(group, sign * a(threads), b(threads), kept)

    return converged(machine, pc, run, WARPGROUP_THREADS)


@instruction("wgmma.fence wgmma.commit_group wgmma.wait_group", "sync aligned")
def order(machine: "Machine", op: Op, _: int) -> Action:
    effect, left_open = effect_of(op.opcode), groups_left_open(op)

    def step(group: Group) -> None:
        if effect is Effect.WGMMA_FENCE:
            machine.accumulators.fence(group.bits)
        elif effect is Effect.COMMIT:
            machine.clocks.commit(Agent.WGMMA, group.index)
            machine.accumulators.commit(group.bits)
        else:
            machine.clocks.wait(Agent.WGMMA, group.index, left_open)
            machine.accumulators.wait(group)

    return step
