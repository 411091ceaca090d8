"""Find the values that come from a floating-point sum over the lanes of a warp, made with `shfl.bfly`.

On paper the lanes end with one sum. Where the compiler has fused a step into an `fma`, they differ in rounding.
"""

from collections import defaultdict
from collections.abc import Iterable

from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.ptx.layout import types_in
from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.uses import Uses

_SUMS = ("add", "fma", "mad")
_COPIES = ("mov", "cvt")
_FROM_MEMORY = ("ld", "ldu", "atom", "ldmatrix", "mma", "wmma", "wgmma")


def summed_lanes(ops: Iterable[Op], uses: Uses) -> dict[str, int]:
    """For each register that depends on such a sum, the bits of a lane's number that were summed over."""
    sums = defaultdict[int, list[str]](list)
    for op in ops:
        if op.mnemonic == "shfl" and "bfly" in op.has and op.operands[2:]:
            bits = op.operands[2] if isinstance(op.operands[2], int) else WARP_THREADS - 1
            for user, _ in uses.of(op, lambda each: each.mnemonic in _COPIES):
                if user.mnemonic in _SUMS and all("f" in each for each in types_in(user.modifiers)):
                    sums[bits % WARP_THREADS] += user.writes
    found: defaultdict[str, int] = defaultdict(int)
    for bits, registers in sums.items():
        for name in uses.reached_from(registers, lambda each: each.mnemonic not in _FROM_MEMORY):
            found[name] |= bits
    return dict(found)
