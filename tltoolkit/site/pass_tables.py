"""The passes of real builds, in the order in which they ran, with a note on each one that changed the IR."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from tltoolkit.errors import ToolkitError
from tltoolkit.mre.cases import Case, expand
from tltoolkit.site import markup
from tltoolkit.site.wide_tables import wide_table

Runs = list[tuple[str, bool]]
"""Each pass of one build: its name, such as `tirx.BindTarget`, and whether it changed the IR."""

(WALKED,) = expand(["89"], ["16"], path="mma")
BUILDS = {
    "mma.sync": WALKED,
    "WMMA": expand(["89"], ["16"], path="wmma")[0],
    "wgmma, tensorized": expand(["90"], ["1024x1024x1026"], path="wgmma")[0],
    "wgmma, in TIRx": expand(["90"], ["4096"], path="wgmma")[0],
}


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _changers(builds: Mapping[Case, Runs]) -> set[str]:
    return {_short(name) for runs in builds.values() for name, changed in runs if changed}


def read_notes(file: Path, builds: Mapping[Case, Runs]) -> dict[str, str]:
    """A pass that changes the IR must have a note, and a note must be about a pass that runs."""
    notes = tomllib.loads(file.read_text(encoding="utf-8"))
    if stale := notes.keys() - {_short(name) for runs in builds.values() for name, _ in runs}:
        raise ToolkitError(f"{file}: expected a run to include {', '.join(sorted(stale))}, found no such pass")
    if unexplained := sorted(name for name in _changers(builds) if not notes.get(name)):
        raise ToolkitError(f"{file}: add a note on {', '.join(unexplained)}, which changed the IR")
    return notes


def changes(runs: Runs, notes: Mapping[str, str]) -> str:
    """A pass that changes the IR more than once has one row, at its first change."""
    steps: dict[str, list[tuple[int, str]]] = {}
    for number, (name, changed) in enumerate(runs, 1):
        if changed:
            steps.setdefault(_short(name), []).append((number, name))
    rows = []
    for short, ((first, name), *later) in steps.items():
        again = f" <small>and at {', '.join(str(number) for number, _ in later)}</small>" if later else ""
        rows.append((f"{first}.&nbsp;`{name}`{again}", notes[short]))
    return markup.paragraphs(
        f"Of the {len(runs)} steps in this build, {sum(changed for _, changed in runs)} change the IR. "
        "Each number is the step's place among all of them.",
        wide_table("passes", ("Pass", "What it does"), {"": rows}),
    )


def tabs(builds: Mapping[Case, Runs], notes: Mapping[str, str]) -> str:
    def tab(title: str, case: Case) -> str:
        rest = [f"{number}.&nbsp;`{name}`" for number, (name, changed) in enumerate(builds[case], 1) if not changed]
        return markup.nested(
            f'=== "{title}"',
            markup.fence(case.command, "sh"),
            changes(builds[case], notes),
            markup.nested(f'??? abstract "The {len(rest)} steps that changed nothing"', ", ".join(rest)),
        )

    return markup.paragraphs(*(tab(title, case) for title, case in BUILDS.items()))


def idle(builds: Mapping[Case, Runs], notes: Mapping[str, str]) -> str:
    """The passes that have a note, although they changed nothing in any of the builds."""
    changers = _changers(builds)
    names = dict.fromkeys(name for runs in builds.values() for name, _ in runs if _short(name) not in changers)
    rows = [(f"`{name}`", notes[_short(name)]) for name in names if _short(name) in notes]
    return wide_table("passes", ("Pass", "What it does"), {"": rows})
