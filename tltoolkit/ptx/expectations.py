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


def find(module: Module, pattern: str) -> list[Instruction]:
    """The instructions that match `pattern`, in the order of the file."""
    if not _PATTERN.fullmatch(pattern):
        raise InputError(f"{pattern!r} is not an instruction pattern; write dotted parts, such as mma.sync.m16n8k16")
    return [instruction for instruction in module.instructions() if matches(instruction.opcode, pattern)]
