"""Choose the source line that a finding shows, from the chain of calls through which its instruction was inlined."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import lru_cache

from tltoolkit.ptx.model import SourceLocation

# Both are searched in a path with forward slashes and a slash in front.
_WRAPPERS = (
    r"/usr/include/|/(?:(?:local|opt)/cuda|cuda-[\d.]+)/include/|/targets/[\w-]+/include/|/nvidia/\w+/include/"
    r"|/CUDA/v[\d.]+/|/include/(?:cccl|crt|cub|cuda|thrust)/|/cooperative_groups[./]|/(?:cuda|sm_\d+|device)_\w+\.hpp$"
    r"|/cute/|/cutlass/(?:arch|pipeline)/|/tl_templates/|(?i:kittens)/include/"
    r"|/triton/(?:experimental/gluon/)?language/"
)
_LIBRARIES = (
    r"/(?:site-packages|dist-packages|3rdparty|third[-_]?party|vendor|external|_deps)/"
    r"|(?:/include/|^/)cutlass/"
)


class _Owner(IntEnum):
    """Whose a file is, the most telling first."""

    USER = 0
    LIBRARY = 1
    """Code with a structure of its own, such as CUTLASS's main loops."""
    WRAPPER = 2
    """Thin layers over single instructions, such as the CUDA toolkit's headers. Every use shares their lines."""


def _normal(file: str) -> str:
    return posixpath.normpath("/" + file.replace("\\", "/").lstrip("/"))


@lru_cache(maxsize=1024)
def _owner_of(file: str, project: str | None) -> _Owner:
    """`project` is a `.cu` file of the module. The folders that a file shares with it make no library of that file."""
    path = _normal(file)
    if path.endswith(".cu"):
        return _Owner.USER
    if re.search(_WRAPPERS, path):
        return _Owner.WRAPPER
    shared = posixpath.commonpath([path, _normal(project)]).rstrip("/") if project else ""
    is_bare_header = re.fullmatch(r"[^/\\]*\.h(?:pp)?", file)  # as NVRTC's built-in ones are
    return _Owner.LIBRARY if is_bare_header or re.search(_LIBRARIES, path.removeprefix(shared)) else _Owner.USER


def telling_lines(places: Iterable[SourceLocation | None], files: Mapping[int, str]) -> list[str]:
    """As `file:line`: the innermost line of the user's own source, then the user's lines that called it.

    `places` are those of an instruction and of the calls that led to it. Where none of the code is the user's, the
    result is the innermost line of a library that is more than a wrapper. It is empty for PTX with no `.loc`.
    """
    frames = []
    for place in places:
        while place:
            if place.line:
                frames.append((files.get(place.file, "?"), place.line))
            place = place.inlined_at
    project = next((each for each in files.values() if each.endswith(".cu")), None)
    best = min((_owner_of(file, project) for file, _ in frames), default=_Owner.USER)
    lines = [f"{file}:{line}" for file, line in dict.fromkeys(frames) if _owner_of(file, project) is best]
    return {_Owner.USER: lines, _Owner.LIBRARY: lines[:1], _Owner.WRAPPER: lines[-1:]}[best]
