"""Match patterns such as `mma.sync.m16n8k16` against parsed instructions, never against text."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from tltoolkit.errors import InputError
from tltoolkit.isa.vocabulary import MNEMONICS, modifiers_of
from tltoolkit.ptx.model import Instruction, Module

_LEAST_LIKENESS = 0.7
_PATTERN = re.compile(r"[A-Za-z_]\w*(?:\.\w+(?:::\w+)*)*", re.ASCII)


@lru_cache(maxsize=4096)
def matches(opcode: str, pattern: str) -> bool:
    """The mnemonics are equal and every further part of `pattern` is present, in any order.

    A part also matches its `::` refinements, so `ld.shared` finds `ld.shared::cta`.
    """
    mnemonic, *modifiers = opcode.split(".")
    wanted, *parts = pattern.split(".")
    present = Counter(modifiers) + Counter(each.partition("::")[0] for each in modifiers if "::" in each)
    return mnemonic == wanted and Counter(parts) <= present


def require_pattern(pattern: str) -> None:
    if not _PATTERN.fullmatch(pattern):
        raise InputError(f"{pattern!r} is not an instruction pattern; write dotted parts, such as mma.sync.m16n8k16")


def require_instruction(pattern: str) -> None:
    """Refuse a pattern that matches no instruction of PTX, since to forbid it would pass in silence."""
    require_pattern(pattern)
    mnemonic, *parts = pattern.split(".")
    if mnemonic not in MNEMONICS:
        problem = f"PTX has no {mnemonic}{_suggestion(mnemonic, MNEMONICS)}"
    else:
        known = {spelling for each in modifiers_of(mnemonic) for spelling in (each, each.partition("::")[0])}
        if not (unknown := [each for each in parts if each not in known]):
            return
        problem = f"{mnemonic} has no part .{unknown[0]}{_suggestion(unknown[0], known)}"
    raise InputError(f"{pattern!r} is no instruction, so to forbid it would check nothing: {problem}")


def _suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches  # here, so that a check that passes does not wait for it

    close = get_close_matches(word.lower(), sorted(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def find(module: Module, *patterns: str) -> list[Instruction]:
    """The instructions that match any of the patterns, in the order of the file."""
    for pattern in patterns:
        require_pattern(pattern)
    return [each for each in module.instructions() if any(matches(each.opcode, pattern) for pattern in patterns)]


def _is_multiply(opcode: str) -> bool:
    return opcode in ("wmma", "wgmma") or not {"mma", "mma_async"}.isdisjoint(opcode.split("."))


def nearest(opcodes: Iterable[str], pattern: str, most: int = 3) -> list[str]:
    """The opcodes most like a pattern that matched nothing."""
    from difflib import SequenceMatcher  # here, so that a check that passes does not wait for it

    mnemonic, *parts = pattern.split(".")

    def likeness(opcode: str) -> tuple[float, int]:
        head, *modifiers = opcode.split(".")
        ratio = SequenceMatcher(None, mnemonic, head).ratio()
        if _is_multiply(pattern):  # what multiplies in its place tells more than a like name
            ratio = 1 + ratio if _is_multiply(opcode) else _LEAST_LIKENESS if head in ("fma", "dp4a") else ratio
        return ratio, len(set(parts) & set(modifiers))

    ranked = sorted(dict.fromkeys(opcodes), key=likeness, reverse=True)
    return [opcode for opcode in ranked[:most] if likeness(opcode)[0] >= _LEAST_LIKENESS]
