"""The part of a kernel that matters to the rules: the instructions that make events, and those that feed them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from tltoolkit.hazards.analysis.events import Marker, Role, role_of
from tltoolkit.isa.ordering import MNEMONICS, Effect, Queue
from tltoolkit.ptx.flow import JUMPS, Block, Loop, blocks_in, structure
from tltoolkit.ptx.linking import LinkedKernel, Op
from tltoolkit.ptx.operands import Symbol, registers_in
from tltoolkit.ptx.wgmma_registers import number_wgmma_registers, wgmma_registers


class RelevantOp(NamedTuple):
    """An instruction that the walk must visit."""

    op: Op
    role: Role | None
    """Set if it makes an event."""
    is_evaluated: bool
    """Whether an address, a guard or a branch depends on its result."""
    register_ops: Sequence[Op] = ()
    """See `Event.register_ops`. `op` is the first of them."""


class RegisterMasks(NamedTuple):
    """The wgmma registers that an instruction uses, as masks of `KernelSlice.wgmma_bits`.

    A wgmma reads its accumulator and any A in registers, and writes its accumulator.
    """

    reads: int
    writes: int


class KernelSlice:
    """What can be said of a kernel before the shape of its block is chosen.

    Most instructions compute data, on which no address or branch depends. They are left out of `relevant`.
    """

    def __init__(self, linked: LinkedKernel) -> None:
        self.linked = linked
        linked.ops[:] = [_pass_in_register(op, linked) if "param" in op.has else op for op in linked.ops]
        self.region = structure(linked.ops)
        """The basic blocks and loops, in the order of the walk."""
        blocks = list(blocks_in(self.region))
        self.ops = [op for block in blocks for op in block.ops]
        outer_loops = [each for each in self.region if isinstance(each, Loop)]
        self.ops_in_loops = {op for loop in outer_loops for block in loop.blocks for op in block.ops}
        self.roles = {op: role for op in self.ops if op.mnemonic in MNEMONICS and (role := role_of(op))}
        self.kinds = {role.kind for role in self.roles.values()}
        self.definitions: defaultdict[str, list[Op]] = defaultdict(list)
        """The instructions that write each register."""
        for op in self.ops:
            for register in op.writes:
                self.definitions[register].append(op)
        self.definitions.pop("_", None)

        branches = [op for op in self.ops if op.mnemonic in JUMPS or op.mnemonic in ("exit", "trap")]
        self.evaluated = self.feeding(self._needed_registers(branches))
        """The instructions whose results the walk computes."""
        self.path_dependent = {
            register
            for op in self.evaluated
            for register in op.writes
            if op.guard is not None or len(self.definitions[register]) > 1
        }
        """The registers whose value depends on the path taken."""
        self.path_dependent |= _read_after_their_loop(outer_loops, {*self.evaluated, *self.roles, *branches})

        self.wgmma_bits = number_wgmma_registers(self.ops)
        """A bit for each register that a wgmma uses, or that is a copy of one. Empty if there is no wgmma."""
        self.register_masks: dict[Op, RegisterMasks] = {}
        self.relevant = {block: self._relevant_ops(block) for block in blocks}
        """What the walk visits in each basic block. The entry block comes first."""

    def feeding(self, registers: Iterable[str], among: set[Op] | None = None) -> set[Op]:
        """The instructions on which the values of `registers` depend. The search keeps to `among`, if given."""
        found: set[Op] = set()
        seen = set(registers)
        pending = list(seen)
        while pending:
            for op in self.definitions.get(pending.pop(), ()):
                if op not in found and (among is None or op in among):
                    found.add(op)
                    sources = set(op.reads) - seen
                    seen |= sources
                    pending += sources
        return found

    def _needed_registers(self, branches: list[Op]) -> list[str]:
        """Those that branches and events read. The guard of a shuffle or a global store is not worth computing."""
        needed = [register for op in branches for register in op.reads]
        for op, role in self.roles.items():
            if role.kind not in (Effect.OTHER_WRITE, Effect.EXCHANGE):
                needed += registers_in([*role.operands, op.guard or 0])
        return needed

    def _relevant_ops(self, block: Block) -> list[RelevantOp]:
        """Also fills in `register_masks`. All register uses between two wgmma instructions become one entry."""
        relevant: list[RelevantOp] = []
        register_ops: list[Op] = []
        tracked = self.wgmma_bits.keys()
        for op in block.ops:
            role = self.roles.get(op)
            if role and _is_wgmma_instruction(role):
                self.register_masks[op] = RegisterMasks(self._mask(wgmma_registers(op)), self._mask(op.writes))
                register_ops = []
            elif tracked and not (tracked.isdisjoint(op.reads) and tracked.isdisjoint(op.writes)):
                self.register_masks[op] = RegisterMasks(self._mask(op.reads), self._mask(op.writes))
                if not register_ops:  # the entry shares this list, and so gets the later ones too
                    relevant.append(RelevantOp(op, Role(Marker.REGISTER_USE), False, register_ops))
                register_ops.append(op)
            if role or op in self.evaluated:
                relevant.append(RelevantOp(op, role, op in self.evaluated))
        return relevant

    def _mask(self, registers: Iterable[str]) -> int:
        return sum({self.wgmma_bits.get(register, 0) for register in registers})


def computed_from(registers: Iterable[str], ops: Sequence[Op]) -> set[str]:
    """`registers`, and all that `ops` compute from them."""
    found, known = set(registers), -1
    while known < len(found):
        known = len(found)
        for op in ops:
            if not found.isdisjoint(op.reads):
                found.update(op.writes)
    return found


def _is_wgmma_instruction(role: Role) -> bool:
    """A wgmma, or its fence, commit or wait."""
    return role.kind is Effect.WGMMA_FENCE or (role.ordering is not None and role.ordering.queue is Queue.WGMMA)


def _read_after_their_loop(outer_loops: list[Loop], readers: set[Op]) -> set[str]:
    """The registers that are written in a loop and read outside it. Their value depends on when the loop was left."""

    def count_reads(ops: Iterable[Op]) -> Counter[str]:
        return Counter(chain.from_iterable(op.reads for op in ops))

    found: set[str] = set()
    reads_anywhere, pending = count_reads(readers), list(outer_loops)
    while pending:
        loop = pending.pop()
        pending += [each for each in loop.body if isinstance(each, Loop)]
        ops = [op for block in loop.blocks for op in block.ops if op in readers]
        reads_inside = count_reads(ops)
        found.update(each for op in ops for each in op.writes if reads_anywhere[each] > reads_inside[each])
    return found


def _pass_in_register(op: Op, linked: LinkedKernel) -> Op:
    """Turn the `ld.param` or `st.param` of an inlined call's argument into a `mov`, so that its value is followed."""
    address = op.address()
    if op.mnemonic not in ("ld", "st") or len(op.operands) != 2 or not address or not isinstance(address.base, Symbol):
        return op
    is_store = op.mnemonic == "st"
    data = op.operands[1 if is_store else 0]
    if address.base in linked.parameters or isinstance(data, list):
        return op
    slot = f"{address.base.name}+{address.offset}"
    return Op(op.instruction, "mov", [slot, data] if is_store else [data, slot], op.guard)
