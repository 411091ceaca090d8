"""Walk a kernel with all the threads of a block at once, and build its graph of events.

A branch on the thread's number parts the threads exactly. One on something unknown sends them both ways.

Loops are unrolled, so that each slot of a ring of buffers has its own address. The walk runs the first iterations,
and the last ones too if the trip count is known. Where that leaves part of a loop unseen, or finds no way out of it,
one more iteration runs with the loop's variables unknown.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from tltoolkit.errors import UndecidedError
from tltoolkit.hazards.analysis.cases import Arrival, choose_by_cases, meet
from tltoolkit.hazards.analysis.conditions import NO_CONDITION, Condition
from tltoolkit.hazards.analysis.describing import EventMaker
from tltoolkit.hazards.analysis.events import Event, Marker
from tltoolkit.hazards.analysis.graph import Edge, Node, UnrolledKernel
from tltoolkit.hazards.analysis.loops import Recurrence
from tltoolkit.hazards.analysis.registers import PathRegisters
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.hazards.analysis.threads import NO_THREADS, ThreadSet, members
from tltoolkit.hazards.analysis.values import BlockValues, Number, Predicate, Value
from tltoolkit.isa.launch_sizes import Dims
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.flow import Block, Loop
from tltoolkit.ptx.layout import shared_layout
from tltoolkit.ptx.linking import Op

FIRST_ITERATIONS = 3
MOST_ITERATIONS = 16
"""A small loop gets more than `FIRST_ITERATIONS`, up to this many, while it has not been seen to end."""
_SAFE_ITERATIONS = 2
_SMALL_LOOP_WORK = 400
_DEEPEST_PIPELINE = 8
_WORK_PER_NODE = 5


def unroll(code: KernelSlice, block: Dims) -> UnrolledKernel:
    """The kernel as a block of (x, y, z) threads runs it. Raises `UndecidedError` if that is too much work."""
    return _Unroller(code, block).run()


class _Path(NamedTuple):
    """Threads on their way to a basic block, with what they bring."""

    edges: list[Edge]
    threads: ThreadSet
    registers: dict[str, Value]
    assumed: frozenset[Condition]


class _Way(NamedTuple):
    """One outcome of a branch."""

    target: Block
    threads: ThreadSet
    condition: Condition


class _Budget:
    """Bounds the work, counted in instructions visited. Nested loops multiply it, so later loops are unrolled less."""

    def __init__(self, instructions: int) -> None:
        self.spent, self._normal = 0, 10_000 + 10 * instructions

    @property
    def allows_unrolling(self) -> bool:
        return self.spent <= self._normal

    @property
    def allows_exact_iteration(self) -> bool:
        return self.spent <= 4 * self._normal

    @property
    def is_exhausted(self) -> bool:
        return self.spent > 20 * self._normal


class _Unroller:
    """The state of one walk. Paths queue at a basic block, and are joined into one when its turn comes."""

    def __init__(self, code: KernelSlice, block: Dims) -> None:
        self.code, self.block, self.values = code, block, BlockValues(prod(block))
        self.arrays = shared_layout(code.linked)
        self.registers = PathRegisters(code, block, self.values, self.arrays)
        self.event_maker = EventMaker(self.values, self.arrays)
        self.budget = _Budget(len(code.ops))
        self.nodes: list[Node] = []
        self.visited: set[Block] = set()
        self.queued: dict[Block, list[_Path]] = {}
        self.next_markers: list[Event] = []
        """The events with which the next node starts."""
        self.times_tested: Counter[int] = Counter()
        self.varying_conditions: set[Condition] = set()
        self.recurrences: dict[Loop, Recurrence] = {}
        self.last_iterations = _pipeline_depth(code)

    def run(self) -> UnrolledKernel:
        code, everyone = self.code, self.values.everyone
        entry = next(iter(code.relevant))
        self.queued[entry] = [_Path([], everyone, {}, frozenset())]
        self.next_markers = [Event(Marker.START, code.ops[0], everyone)]
        self._walk(code.region)
        unvisited = code.relevant.keys() - self.visited
        unreached = {each.op for block in unvisited for each in code.relevant[block] if each.role}
        return UnrolledKernel(code, self.block, self.values, self.arrays, self.nodes, unreached, self.times_tested)

    def _walk(self, region: Sequence[Block | Loop]) -> None:
        for part in region:
            if isinstance(part, Loop):
                self._unroll_loop(part)
            elif part in self.queued:
                self._visit(part, self._join(self.queued.pop(part)))

    def _join(self, paths: list[_Path]) -> _Path:
        """One path for all. In each thread, a register has the value from the path by which that thread came."""
        edges, threads, registers, assumed = paths[0]
        for path in paths[1:]:
            if path.registers != registers:
                parting = next((each for each in path.assumed if -each in assumed), NO_CONDITION)
                elsewhere = threads | (self.values.everyone & ~path.threads)
                came_this_way = Predicate(path.threads, elsewhere, parting, parting in self.varying_conditions)
                registers = self._join_registers(came_this_way, path, _Path(edges, threads, registers, assumed))
            edges, threads, assumed = edges + path.edges, threads | path.threads, assumed & path.assumed
        return _Path(edges, threads, registers, assumed)

    def _join_registers(self, selector: Predicate, path: _Path, other: _Path) -> dict[str, Value]:
        """The registers of `path` where `selector` holds, and those of `other` where it fails."""
        values, ours, theirs = self.values, path.registers, other.registers
        differing = [name for name, value in ours.items() if theirs.get(name, value) != value]
        joined: dict[str, Value] = {}
        if path.threads == other.threads and not selector.varies:
            joined = meet(values, Arrival(ours, path.assumed), Arrival(theirs, other.assumed), differing)
        for name in differing:
            if name not in joined:
                joined[name] = choose_by_cases(values, selector, ours[name], theirs[name])
        return ours | theirs | joined

    def _visit(self, block: Block, path: _Path) -> None:
        """Run one basic block, make its node, and queue the paths that leave it."""
        relevant, threads = self.code.relevant[block], path.threads
        self.budget.spent += len(relevant) + _WORK_PER_NODE
        if self.budget.is_exhausted:
            raise UndecidedError(f"the loops of {self.code.linked.kernel.name} are too tangled to follow")
        node = Node(len(self.nodes), path.edges, threads, path.assumed, block.ops[-1])
        node.events, self.next_markers = self.next_markers, []
        self.nodes.append(node)
        self.visited.add(block)
        self.registers.on_path = dict(path.registers)
        is_in_varying_branch = not self.varying_conditions.isdisjoint(path.assumed)
        for op, role, is_evaluated, register_ops in relevant:
            if register_ops:
                node.events.append(Event(Marker.REGISTER_USE, op, threads, register_ops=register_ops))
            elif role:
                guard = None if op.guard is None else self._guard(op, node)
                running = threads & guard.may_hold if guard else threads
                if running and (event := self.event_maker.event(op, role, running, self.registers.number)):
                    if guard and running & guard.may_fail:
                        event.guard = guard.condition
                    event.may_omit_threads = is_in_varying_branch or bool(event.guard)
                    node.events.append(event)
            if is_evaluated:
                self.registers.evaluate(op, threads)
        self._leave(block, node)

    def _guard(self, op: Op, node: Node) -> Predicate:
        """Where `op` runs. The conditions on the way to `node` may decide a guard that is undecided by itself."""
        guard, conditions = self.registers.predicate(1 if op.guard is None else op.guard), self.values.conditions
        if not guard.condition:
            return guard
        self.times_tested[conditions.subject(guard.condition)] += 1
        if conditions.rule_out(node.assumed, -guard.condition):
            return Predicate(guard.may_hold, guard.may_fail & ~guard.may_hold)
        if conditions.rule_out(node.assumed, guard.condition):
            return Predicate(guard.may_hold & ~guard.may_fail, guard.may_fail)
        return guard

    def _leave(self, block: Block, node: Node) -> None:
        """Send the node's threads on, by the last instruction of its block."""
        op, threads = node.last_op, node.threads
        is_branch = bool(block.targets) or op.mnemonic in ("exit", "trap")
        taken = self._guard(op, node) if is_branch else Predicate(NO_THREADS, threads)
        # A branch after a try_wait only repeats it. Every thread gets past in the end, so that is no condition.
        is_spinning = bool(node.events) and node.events[-1].kind is Effect.AWAIT
        condition = taken.condition if taken.undecided & threads and not is_spinning else NO_CONDITION
        node.branch_varies = bool(condition) and taken.varies
        if node.branch_varies:
            self.varying_conditions.update((condition, -condition))

        jumping = threads & taken.may_hold
        ways = [_Way(target, jumping, condition) for target in block.targets]
        if op.mnemonic == "exit" and jumping:
            node.exiting = jumping
            node.events.append(Event(Marker.EXIT, op, jumping))
        elif op.mnemonic == "brx" and op.operands and not (index := self.registers.number(op.operands[0])).unknown:
            chosen = self.values.to_list(index)
            ways = [
                way._replace(threads=sum(1 << thread for thread in members(jumping) if chosen[thread] == position))
                for position, way in enumerate(ways)
            ]
        if block.following:
            ways.append(_Way(block.following, threads & taken.may_fail, -condition))
        for way in ways:
            if way.threads:
                assumed = node.assumed | {way.condition} if way.condition else node.assumed
                path = _Path([Edge(node, way.threads, way.condition)], way.threads, self.registers.on_path, assumed)
                self.queued.setdefault(way.target, []).append(path)

    def _unroll_loop(self, loop: Loop) -> None:
        """Walk the loop's first iterations, then its last, then one that stands for any, each only if needed."""
        if not any(block in self.queued for block in loop.blocks):
            return
        first_node, inside = len(self.nodes), set(loop.blocks)
        exits = {each for block in loop.blocks for each in block.successors} - inside
        queued_before = {each: len(self.queued.get(each, ())) for each in exits}

        def iterate(most: int, enough: int) -> ThreadSet:
            """Walk `most` iterations, or just `enough` once the exit is undecided. Return who has had no way out."""
            for done in range(1, most + 1):
                self._walk(loop.body)
                staying = _threads_on(self.queued.get(loop.header, []))
                left = _threads_on(path for each in exits for path in self.queued.get(each, [])[queued_before[each] :])
                if not staying or (staying & left and (done >= enough or self._may_overrun(loop, done))):
                    break
            return staying & ~left

        may_unroll = self.budget.allows_unrolling
        if may_unroll:
            trapped = iterate(*self._first_iterations(loop))
        elif self.budget.allows_exact_iteration:
            trapped = iterate(most=1, enough=1)
        else:
            trapped = self.values.everyone
        if trapped and may_unroll and self._skip_to_last_iterations(loop, first_node):
            trapped = iterate(most=self.last_iterations + 1, enough=self.last_iterations)
        if loop.header in self.queued and (trapped or any(self._is_worth_a_visit(each, inside) for each in inside)):
            self._forget_variables(loop)
            self._walk(loop.body)
        elif trapped:  # the loop was entered in its middle
            self._walk(loop.body)
        self.queued.pop(loop.header, None)

    def _may_overrun(self, loop: Loop, iterations_done: int) -> bool:
        """Whether a further iteration, which the kernel may never run, could step out of a buffer into the next.

        A compiler that knows a loop to run at most twice drops the `% 2` from the index of a double buffer.
        """
        return iterations_done >= _SAFE_ITERATIONS and self._recurrence(loop).walks_away

    def _is_worth_a_visit(self, block: Block, loop_blocks: set[Block]) -> bool:
        """Whether a block that no iteration has reached could show a fault, or lead to one after the loop.

        A wait cannot. `cuda::pipeline` has one for each count of open groups, of which a kernel uses few.
        """
        if block in self.visited:
            return False
        has_events = any(each.role and each.role.kind is not Effect.WAIT for each in self.code.relevant[block])
        return has_events or not loop_blocks.issuperset(block.successors)

    def _first_iterations(self, loop: Loop) -> tuple[int, int]:
        """How many iterations to start with at most, and how many are enough if the trip count is unknown."""
        relevant = [each for block in loop.blocks for each in self.code.relevant[block]]
        most = max(FIRST_ITERATIONS, min(MOST_ITERATIONS, _SMALL_LOOP_WORK // (len(relevant) + 1)))
        # A loop that only waits has nothing new to show the second time round.
        only_waits = {each.role.kind for each in relevant if each.role} == {Effect.AWAIT}
        return most, 1 if only_waits else FIRST_ITERATIONS

    def _recurrence(self, loop: Loop) -> Recurrence:
        if loop not in self.recurrences:
            self.recurrences[loop] = Recurrence(self.code, loop)
        return self.recurrences[loop]

    def _skip_to_last_iterations(self, loop: Loop, first_node: int) -> bool:
        """Move the paths at the loop's header on to its last iterations. False if its end cannot be worked out."""
        path = self._join(self.queued[loop.header])
        self.registers.on_path = dict(path.registers)
        tail = self._recurrence(loop).fast_forward(self.registers, path.threads, self.last_iterations)
        if tail is None:
            return False
        if tail.skips_iterations:
            marker = Event(Marker.SKIPPED_ITERATIONS, loop.header.ops[0], path.threads, loop_start=first_node)
            self.next_markers = [marker]
        self.queued[loop.header] = [path._replace(registers=tail.registers)]
        return True

    def _forget_variables(self, loop: Loop) -> None:
        """Make the loop's variables unknown at its header, so that the next iteration stands for any."""
        path = self._join(self.queued[loop.header])
        registers = dict(path.registers)
        for name in self._recurrence(loop).variables & registers.keys():
            value = registers[name]
            unknown = self.values.unknown([value])
            if isinstance(value, Number):  # a step that is the same for all keeps the differences between threads
                registers[name] = unknown._replace(per_thread=value.per_thread, varies=value.varies)
            else:
                registers[name] = self.values.as_predicate(unknown)
        self.queued[loop.header] = [path._replace(registers=registers)]


def _pipeline_depth(code: KernelSlice) -> int:
    """How many iterations can have work in flight at once, going by the groups that the kernel's waits leave open."""
    counts = [each for role in code.roles.values() if role.kind is Effect.WAIT for each in role.operands]
    most_left_open = max([1, *(each for each in counts if isinstance(each, int))])
    return min(most_left_open + 1, _DEEPEST_PIPELINE)


def _threads_on(paths: Iterable[_Path]) -> ThreadSet:
    threads = NO_THREADS
    for path in paths:
        threads |= path.threads
    return threads
