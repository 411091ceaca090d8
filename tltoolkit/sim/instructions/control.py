"""Branches, exits and `trap`, and hints that change no result."""

from tltoolkit.findings import Rule
from tltoolkit.isa.descriptors import CORE_ROW_BYTES
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.coder import Coder
from tltoolkit.sim.faults import Fault
from tltoolkit.sim.instructions.requirements import forbid, require_aligned, summed
from tltoolkit.sim.scene import Reached
from tltoolkit.sim.table import ANY_NUMBER, instruction

_CACHE_LINE_BYTES = 128


@instruction("bra", "uni", operands=0)
def branch(code: Coder, op: Op) -> None:
    code.do("branch", numbers=op.targets)


@instruction("brx.idx", "uni", operands=1)
def branch_by_index(code: Coder, op: Op) -> None:
    def refuse(reached: Reached) -> None:
        message = f"{reached.who} has an index past its {len(op.targets)} targets"
        raise Fault(Rule.OUT_OF_BOUNDS, op, message, "check the index before the branch")

    index = code.raw(op.operands[0], "u32")
    for case, target in enumerate(op.targets):
        code.do("branch_if", code.compute("eq.u32", index, case), numbers=[target])
    code.stop_if(1, refuse)


@instruction("exit", operands=0)
def leave(code: Coder, _: Op) -> None:
    code.do("exit")


@instruction("trap", operands=0)
def trap(code: Coder, op: Op) -> None:
    def stop(reached: Reached) -> None:
        raise Fault(Rule.ASSERTION, op, f"{reached.scene.threads.name(reached.thread)} ran {op.name}")

    code.stop_if(1, stop)


@instruction("nanosleep pmevent prefetch prefetchu griddepcontrol", "*", types=None, operands=ANY_NUMBER)
@instruction("cp.async.bulk.prefetch.tensor", "*", types=None, operands=ANY_NUMBER)
def hint(_code: Coder, _op: Op) -> None:
    pass


@instruction("applypriority cp.async.bulk.prefetch", "*", types=None, operands=(2, 3))
def hint_for_range(code: Coder, op: Op) -> None:
    unit_bytes = CORE_ROW_BYTES if "bulk" in op.has else _CACHE_LINE_BYTES
    fix = f"make the address and the size multiples of {unit_bytes} bytes"
    require_aligned(code, summed(code, code.address(op.operands[0], "global")), unit_bytes, fix)
    size = code.raw(op.operands[1], "u32")
    forbid(code, code.compute("and.u32", size, unit_bytes - 1), "has a size of {}", fix, size, rule=Rule.MISALIGNED)


@instruction("createpolicy", "*", types="b64", operands=range(1, 5))
def cache_policy(code: Coder, op: Op) -> None:
    code.write(op.operands[0], code.constant(0, 2))
