"""Whether two forms hold the same code, so that one of them may be left out."""

import re
from collections.abc import Iterable
from enum import IntEnum

from tltoolkit.inputs.model import Input
from tltoolkit.isa.archs import includes, sm_of
from tltoolkit.toolchain.cubin import Cubin

# Kept apart, each begins with a literal, which makes the search several times as fast.
_NOT_CODE = (
    r"\.file[ \t][^\n;]*(?=\n|\Z)",
    r"//[^\n]*",
    r"\.loc[ \t][^\n;]*(?=\n)",
    r"\.version\s+[\d.]+",
    r"\.section\s+\.debug\w+\s*\{[^}]*\}",
    r"\$L__(?:tmp|func_begin|func_end)\d+:",
)
_TARGET = re.compile(r"\.target\s+(sm_\d+)[af]?")


def fingerprints(ptx: str) -> frozenset[int]:
    """One for each module. Comments, spaces, line information, the version and the `a` of a target do not count."""
    for pattern in _NOT_CODE:
        ptx = re.sub(pattern, "", ptx)
    _, *pieces = _TARGET.split(ptx)
    return frozenset(hash((sm, "".join(code.split()))) for sm, code in zip(pieces[::2], pieces[1::2], strict=True))


def code_of(inputs: Iterable[Input]) -> set[int]:
    return {code for each in inputs for text in each.texts for code in fingerprints(text)}


class Kinship(IntEnum):
    """What PTX tells of a cubin that was built from the same source."""

    NOTHING = 0
    """The cubin is for a later or more specific target, and has code under `__CUDA_ARCH__` that the PTX may lack."""
    LATER = 1
    """The PTX is for a later target. Libraries ship that way: cubins for many GPUs, and PTX for the newest."""
    SOURCE = 2
    """The cubin was assembled from PTX for this target."""


def kinship(ptx_target: str, cubin: Cubin) -> Kinship:
    sm, suffix = sm_of(ptx_target), ptx_target[-1] if ptx_target.endswith(("a", "f")) else ""
    if sm == cubin.source_sm and (suffix == cubin.suffix or (suffix == "f" and cubin.suffix != "a")):
        return Kinship.SOURCE
    return Kinship.LATER if includes(sm, cubin.source_sm, cubin.suffix) else Kinship.NOTHING
