"""Count the instructions that matter to Tensor Core code."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from tltoolkit.ptx.model import Instruction

KINDS = (
    "mma.sync",
    "wmma.mma",
    "wgmma.mma_async",
    "ldmatrix",
    "stmatrix",
    "cp.async",
    "cp.async.bulk",
    "fence.proxy.async",
)
_NOT_COPIES = {"commit_group", "wait_group", "wait_all", "prefetch", "mbarrier"}


@lru_cache(maxsize=4096)
def kind_of(opcode: str) -> str | None:
    """The entry of `KINDS` that an opcode counts under. Commits, waits and prefetches are not copies."""
    mnemonic, *modifiers = opcode.split(".")
    if mnemonic == "cp":
        is_copy = "async" in modifiers and _NOT_COPIES.isdisjoint(modifiers)
        return ("cp.async.bulk" if "bulk" in modifiers else "cp.async") if is_copy else None
    for kind in KINDS:
        head, *parts = kind.split(".")
        if head == mnemonic and all(part in modifiers for part in parts):
            return kind
    return None


def census(instructions: Iterable[Instruction]) -> dict[str, int]:
    """How often each kind stands in the text, not how often it runs."""
    counts = Counter(kind_of(instruction.opcode) for instruction in instructions)
    return {kind: counts[kind] for kind in KINDS}
