"""The registers that wgmma uses in the background."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.operands import registers_in


def is_move(op: Op) -> bool:
    """Compilers copy registers freely, and split and join pairs of f16 too. ptxas takes those moves out again."""
    return op.mnemonic == "mov" and op.guard is None


def wgmma_registers(op: Op) -> list[str]:
    """The accumulator and, if it is in registers, A."""
    return [*op.writes, *(registers_in(op.operands[1]) if op.operands[1:] and isinstance(op.operands[1], list) else ())]


def number_wgmma_registers(ops: Sequence[Op]) -> dict[str, int]:
    """A bit for each register that a wgmma uses, or that is a copy of one."""
    pending = [each for op in ops if op.mnemonic == "wgmma" and "mma_async" in op.has for each in wgmma_registers(op)]
    copies = defaultdict(list)
    for op in ops if pending else ():
        if is_move(op):
            for source, target in product(op.reads, op.writes):
                copies[source].append(target)
                copies[target].append(source)
    bits: dict[str, int] = {}
    while pending:
        if (register := pending.pop()) not in bits:
            bits[register] = 1 << len(bits)
            pending += copies[register]
    return bits
