"""What a run finds, and what ends it."""

from collections.abc import Callable, Collection
from dataclasses import replace

from tltoolkit.errors import UndecidedError
from tltoolkit.findings import Finding, Rule, Severity
from tltoolkit.findings.reports import Report, findings
from tltoolkit.ptx.linking import LinkedKernel, Op

_RACES = (Rule.SHARED_RACE, Rule.WARP_SYNC, Rule.GLOBAL_RACE)
_OF_ORDER = (*_RACES, Rule.MBARRIER, Rule.ASYNC_WAIT, Rule.DIVERGENT_BARRIER)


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


class BudgetSpent(Exception):
    """A schedule has had its share of the budget, and is left unfinished."""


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

    def __len__(self) -> int:
        return sum(map(len, self._reports.values()))

    def __contains__(self, rule: Rule) -> bool:
        return rule in self._reports

    def findings(self, linked: LinkedKernel) -> list[Finding]:
        # A missing block barrier also parts lanes of one warp. That is the same fault.
        wider = {op for key in self._reports.get(Rule.SHARED_RACE, ()) for op in key[:2]}
        found = []
        for rule, reports in self._reports.items():
            kept = [each for each in reports.values() if rule != Rule.WARP_SYNC or wider.isdisjoint(each[:2])]
            found += findings(rule, kept, linked)
        # Races follow from barriers that were paired wrongly, and a read that races may come before the write.
        racing = {
            op.line for rule in _OF_ORDER for key in self._reports.get(rule, ()) for op in key[:2] if op and key[2]
        }
        found = _explained(
            found,
            _OF_ORDER,
            lambda each: (
                each.rule == str(Rule.UNINITIALISED)
                and (each.sites[1].line in racing or Rule.DIVERGENT_BARRIER in self)
            ),
        )
        return _explained(found, [Rule.DIVERGENT_BARRIER], lambda each: each.rule in map(str, _RACES))


def _explained(found: list[Finding], causes: Collection[Rule], follows: Callable[[Finding], bool]) -> list[Finding]:
    """Those that follow become consequences of the errors under the rules `causes`, if there are any."""
    explaining = [each for each in found if each.rule in map(str, causes) and each.severity is Severity.ERROR]
    following = tuple(filter(follows, found)) if explaining else ()
    return [
        replace(each, consequences=each.consequences + following) if each in explaining else each
        for each in found
        if each not in following
    ]
