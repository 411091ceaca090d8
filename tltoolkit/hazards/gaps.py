"""What the static rules cannot judge. A kernel with any of it is undecided, even if they find nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.isa.library import is_library_function
from tltoolkit.isa.ordering import Effect, effect_of
from tltoolkit.isa.vocabulary import is_known
from tltoolkit.ptx.calls import Call
from tltoolkit.ptx.linking import MAX_CALL_DEPTH, LinkedKernel, Op
from tltoolkit.ptx.model import Function
from tltoolkit.ptx.names import readable_name

# These reach shared memory, or order accesses to it, in ways that no rule follows.
_NOT_FOLLOWED = ("tcgen05", "clusterlaunchcontrol.try_cancel", "st.bulk")
_PLAIN_ACCESSES = (Effect.READ, Effect.WRITE, Effect.ATOMIC)
_HARMLESS = (None, Effect.OTHER_WRITE, Effect.MEMORY_FENCE, Effect.EXCHANGE)


class Gap(NamedTuple):
    op: Op
    what: str
    """Completes "the kernel ...". Gaps of one kind have the same words."""
    may_synchronise: bool = True
    """Whether it could be the very fence, wait or barrier that a rule misses."""


def gaps_in(code: KernelSlice) -> Iterator[Gap]:
    """Among the instructions that can be reached from the kernel's start."""
    unusual = {each for each in {op.opcode for op in code.ops} if each.startswith(_NOT_FOLLOWED) or not is_known(each)}
    for op in code.ops:
        if op.mnemonic == "call":
            if what := _missing_body(op, code.linked):
                yield Gap(op, what)
        elif op.opcode in unusual and op.opcode == op.instruction.opcode:  # linking makes opcodes of its own
            if family := next((each for each in _NOT_FOLLOWED if op.opcode.startswith(each)), None):
                yield Gap(op, f"uses {family}, which no rule follows", may_synchronise=False)
            else:
                yield Gap(op, f"uses the unknown instruction {op.opcode[:80]}")


def _missing_body(op: Op, linked: LinkedKernel) -> str | None:
    """Why a call that linking left in place matters, or None if it does not."""
    call = Call.of(op.instruction)
    name, targets = readable_name(call.callee), linked.calls.targets(call)
    if not targets:
        if call.is_indirect:
            return "calls through a pointer that leads to no function of this module"
        if call.callee in linked.calls.functions:
            return f"calls {name} with arguments that do not fit it"
        return None if is_library_function(call.callee) else f"calls {name}, whose body is not in this module"
    callers = {Call.of(each).callee for each in op.calls}
    if len(op.calls) + 1 >= MAX_CALL_DEPTH:
        return f"nests calls deeper than the limit of {MAX_CALL_DEPTH}"
    # A call through a pointer has had all its targets inlined, apart from those that it is already inside.
    again = [each for each in targets if not call.is_indirect or each.name in callers]
    if any(_matters(each, linked) for each in linked.calls.reach(again)):
        return f"recurses into {readable_name(again[0].name)}, which synchronises or may use shared memory"
    return None


def _matters(function: Function, linked: LinkedKernel) -> bool:
    """Whether a function may do anything that a rule follows. Without shared memory, a generic access does not."""
    has_shared = any(each.variable and each.variable.space == "shared" for each in linked.symbols.values())
    harmless = _HARMLESS if has_shared else _HARMLESS + _PLAIN_ACCESSES
    return any(effect_of(each.opcode) not in harmless for each in function.instructions)
