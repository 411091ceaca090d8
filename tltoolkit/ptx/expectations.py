"""Match patterns such as `mma.sync.m16n8k16` against parsed instructions, never against text."""

import re
from collections import Counter
from functools import lru_cache

from tltoolkit.errors import InputError
from tltoolkit.ptx.model import Instruction, Module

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


def find(module: Module, *patterns: str) -> list[Instruction]:
    """The instructions that match any of the patterns, in the order of the file."""
    for pattern in patterns:
        if not _PATTERN.fullmatch(pattern):
            raise InputError(
                f"{pattern!r} is not an instruction pattern; write dotted parts, such as mma.sync.m16n8k16"
            )
    return [each for each in module.instructions() if any(matches(each.opcode, pattern) for pattern in patterns)]
