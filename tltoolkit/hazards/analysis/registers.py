"""The values of the registers on one path through a kernel."""

import re
from collections.abc import Sequence

from tltoolkit.hazards.analysis.arithmetic import Arithmetic
from tltoolkit.hazards.analysis.cases import choose_by_cases
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.hazards.analysis.threads import ThreadSet, contains
from tltoolkit.hazards.analysis.values import BlockValues, Number, Predicate, Value
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.ptx.layout import SharedArray
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import Address, Not, Operand, Real, Symbol

_THREAD_REGISTER = re.compile(r"%(?P<name>n?tid)\.(?P<axis>[xyz])")


class PathRegisters:
    """Reads operands and runs instructions, for all the threads of a block of the shape `block`.

    Most registers are written in one place, so one table serves every path. The rest, `KernelSlice.path_dependent`,
    are in `on_path`, which the caller replaces when it turns to another path.
    """

    def __init__(
        self, code: KernelSlice, block: Sequence[int], values: BlockValues, arrays: dict[str, SharedArray]
    ) -> None:
        self.code, self.block, self.values, self.arrays = code, block, values, arrays
        self.on_path: dict[str, Value] = {}
        self._on_all_paths: dict[str, Value] = {}
        self._arithmetic = Arithmetic(values, self._warps_agree)

    def value(self, operand: Operand) -> Value:
        """The value of any operand. That of `[base+offset]` is the address."""
        if type(operand) is str:
            return self.on_path.get(operand) or self._on_all_paths.get(operand) or self._unwritten(operand)
        if type(operand) is int:
            return Number(operand)
        if isinstance(operand, Address):
            base = self.number(operand.base)
            return base.plus(operand.offset) if operand.offset else base
        if isinstance(operand, Not):
            return ~self.predicate(operand.predicate)
        if isinstance(operand, Symbol):
            if array := self.arrays.get(operand.name):
                return Number(array.start + operand.offset, array=operand.name)
            return self.number(operand.name).plus(operand.offset)
        return Number(operand.bits) if isinstance(operand, Real) else self.values.unknown()

    def number(self, operand: Operand) -> Number:
        return self.values.as_number(self.value(operand))

    def predicate(self, operand: Operand) -> Predicate:
        return self.values.as_predicate(self.value(operand))

    def evaluate(self, op: Op, threads: ThreadSet) -> None:
        """Set the registers that `op` writes. Where its guard fails, they keep their values."""
        sources = op.operands[1:]
        if sources and isinstance(sources[0], list):  # the parts that a mov joins
            sources = [*sources[0], *sources[1:]]
        results = self._arithmetic.results(op, tuple(map(self.value, sources)), threads)
        for register, result in zip(op.writes, results, strict=False):
            if register not in self.code.path_dependent:
                self._on_all_paths[register] = result
            elif op.guard is not None and register in self.on_path:
                guard, before = self.predicate(op.guard), self.on_path[register]
                self.on_path[register] = choose_by_cases(self.values, guard, result, before)
            else:
                self.on_path[register] = result

    def _warps_agree(self, op: Op) -> bool:
        """Whether the operands depend on nothing of the thread's number but its lane."""
        pending, seen = list(op.reads), set(op.reads)
        while pending and self.values.size > WARP_THREADS:
            register = pending.pop()
            value, writers = self.value(register), self.code.definitions.get(register, ())
            if isinstance(value, Number):
                known = self.values.to_list(value)
            else:
                known = [contains(value.may_hold, thread) for thread in range(self.values.size)]
            if known[WARP_THREADS:] != known[:-WARP_THREADS] or any(each.mnemonic == "atom" for each in writers):
                return False
            if value.varies:
                sources = {each for writer in writers for each in writer.reads} - seen
                seen |= sources
                pending += sources
        return True

    def _unwritten(self, name: str) -> Value:
        """A special register, the address of something that is not shared, or a register read before it is set."""
        values, threads = self.values, range(self.values.size)
        if match := _THREAD_REGISTER.fullmatch(name):
            axis = "xyz".index(match["axis"])
            extent, stride = self.block[axis], (1, self.block[0], self.block[0] * self.block[1])[axis]
            if match["name"] == "ntid":
                value = Number(extent)
            else:
                value = values.from_list([thread // stride % extent for thread in threads])
        elif name == "%laneid":
            value = values.from_list([thread % WARP_THREADS for thread in threads])
        elif name == "%warpid":
            value = values.from_list([thread // WARP_THREADS for thread in threads])
        else:
            value = values.unknown()._replace(varies=name.startswith("%lanemask"))
        self._on_all_paths[name] = value
        return value
