"""Where a build goes in an output folder, so that it costs neither a user's files nor a build that passed."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from tltoolkit.errors import InputError
from tltoolkit.evidence.folder import ARTIFACTS, EVIDENCE, ResultFolder
from tltoolkit.evidence.record import Evidence
from tltoolkit.files import as_bytes

FAILED_REBUILDS = "failed-rebuilds"


def file_build(root: Path, name: str, evidence: Evidence, artifacts: Mapping[str, str | bytes]) -> ResultFolder:
    """Write `root/name`. If that passed and this build failed, write `root/failed-rebuilds/name` instead."""
    home, aside = root / name, root / FAILED_REBUILDS / name
    path = aside if evidence.failures and _status(home) == "pass" else home
    _require_ours(path, artifacts)
    folder = ResultFolder.write(path, evidence, artifacts)
    if path == home and _status(aside):
        _remove(aside)
    return folder


def _status(path: Path) -> str | None:
    try:
        return ResultFolder.open(path).evidence.status
    except InputError:
        return None


def _require_ours(path: Path, artifacts: Mapping[str, str | bytes]) -> None:
    """A folder without readable evidence is ours if any file is what we would write: it is damaged, or half made."""
    present = [path / name for name in (*ARTIFACTS, EVIDENCE) if os.path.lexists(path / name)]
    comparable = (each for each in present if each.name in artifacts and each.is_file())
    are_same = (each.read_bytes() == as_bytes(artifacts[each.name]) for each in comparable)
    if present and not _status(path) and not any(are_same):
        raise InputError(
            f"{present[0]} is not part of a result folder that we can read; move it away, or choose another --out"
        )


def _remove(path: Path) -> None:
    for name in (*ARTIFACTS, EVIDENCE):
        (path / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # they stay if anything else is in them
        path.rmdir()
        path.parent.rmdir()
