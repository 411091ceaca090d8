"""What a run finds, and what ends it."""

from collections.abc import Iterator
from dataclasses import replace

from tltoolkit.errors import UndecidedError
from tltoolkit.findings import Finding, Rule
from tltoolkit.findings.reports import Report, findings
from tltoolkit.ptx.linking import LinkedKernel, Op


class Fault(Exception):
    """The kernel did something after which a GPU would not go on either."""

    def __init__(self, rule: Rule, op: Op, message: str, fix: str | None = None, cause: Op | None = None) -> None:
        self.rule, self.report = rule, Report(op, cause, message, fix)


class Unsupported(Exception):
    """The executor lacks this instruction, or this form of it. The argument says what is missing."""


def malformed(why: str) -> Unsupported:
    """For operands that ptxas would refuse. The parser knows no instruction, so it lets them through."""
    return Unsupported(f"these operands: {why}")


def cannot_run(op: Op, missing: str) -> UndecidedError:
    return UndecidedError(
        f"line {op.line}: cannot run {op.instruction.opcode}: the executor does not support {missing}"
    )


class TooDeep(Exception):
    """A recursive call was reached that linking did not inline. The argument is the call."""


class Log:
    """The first report about each pair of instructions."""

    def __init__(self) -> None:
        self.place = ""
        """Which cluster is running, to end each message with."""
        self._reports: dict[Rule, dict[tuple[Op, Op | None, bool], Report]] = {}

    def add(self, rule: Rule, report: Report) -> None:
        placed = report._replace(message=report.message + self.place)
        self._reports.setdefault(rule, {}).setdefault((report.op, report.cause, report.doubt is None), placed)

    def __contains__(self, rule: Rule) -> bool:
        return rule in self._reports

    def findings(self, linked: LinkedKernel) -> Iterator[Finding]:
        # A missing block barrier also parts lanes of one warp. That is the same fault.
        wider = {op for key in self._reports.get(Rule.SHARED_RACE, ()) for op in key[:2]}
        found = []
        for rule, reports in self._reports.items():
            kept = [each for each in reports.values() if rule != Rule.WARP_SYNC or wider.isdisjoint(each[:2])]
            found += findings(rule, kept, linked)
        # Races follow from barriers that were paired wrongly.
        races = tuple(each for each in found if each.rule in (str(Rule.SHARED_RACE), str(Rule.WARP_SYNC)))
        for finding in found:
            if finding.rule == str(Rule.DIVERGENT_BARRIER):
                yield replace(finding, consequences=races)
            elif finding not in races or Rule.DIVERGENT_BARRIER not in self:
                yield finding
