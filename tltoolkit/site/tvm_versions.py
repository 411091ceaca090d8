"""What changed between releases of TVM, each with its pull request and a sign by which a checkout shows it."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from tltoolkit.site.citations import REPOSITORY
from tltoolkit.site.wide_tables import wide_table


@dataclass(frozen=True)
class Change:
    first_in: str
    """The release, as `v0.25`."""
    what: str
    pull: int
    commit: str
    file: str
    """A path in the repository, or a glob pattern."""
    text: str = ""
    """The sign of the change is that `file` holds this text. Without one, it is that the file exists."""
    gone: bool = False
    """The sign is the absence of that text or file."""


def read_changes(docs: Path) -> list[Change]:
    changes = tomllib.loads((docs / "tvm-versions.toml").read_text(encoding="utf-8"))["change"]
    return [Change(**each) for each in changes]


def version_table(docs: Path) -> str:
    rows = [
        (f"**{each.first_in}**", each.what, f"[#{each.pull}]({REPOSITORY}/pull/{each.pull})")
        for each in read_changes(docs)
    ]
    return wide_table("versions", ("First in", "What changed", "Pull request"), {"": rows})
