"""Watch the registers that wgmma uses in the background."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from tltoolkit.findings import Rule
from tltoolkit.findings.reports import Report
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.wgmma_registers import is_move, number_wgmma_registers, wgmma_registers
from tltoolkit.sim.clocks import Agent
from tltoolkit.sim.threads import Group, lowest

if TYPE_CHECKING:
    from tltoolkit.sim.machine import Machine


class _Running(NamedTuple):
    op: Op
    registers: int
    time: int


class Accumulators:
    """A copy of a register stands for the register, as it does in the static rules."""

    def __init__(self, machine: "Machine") -> None:
        self.machine, self._bits = machine, number_wgmma_registers(machine.ops)
        self.reset()

    def reset(self) -> None:
        self._touched: dict[str, dict[int, Op]] = {}
        """By register: the threads that have touched it since their last fence, and where."""
        self._running: dict[tuple[int, int], _Running] = {}
        """By the threads and the accumulator."""
        self._fenced = self._fresh = 0
        """The threads that have ever fenced, and those that have not committed since."""

    def _mask(self, registers: Iterable[str]) -> int:
        return sum({self._bits.get(each, 0) for each in registers})

    def watcher(self, op: Op) -> Callable[[int], None] | None:
        """What to call with the threads that run an ordinary instruction, if it touches such a register."""
        reads, writes = self._mask(op.reads), self._mask(op.writes)
        if op.mnemonic == "wgmma" or not reads | writes:
            return None
        names, copies = [each for each in op.reads + op.writes if each in self._bits], is_move(op)

        def watch(threads: int) -> None:
            for key, running in list(self._running.items()):
                if key[0] & threads and running.registers & (reads | writes):
                    if running.registers & reads and not copies:
                        self._too_early(op, running.op, key[0] & threads)
                    is_copied = copies and running.registers & reads
                    registers = running.registers | writes if is_copied else running.registers & ~writes
                    self._running[key] = running._replace(registers=registers)
            if not copies:
                for name in names:
                    self._touched.setdefault(name, {})[threads] = op
            elif op.reads:
                for source, target in product(op.reads, op.writes):
                    self._touched.setdefault(target, {}).update(self._touched.get(source, {}))
            elif threads & ~self._fresh:
                for target in op.writes:
                    self._touched.setdefault(target, {})[threads & ~self._fresh] = op

        return watch

    def fence(self, threads: int) -> None:
        self._fenced, self._fresh = self._fenced | threads, self._fresh | threads
        remaining = {
            name: {those & ~threads: op for those, op in touches.items() if those & ~threads}
            for name, touches in self._touched.items()
        }
        self._touched = {name: touches for name, touches in remaining.items() if touches}

    def issue(self, op: Op, threads: int) -> None:
        used, accumulator = wgmma_registers(op), self._mask(op.writes)
        touches = (each for name in used if name in self._touched for each in self._touched[name].items())
        those, toucher = next((each for each in touches if each[0] & threads), (~self._fenced, None))
        if those & threads:
            what = f"a register that {toucher.name} touched, with no wgmma.fence between them" if toucher else ""
            message = f"{op.name} in {self.machine.threads.name(lowest(those & threads))} "
            message += f"uses {what}" if toucher else "comes before any wgmma.fence"
            self.machine.log.add(Rule.WGMMA_FENCE, Report(op, toucher, message))
            self.fence(threads)
        operand = self._mask(used[len(op.writes) :])
        for (those, _), running in self._running.items():
            if those & threads and running.registers & operand:
                self._too_early(op, running.op, those & threads)
        self._running[threads, accumulator] = _Running(op, accumulator, self.machine.clocks.now)

    def commit(self, threads: int) -> None:
        self._fresh &= ~threads

    def wait(self, group: Group) -> None:
        done = self.machine.clocks.own[Agent.WGMMA]
        for (threads, accumulator), running in list(self._running.items()):
            if threads & group.bits:
                del self._running[threads, accumulator]
                if still := threads & self.machine.threads.bits(done < running.time):
                    self._running.setdefault((still, accumulator), running)

    def _too_early(self, read: Op, wgmma: Op, threads: int) -> None:
        who = self.machine.threads.name(lowest(threads))
        message = f"{who} in {read.name} reads the accumulator of {wgmma.name}, which has not been waited for"
        self.machine.log.add(Rule.WGMMA_WAIT, Report(read, wgmma, message))
