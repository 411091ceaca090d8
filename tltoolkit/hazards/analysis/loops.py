"""How a loop leads from one iteration to the next: where it ends, and whether its addresses come round again."""

from collections import deque
from functools import cached_property
from typing import NamedTuple

from tltoolkit.hazards.analysis.events import ACCESSES
from tltoolkit.hazards.analysis.registers import PathRegisters
from tltoolkit.hazards.analysis.slicing import KernelSlice, computed_from
from tltoolkit.hazards.analysis.threads import ThreadSet
from tltoolkit.hazards.analysis.values import Value
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.flow import Block, Loop, blocks_in
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import registers_in

_MOST_EVALUATIONS = 20_000
_LINEAR = ("add", "sub", "mad", "mul", "shl", "or", "mov", "cvt", "cvta")


class LoopTail(NamedTuple):
    """Where the walk takes a loop up again."""

    registers: dict[str, Value]
    skips_iterations: bool
    """False if the loop was so near its end that nothing is left out."""


class Recurrence:
    """The few instructions of a loop that lead from one iteration to the next: its counters and its exit tests."""

    def __init__(self, code: KernelSlice, loop: Loop) -> None:
        self._code, self._loop = code, loop
        inside = {op for block in loop.blocks for op in block.ops}
        written = {register for op in inside & code.evaluated for register in op.writes}
        self.variables = {
            each for each in written & code.path_dependent if not inside.issuperset(code.definitions[each])
        }
        """The registers that are set before the loop and changed in it."""
        always_run, loop_blocks = _always_run(loop), set(loop.blocks)
        self._leaves_if_taken = {
            block.ops[-1]: block.following in loop_blocks
            for block in always_run
            if block.ops[-1].mnemonic == "bra" and not loop_blocks.issuperset(block.successors)
        }
        """Has each branch that can leave the loop. False for one that leaves by falling through."""
        exits = self._leaves_if_taken.keys()
        needed = code.feeding([*self.variables, *(each for op in exits for each in op.reads)], inside)
        self._ops: list[Op] = [op for block in always_run for op in block.ops if op in needed or op in exits]
        self._can_run_alone = bool(exits) and needed.issubset(self._ops)

    @cached_property
    def walks_away(self) -> bool:
        """Whether some access moves on by a step in every iteration, with nothing that wraps it round as in a ring."""
        ops = [op for block in self._loop.blocks for op in block.ops]
        evaluated = [op for op in ops if op in self._code.evaluated]
        moving = computed_from(self.variables, evaluated)

        def wraps(op: Op) -> bool:
            is_reset = moving.isdisjoint(op.reads) and not moving.isdisjoint(op.writes)
            is_linear = op.mnemonic in _LINEAR and "hi" not in op.has and op.guard is None
            return is_reset or not (is_linear or moving.isdisjoint(op.reads))

        stepping = moving - computed_from((each for op in filter(wraps, evaluated) for each in op.writes), evaluated)
        roles = (role for op in ops if (role := self._code.roles.get(op)) and role.kind in (*ACCESSES, Effect.WGMMA))
        return any(not stepping.isdisjoint(registers_in(list(role.operands))) for role in roles)

    def fast_forward(self, registers: PathRegisters, threads: ThreadSet, last_iterations: int) -> LoopTail | None:
        """Run until the first of `threads` leaves, and return the state `last_iterations` before that.

        None if the end cannot be worked out: the exit is undecided, a variable is updated under a branch, or the loop
        is too long.
        """
        if not self._can_run_alone:
            return None
        recent: deque[dict[str, Value]] = deque(maxlen=last_iterations)
        for iteration in range(_MOST_EVALUATIONS // len(self._ops)):
            recent.append(dict(registers.on_path))
            for op in self._ops:
                if op not in self._leaves_if_taken:
                    registers.evaluate(op, threads)
                    continue
                taken = registers.predicate(op.guard or 1)
                leaves = taken if self._leaves_if_taken[op] else ~taken
                if leaves.may_hold & threads:
                    return None if leaves.undecided & threads else LoopTail(recent[0], iteration >= last_iterations)
        return None


def _always_run(loop: Loop) -> list[Block]:
    """The blocks that run once in every full iteration: no jump inside the loop passes over them."""
    position = {block: at for at, part in enumerate(loop.body) for block in blocks_in([part])}
    position[loop.header] = len(loop.body)  # a jump back to the header passes over all the rest
    always_run, furthest_jump = [], 0
    for at, part in enumerate(loop.body):
        if furthest_jump <= at and isinstance(part, Block):
            always_run.append(part)
        targets = [position.get(target, 0) for block in blocks_in([part]) for target in block.successors]
        furthest_jump = max([furthest_jump, *targets])
    return always_run
