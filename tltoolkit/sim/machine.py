"""One cluster of blocks at a time, run to its end."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.launch_sizes import Dims
from tltoolkit.ptx.layout import shared_layout
from tltoolkit.ptx.linking import LinkedKernel, Op
from tltoolkit.ptx.uses import Uses
from tltoolkit.sim import barriers, mbarriers, warps
from tltoolkit.sim.accesses import Accesses
from tltoolkit.sim.accumulators import Accumulators
from tltoolkit.sim.clocks import Clocks
from tltoolkit.sim.faults import Fault, Log, Unsupported
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.registers import Registers
from tltoolkit.sim.scheduler import Scheduler, park
from tltoolkit.sim.table import Action, find_row
from tltoolkit.sim.threads import Group, Threads
from tltoolkit.sim.variables import check_shared_size, place_variables

_POLLS_A_TURN = 32
"""After this many volatile or atomic reads, threads give way, in case they spin on what others have yet to write."""
_FRUITLESS_RETRIES = 8
_MALFORMED = (ValueError, LookupError, ArithmeticError, StopIteration, TypeError)
"""What comes of operands that ptxas would refuse. The parser knows no instruction, so it lets them through."""


class Machine:
    def __init__(self, linked: LinkedKernel, shape: LaunchShape, max_steps: int) -> None:
        self.linked, self.ops, self.max_steps, self.steps = linked, linked.ops, max_steps, 0
        self.threads, self.log = Threads(shape), Log()
        arrays = shared_layout(linked, shape.shared_bytes)
        check_shared_size(arrays)
        self.memory = Memory(self.threads, arrays)
        self.addresses: dict[str, Array] = place_variables(linked, self.memory, arrays)
        self.registers = Registers(linked, shape, self.threads, self.addresses)
        self.scheduler, self.clocks = Scheduler(linked.ops), Clocks(self.threads)
        self.accesses = Accesses(self)
        self.races = self.accesses.races
        self.barriers, self.mbarriers = barriers.Barriers(self), mbarriers.Mbarriers(self)
        self.warps, self.accumulators = warps.Warps(self), Accumulators(self)
        self._compiled: list[Action | None] = [None] * len(linked.ops)

    @cached_property
    def uses(self) -> Uses:
        return Uses(self.ops)

    def run(self, cluster: Dims) -> bool:
        """Returns whether the cluster ran to its end, with no fault that stops a GPU and no deadlock."""
        self.registers.reset(cluster)
        self.scheduler.reset(self.threads.all)
        for part in (
            self.memory,
            self.clocks,
            self.accesses,
            self.barriers,
            self.mbarriers,
            self.warps,
            self.accumulators,
        ):
            part.reset()
        try:
            with np.errstate(all="ignore"):
                self._run_until_stuck()
            if self.scheduler.live:
                self._report_deadlock()
            return not self.scheduler.live
        except Fault as fault:
            self.log.add(fault.rule, fault.report)
            return False
        finally:
            self.races.namer.report()

    def _run_until_stuck(self) -> None:
        scheduler, retries, progress = self.scheduler, 0, -1
        while True:
            if scheduler.ready:
                pc, threads = scheduler.take()
                if scheduler.polls < _POLLS_A_TURN:
                    self._run_block(pc, self.threads.group(threads))
                else:
                    if not scheduler.ready:
                        scheduler.send_all(scheduler.resting)
                    park(scheduler.resting, pc, threads)
                    scheduler.polls = 0
                continue
            retries, progress = retries + 1 if progress == scheduler.progress else 0, scheduler.progress
            if scheduler.resting:
                scheduler.send_all(scheduler.resting)
            elif retries >= _FRUITLESS_RETRIES or not self.mbarriers.time_out():
                return

    def _run_block(self, pc: int, group: Group) -> None:
        scheduler, clocks, compiled = self.scheduler, self.clocks, self._compiled
        stop = scheduler.stop[pc]
        start = pc
        try:
            while pc < stop:
                clocks.now += 1
                going = (compiled[pc] or self._compile(pc))(group)
                pc += 1
                if going is not None and going != group.bits:
                    scheduler.send(pc, going)
                    break
                if pc in scheduler.ready:  # others wait here to be joined
                    scheduler.send(pc, group.bits)
                    break
            else:
                scheduler.send(pc, group.bits)
        except Unsupported as missing:
            raise UndecidedError(_cannot_run(self.ops[pc], str(missing))) from None
        except _MALFORMED as error:
            raise UndecidedError(_cannot_run(self.ops[pc], "these operands")) from error
        self.steps += pc - start
        if self.steps > self.max_steps:
            raise UndecidedError(
                f"the run reached the limit of {self.max_steps} steps at {self.ops[pc - 1].name}{self.log.place}; "
                "run a smaller problem, or raise the limit with --max-steps"
            )

    def _compile(self, pc: int) -> Action:
        """Only what runs is compiled, so an unsupported instruction on a path that is not taken does no harm."""
        op = self.ops[pc]
        try:
            step = find_row(op).build(self, op, pc)
        except _MALFORMED:
            step = _refusal("these operands")
        except Unsupported as missing:
            step = _refusal(str(missing))
        if watch := self.accumulators.watcher(op):
            step = _watched(step, watch)
        if op.guard is not None:
            step = self._guarded(step, op)
        self._compiled[pc] = step
        return step

    def _guarded(self, step: Action, op: Op) -> Action:
        guard, threads = self.registers.reader(op.guard or 0, "pred"), self.threads

        def guarded(group: Group) -> int | None:
            running = threads.bits(guard()) & group.bits
            going = step(threads.group(running)) if running else None
            return None if going is None else going | group.bits & ~running

        return guarded

    def _report_deadlock(self) -> None:
        """One finding, under the likeliest cause, that says who waits for what."""
        waits: list[tuple[Rule, int, int, str, Op | None]] = [
            *((Rule.MBARRIER, *each) for each in self.mbarriers.waiters()),
            *((Rule.BAD_MASK, *each, None) for each in self.warps.waiters()),
            *((Rule.DIVERGENT_BARRIER, *each, None) for each in self.barriers.waiters()),
        ]
        if Rule.DIVERGENT_BARRIER in self.log:
            waits.sort(key=lambda each: each[0] != Rule.DIVERGENT_BARRIER)
        parts = [
            f"{self.threads.names(threads)} at {self.ops[pc].name} for {what}" for _, pc, threads, what, _ in waits
        ]
        rule, pc, _, _, cause = waits[0]
        message = f"the kernel hangs. Waiting: {'; '.join(parts[:6])}{'; ...' * (len(parts) > 6)}"
        self.log.add(rule, Report(self.ops[pc], cause, message))


def _cannot_run(op: Op, missing: str) -> str:
    return f"line {op.line}: cannot run {op.instruction.opcode}: the executor does not support {missing}"


def _refusal(missing: str) -> Action:
    def refuse(_: Group) -> None:
        raise Unsupported(missing)

    return refuse


def _watched(step: Action, watch: Callable[[int], None]) -> Action:
    def watched(group: Group) -> int | None:
        watch(group.bits)
        return step(group)

    return watched
