"""Shorten PTX for a page: one wgmma names up to 128 registers."""

import re

_LONG_VECTOR = re.compile(r"\{(%\w+),(?:\s*%\w+,){4,}\s*(%\w+)\}")


def shortened(line: str) -> str:
    """The line with only the first and last register of each long vector."""
    return _LONG_VECTOR.sub(r"{\1, ..., \2}", line)
