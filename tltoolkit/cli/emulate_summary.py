"""How `emulate` sums up a run, on standard error and in its report."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import Any

import click

from tltoolkit.cli import output
from tltoolkit.cli.findings import print_findings, tally
from tltoolkit.cli.sim_profile import print_profile
from tltoolkit.emulation.settings import Settings
from tltoolkit.emulation.supervisor import Outcome
from tltoolkit.sim.profile import ProfileRow, added_up

_NO_LAUNCH = (
    "no kernel was launched. The program may have skipped its GPU work, or run a Python with -I, -E or -S, "
    "which does not load the stand-in GPU"
)


def print_summary(outcome: Outcome, settings: Settings) -> None:
    def say(line: str) -> None:
        click.echo(output.printable(line))

    distinct = outcome.distinct_findings()
    with redirect_stdout(sys.stderr):
        click.echo()
        print_profile(_profile(outcome))
        for launch in (each for each in distinct if each.found.findings):
            where = {"in": launch.test, "in the autotuner's configuration": launch.configuration}
            if context := [f"{words} {what}" for words, what in where.items() if what]:
                say(f"{', '.join(context)}:")
            print_findings(launch.found.file, launch.found.findings)
        for line in problems(outcome):
            say(f"undecided: {line}")
        for line in not_checked(outcome):
            say(f"not checked: {line}")
        if folders := list(dict.fromkeys(each.folder for each in outcome.launches if each.folder)):
            count = output.counted(len(folders), "folder")
            say(f"{count} left in {settings.out}. To replay one: tltoolkit sim {folders[0]}")
        statuses = Counter(each.status for each in outcome.launches)
        launches = f"{len(outcome.launches)} launch{'es' * (len(outcome.launches) != 1)}"
        kernels = output.counted(len({each.kernel for each in outcome.launches}), "kernel")
        counts = ", ".join(f"{statuses[each]} {each}" for each in ("pass", "fail", "undecided"))
        own_code = f"; the command exited with {outcome.code}" * bool(outcome.code)
        found = tally(*(each.found for each in distinct))
        say(f"tltoolkit emulate: {launches} of {kernels} on {settings.arch}: {counts}; {found}{own_code}")


def problems(outcome: Outcome) -> list[str]:
    """What could not be decided."""
    reasons = [f"{each.kernel}: {each.reason}" for each in outcome.launches if each.reason]
    return _counted([*reasons, *outcome.refusals]) + [_NO_LAUNCH] * (not outcome.launches and not outcome.refusals)


def not_checked(outcome: Outcome) -> list[str]:
    coverages = [each.schedules for each in outcome.launches if each.schedules and each.schedules.can_differ]
    lines = _counted(outcome.notes)
    if coverages:
        fewest, most = (choose(each.tried for each in coverages) for choose in (min, max))
        tried = output.counted(most, "order") if fewest == most else f"{fewest} to {most} orders"
        cut_short = ", some only as far as a budget went" * any(each.cut_short for each in coverages)
        lines.append(
            f"the order of warps and blocks can matter in {len(coverages)} of the launches. "
            f"Each ran in {tried}{cut_short}; --schedules tries more"
        )
    return lines


def report_fields(outcome: Outcome, *, has_profile: bool) -> dict[str, Any]:
    launches = [
        {"kernel": each.kernel, "status": each.status, "dir": each.folder and str(each.folder)}
        | {name: text for name in ("reason", "test", "configuration") if (text := getattr(each, name))}
        for each in outcome.launches
    ]
    fields = {"launches": launches, "refused": _counted(outcome.refusals), "not_checked": not_checked(outcome)}
    return fields | ({"profile": [vars(each) for each in _profile(outcome)]} if has_profile else {})


def _profile(outcome: Outcome) -> list[ProfileRow]:
    return sorted(added_up(row for each in outcome.launches for row in each.profile), key=lambda row: row.kernel)


def _counted(lines: list[str]) -> list[str]:
    return [line + f" ({count} times)" * (count > 1) for line, count in Counter(lines).items()]
