"""Finished builds, keyed by everything that could change them. An entry is itself a result folder."""

import contextlib
import json
from functools import cache
from pathlib import Path

import tltoolkit
from tltoolkit.errors import InputError
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.files import cache_root, sha256
from tltoolkit.mre.building import Built
from tltoolkit.mre.cases import Case
from tltoolkit.toolchain.nvdisasm import disassemblers_on_path
from tltoolkit.toolchain.wheels import tool_versions

_ONLY_PRESENTING = ("site", "lessons")
"""Packages that no build may import, by the import contracts."""


@cache
def _code_hash() -> str:
    package = Path(tltoolkit.__file__).parent
    sources = sorted(path for suffix in ("py", "json", "cc", "h") for path in package.rglob(f"*.{suffix}"))
    sources = [path for path in sources if path.relative_to(package).parts[0] not in _ONLY_PRESENTING]
    return sha256(b"\0".join(str(path.relative_to(package)).encode() + b"\0" + path.read_bytes() for path in sources))


def build_environment() -> list[object]:
    """All that a build depends on besides its case. A disassembler on PATH can make a skipped SASS check a real one."""
    return [_code_hash(), tool_versions(), disassemblers_on_path()]


def _entry(case: Case, simulates: bool) -> Path:
    return cache_root() / "mre" / sha256(json.dumps([case.name, simulates, *build_environment()]))


def load(case: Case, simulates: bool = True) -> Built | None:
    """The cached build, unless it is missing or damaged."""
    try:
        entry = ResultFolder.open(_entry(case, simulates))
        return Built(entry.evidence, dict(entry.artifacts()))
    except InputError:
        return None


def store(case: Case, built: Built, simulates: bool = True) -> None:
    """Keep a build that passed. A cache that cannot be written only costs time."""
    if not built.evidence.failures:
        with contextlib.suppress(OSError):
            ResultFolder.write(_entry(case, simulates), built.evidence, built.artifacts)
