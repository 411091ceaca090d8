"""Read the `.loc` directives of a function into chains of inlined calls."""

import re

from tltoolkit.ptx.model import SourceLocation

_PLACE = r"\s+(\d{1,9})\s+(\d{1,9})\s+(\d+)"
LOC = re.compile(rf"\.loc{_PLACE}(?:\s*,\s*(?:function_name\s+([\w$.%]+(?:\s*\+\s*\d+)?)|inlined_at{_PLACE}))*")
_DEEPEST_INLINING = 200

_Chain = tuple[SourceLocation, int]
"""A location, and how many callers it has."""
_INLINE_ASSEMBLY = re.compile(
    r"(// begin inline asm\n\t\.loc\b[^\n]*+)((?:\n(?!\t// (?:begin|end) inline asm)[^\n]*+)*+)"
)
_LOC_LINE = re.compile(r"(?<=\n)\t\.loc\b[^\n]*+")


def without_counted_lines(text: str) -> str:
    """LLVM gives each further line of inline assembly the next line of the source. All are of the first."""
    return _INLINE_ASSEMBLY.sub(lambda match: match[1] + _LOC_LINE.sub("", match[2]), text)


class Locations:
    """`inlined_at` names one caller. That one's own callers are in an earlier `.loc` of its place.

    A compiler states a caller just before its callee's first line, and not again when it comes back to that callee. By
    then the same place may have been stated for another chain, so each callee keeps the caller that it was given.
    """

    def __init__(self) -> None:
        self._latest: dict[tuple[str, ...], tuple[_Chain, int]] = {}
        """By place: its latest chain, and how many instructions came before that."""
        self._callers: dict[tuple[str, ...], _Chain] = {}
        """By the callee's name and the place of its call."""

    def read(self, loc: re.Match[str], instructions_before: int) -> SourceLocation:
        caller, depth = None, 0
        if loc[5]:
            call, unstated = loc.group(4, 5, 6, 7), (SourceLocation(int(loc[5]), int(loc[6])), 0)
            chain, stated_at = self._latest.get(call[1:], (unstated, -1))
            if stated_at == instructions_before or call not in self._callers:
                self._callers[call] = chain if chain[1] < _DEEPEST_INLINING else unstated
            caller, depth = self._callers[call]
        source = SourceLocation(int(loc[1]), int(loc[2]), caller)
        self._latest[loc.group(1, 2, 3)] = (source, depth + 1), instructions_before
        return source
