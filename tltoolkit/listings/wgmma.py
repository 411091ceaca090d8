"""Which `wgmma` of the PTX each of Hopper's multiplies in the SASS came from.

ptxas leaves these out of its line information, so each seems to belong to whatever was scheduled before it. We ask
ptxas in another way. A wgmma can be altered so that only its own machine instruction changes: by negating A, or by
changing the signedness of an integer B. Number the wgmmas from 1, and assemble once for each bit of those numbers,
altering those that have the bit. The builds in which a machine instruction changes then spell its number. One that
never changes has no source that we know: ptxas adds empty multiplies of its own.
"""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tltoolkit.errors import UndecidedError
from tltoolkit.toolchain.nvdisasm import SassInstruction, disassemble, read_sass
from tltoolkit.toolchain.ptxas import assemble

_OPERAND = r"\s*(?:\{[^}]*\}|[^,;{]+),"
_SWITCH = re.compile(
    rf"""wgmma\.mma_async\.sync(?:
        \S*?\.[su]8\.(?P<signedness>[su])8
      | \S*(?:{_OPERAND}){{4}}\s*(?P<scale_a>-?1)\b  # after D, A, B and the scale of D
    )""",
    re.VERBOSE,
)
_OPPOSITES = {"s": "u", "u": "s", "1": "-1", "-1": "1"}


def is_wgmma(instruction: SassInstruction) -> bool:
    return instruction.mnemonic.endswith("GMMA")


def wgmma_sources(ptx: str, sass: Sequence[SassInstruction], target: str) -> dict[int, int]:
    """By its line in the SASS, the line of PTX of each such multiply. Raises UndecidedError if that cannot be told."""
    numbers = {each.line: 0 for each in sass if is_wgmma(each)}
    if not numbers:
        return {}
    switches = list(_SWITCH.finditer(ptx))
    bits = [1 << place for place in range(len(switches).bit_length())]

    def build(bit: int) -> list[SassInstruction]:
        chosen = [switch for number, switch in enumerate(switches, 1) if number & bit]
        return read_sass(disassemble(assemble(_altered(ptx, chosen), target).cubin))

    with ThreadPoolExecutor() as pool:
        builds = list(pool.map(build, bits))
    for bit, again in zip(bits, builds, strict=True):
        changed = [one for one, twin in zip(sass, again, strict=False) if one.text != twin.text]
        if len(again) != len(sass) or not all(map(is_wgmma, changed)):
            raise UndecidedError("ptxas gives them no line, and altering one to find it changed other instructions too")
        for each in changed:
            numbers[each.line] |= bit
    lines = {number: ptx.count("\n", 0, switch.start()) + 1 for number, switch in enumerate(switches, 1)}
    return {line: lines[number] for line, number in numbers.items() if number in lines}


def _altered(ptx: str, switches: Sequence[re.Match[str]]) -> str:
    for switch in reversed(switches):
        start, end = switch.span("signedness" if switch["signedness"] else "scale_a")
        ptx = ptx[:start] + _OPPOSITES[ptx[start:end]] + ptx[end:]
    return ptx
