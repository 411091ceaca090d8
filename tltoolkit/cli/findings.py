"""How `check` and `sim` accept, print and record their findings."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from tltoolkit.cli import output
from tltoolkit.errors import InputError
from tltoolkit.findings import Finding, Severity
from tltoolkit.findings.acceptance import Acceptances, Sorted

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow"}


def options(command: output.Command) -> output.Command:
    """The parameters `config` and `sarif`."""
    nearest = "Take the accepted findings from FILE, not from the nearest pyproject.toml."
    command = output.single_option("--config", metavar="FILE", type=output.PATH, help=nearest)(command)
    scanning = "Also write the findings to FILE as SARIF 2.1.0, for code scanning."
    return output.single_option("--sarif", metavar="FILE", type=output.PATH, help=scanning)(command)


class Ledger:
    """The findings of one command, file by file."""

    def __init__(self, config: Path | None, sarif: Path | None) -> None:
        if str(sarif) == "-":
            raise InputError(
                "--sarif needs a file, since standard output holds the report; give a name such as out.sarif"
            )
        if sarif and holds_something_else(sarif):
            raise InputError(f"--sarif would overwrite {sarif}, which is no SARIF; give it a name such as out.sarif")
        self.acceptances, self._sarif = Acceptances(config), sarif
        self.files: list[Sorted] = []

    def add(self, file: str, findings: Iterable[Finding]) -> Sorted:
        self.files.append(self.acceptances.sort(file, findings))
        return self.files[-1]

    def json_fields(self) -> dict[str, Any]:
        return {
            "findings": [{"file": file, **each.to_json()} for file, findings, _ in self.files for each in findings],
            "accepted": [
                {"file": file, **each.to_json(), "reason": reason}
                for file, _, accepted in self.files
                for each, reason in accepted
            ],
        }

    def write_sarif(self, problems: Sequence[str]) -> None:
        """If it was asked for. `problems` say what could not be read or decided."""
        if self._sarif:
            from tltoolkit.findings.sarif import sarif_log

            try:
                self._sarif.parent.mkdir(parents=True, exist_ok=True)
                self._sarif.write_bytes(json.dumps(sarif_log(self.files, problems), indent=2).encode() + b"\n")
            except OSError as error:
                raise InputError(f"cannot write {self._sarif} ({error.strerror}); give --sarif another file") from None


def holds_something_else(path: Path) -> bool:
    """`check --sarif a.ptx b.ptx`, with the name left out, must not cost the user a kernel."""
    try:
        if path.suffix.lower() in (".sarif", ".json") or not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(1) not in b"{"
    except OSError:  # writing will say why
        return False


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


def tally(*files: Sorted) -> str:
    """Such as `1 error, 0 warnings, 2 accepted`."""
    counts = Counter(finding.severity for each in files for finding in each.findings)
    accepted = sum(len(each.accepted) for each in files)
    parts = [output.counted(counts[severity], severity) for severity in Severity]
    return ", ".join(parts + [f"{accepted} accepted"] * bool(accepted))


def fails(file: Sorted, *, strict: bool = False) -> bool:
    """Warnings fail only if `strict`."""
    return any(strict or each.severity is Severity.ERROR for each in file.findings)
