"""How `check` and `sim` print their findings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import click

from tltoolkit.cli import output
from tltoolkit.errors import ToolkitError
from tltoolkit.findings import Finding, Severity

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow"}


def print_findings(file: str, findings: Iterable[Finding], *, is_ptx: bool = True) -> None:
    """Each after `file:line:`, for editors. Lines are those of the PTX, so other files get none there."""
    for finding in findings:
        place = f"{file}:{finding.line}:" if is_ptx and finding.line else f"{file}:"
        headline, *details = str(finding).split("\n")
        severity = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        first = (
            f"{output.styled(place, bold=True)} {severity}{output.printable(headline.removeprefix(finding.severity))}"
        )
        click.echo("\n".join([first, *map(output.printable, details), ""]))


def findings_json(file: str, findings: Iterable[Finding]) -> list[dict[str, Any]]:
    """Entries for the key `findings`."""
    return [{"file": file, **finding.to_json()} for finding in findings]


def tally(findings: Iterable[Finding]) -> str:
    """Such as `1 error, 0 warnings`."""
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(output.counted(counts[severity], severity) for severity in Severity)


def verdict(findings: Sequence[Finding], *, strict: bool = False) -> int:
    """The exit code: warnings fail only if `strict`."""
    return ToolkitError.exit_code if any(strict or each.severity is Severity.ERROR for each in findings) else 0
