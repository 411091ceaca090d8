"""How many registers each thread of a kernel with `setmaxnreg` starts with, as ptxas derives it."""

from math import prod

from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.ptx.linking import LinkedKernel

REGISTER_STEP = 8
"""A thread's registers come in multiples of this."""
_MOST_REGISTERS = 256
_SCHEDULERS = 4
_REGISTERS_OF_A_SCHEDULER = 16384
_MOST_RESIDENT_THREADS = 2048


def registers_at_entry(linked: LinkedKernel) -> int | None:
    """None if the directives do not say. ptxas then drops `setmaxnreg`, unless it is given `--maxrregcount`.

    The count is the least of `.maxnreg`, what lets `.minnctapersm` blocks share a multiprocessor, and the largest
    `setmaxnreg.inc`.
    """
    directives = linked.kernel.directives
    limits = [-(-each // REGISTER_STEP) * REGISTER_STEP for each in directives.get("maxnreg", ())]
    if block := directives.get("reqntid") or directives.get("maxntid"):
        warps = -(-prod(block) // WARP_THREADS) * max(directives.get("minnctapersm", ()), default=0)
        if 0 < warps * WARP_THREADS <= _MOST_RESIDENT_THREADS:
            threads_of_a_scheduler = -(-warps // _SCHEDULERS) * WARP_THREADS
            limits.append(_REGISTERS_OF_A_SCHEDULER // threads_of_a_scheduler // REGISTER_STEP * REGISTER_STEP)
    increases = [
        count
        for op in linked.ops
        if op.mnemonic == "setmaxnreg" and "inc" in op.has
        for count in op.operands
        if isinstance(count, int)
    ]
    return min(*limits, _MOST_REGISTERS, max(increases, default=_MOST_REGISTERS)) if limits else None
