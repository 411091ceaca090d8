"""Tell whether a kernel with no Tensor Core instruction looks like a matmul, and not like a softmax or a norm.

A matmul sums products of two different loaded values. Unlike a row-wise product, it takes the two from different
places, at indices that depend differently on the thread.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from tltoolkit.ptx.model import Function, Instruction

_SHORTEST_SUM = 8
_MULTIPLY_ADDS = ("fma.", "mad.lo.", "mad.rn.", "dp4a.", "dp2a.")
_CONVERSIONS = ("mov.", "cvt.", "prmt.", "shl.", "and.")  # the last two widen a bf16
_NO_RESULT = ("st.", "red.", "bra", "bar", "call", "cp.")
_REGISTER = re.compile(r"(?<![\w.])[%A-Za-z_$][\w$]*(?:\.[xyz])?")
_FIRST_OPERAND = re.compile(r"\{[^}]*\}|[^,]*")
_FIXED = re.compile(r"\.(?:param|const)")
_THREAD_NUMBERS = ("%tid.", "%ctaid.", "%laneid")
_SASS_MULTIPLY_ADD = re.compile(r"(?:[FD]FMA|HFMA2|IDP)\S* (R\d+), (R\d+)[\w.]*, (R\d+)[\w.]*, \1\b")


def is_named_as_matmul(name: str) -> bool:
    return re.search(r"gemm|mat_?mul|matrix_?mul", name, re.IGNORECASE) is not None


def sass_sums_products(instructions: Iterable[str]) -> bool:
    """Only the form is seen here: many multiply-adds of two different registers into a third."""
    found = filter(None, (_SASS_MULTIPLY_ADD.search(each) for each in instructions))
    return sum(len(set(match.groups())) == 3 for match in found) >= _SHORTEST_SUM


def ptx_sums_products(function: Function) -> bool:
    if not any(each.opcode.startswith((*_MULTIPLY_ADDS, "mul.")) for each in function.instructions):
        return False
    flow = _Dataflow(function)
    products = [each for each in function.instructions if each.opcode.startswith((*_MULTIPLY_ADDS, "add."))]
    summed = [(each, *factors) for each in products if (factors := flow.factors_of(each))]
    if len(summed) < _SHORTEST_SUM:
        summed = [each for each in summed if flow.is_loop_carried(each[0])]
    return any(flow.are_from_different_places(a, b) for _, a, b in summed[:: max(1, len(summed) // _SHORTEST_SUM)])


class _Dataflow:
    """Which instructions write each register of one function. Paths and scopes are ignored."""

    def __init__(self, function: Function) -> None:
        self.writers: defaultdict[str, list[Instruction]] = defaultdict(list)
        for each in function.instructions:
            if not each.opcode.startswith(_NO_RESULT):
                for register in _REGISTER.findall(_results(each)):
                    self.writers[register].append(each)

    def factors_of(self, instruction: Instruction) -> tuple[Instruction, Instruction] | None:
        """Where the two factors are made, if the instruction adds a product of loaded data to a running sum."""
        sources = _sources(instruction)
        if instruction.opcode.startswith("add."):
            made_by = [each for name in sources for each in self._origins(name)]
            multiply = next((each for each in made_by if each.opcode.startswith(("mul.", "mad.lo."))), None)
            sources, addends = _sources(multiply) if multiply else [], [each for each in made_by if each != multiply]
        else:
            addends = [each for name in sources[2:] for each in self._origins(name)]
        if len(sources) < 2 or not any(each.opcode.startswith((*_MULTIPLY_ADDS, "add.")) for each in addends):
            return None
        a, b = (next(self._origins(name), None) for name in sources[:2])
        return (a, b) if a and b and a != b and (_is_load(a) or _is_load(b)) else None

    def is_loop_carried(self, instruction: Instruction) -> bool:
        return instruction in self._feeding(_sources(instruction), through=(*_MULTIPLY_ADDS, "add.", "mov."))

    def are_from_different_places(self, a: Instruction, b: Instruction) -> bool:
        """One factor may be computed from what is loaded, as a dequantised weight is."""
        loads = [
            [each] if _is_load(each) else list(filter(_is_load, self._feeding(_sources(each), stop_at_loads=True)))
            for each in (a, b)
        ]
        if not all(loads) or not set(loads[0]).isdisjoint(loads[1]):
            return False
        if any(".local" in each.opcode for each in chain(*loads)):  # staged in a thread's own tile, from anywhere
            return True
        first, second = ({self._index_of(each) for each in side} for side in loads)
        return first.isdisjoint(second)

    def _index_of(self, load: Instruction) -> frozenset[tuple[str, str]]:
        """How the load's address depends on the thread: the steps on the way that are more than an addition."""
        steps = sorted(self._feeding(_sources(load)), key=lambda each: each.line)
        varying, telling = set[str](), set[tuple[str, str]]()
        for step in steps:
            if any(name in varying or name.startswith(_THREAD_NUMBERS) for name in _sources(step)):
                varying.update(_REGISTER.findall(_results(step)))
                is_scaling = step.opcode.startswith(("mul.wide", "mad.wide", "shl.b64"))  # by the element's size
                if not is_scaling and not step.opcode.startswith(("add.", "or.", "cvt", "mov.b", "mov.u64")):
                    telling.add((step.opcode, step.operands))
        return frozenset(telling)

    def _origins(self, register: str) -> Iterator[Instruction]:
        """The instructions that make a register's value, apart from copies and conversions."""
        return (each for each in self._feeding([register], _CONVERSIONS) if not each.opcode.startswith(_CONVERSIONS))

    def _feeding(
        self, registers: list[str], through: tuple[str, ...] = ("",), *, stop_at_loads: bool = False
    ) -> Iterator[Instruction]:
        """The writers of `registers`, the nearest first, and so on through those whose opcode starts as given."""
        pending, seen = list(registers), set(registers)
        for register in pending:
            writers = self.writers.get(register, ())
            yield from writers
            followed = (w for w in writers if w.opcode.startswith(through) and not (stop_at_loads and _is_load(w)))
            fresh = [each for each in dict.fromkeys(chain.from_iterable(map(_sources, followed))) if each not in seen]
            seen.update(fresh)
            pending += fresh


def _results(instruction: Instruction) -> str:
    first = _FIRST_OPERAND.match(instruction.operands)
    return first[0] if first else ""


def _sources(instruction: Instruction) -> list[str]:
    return _REGISTER.findall(instruction.operands, len(_results(instruction)))


def _is_load(instruction: Instruction) -> bool:
    """Of data. Parameters and constants, such as the weights of a filter, are none."""
    return instruction.opcode.startswith(("ld.", "ldu.", "ldmatrix.")) and not _FIXED.search(instruction.opcode)
