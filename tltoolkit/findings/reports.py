"""What a rule or the CPU run has seen, and how that becomes one finding for each cause."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from tltoolkit.findings.finding import Finding, Site, one_for_each_source
from tltoolkit.findings.rules import Rule, Severity
from tltoolkit.ptx.linking import LinkedKernel, Op


class Report(NamedTuple):
    op: Op
    """Where the fault shows."""
    cause: Op | None
    message: str
    fix: str | None = None
    """A more exact remedy than the rule's own."""
    doubt: str | None = None
    """What could not be decided. With none, the fault is certain."""
    fault_keys: Sequence[Hashable] = ()
    """Anything that identifies the fault behind it. Reports that share a key become one finding."""
    is_note: bool = False
    """Whether it only says what a static rule had to take on trust. That makes no finding."""


def doubt(overlap: bool | None = True, is_on_every_path: bool = True) -> str | None:
    if overlap is None:
        return "if their addresses meet"
    return None if is_on_every_path else "if a branch that could not be decided goes that way"


def findings(rule: Rule, reports: Iterable[Report], linked: LinkedKernel) -> list[Finding]:
    """A missing fence shows in every pair of instructions across it. Pairs that share one are taken as one fault."""
    if rule in (Rule.WGMMA_FENCE, Rule.WGMMA_WAIT) and _is_unoptimised(linked):
        reports = [each._replace(doubt=each.doubt or "unless only -G put that there") for each in reports]
    seen: set[object] = set()
    found = []
    for report in sorted(reports, key=lambda each: each.doubt is not None):
        ops = [report.op, report.cause] if report.cause else [report.op]
        marks = [*report.fault_keys, *(op.instruction for op in ops)]
        if seen.isdisjoint(marks):
            severity = Severity.WARNING if report.doubt else rule.severity
            message = f"{report.message}, {report.doubt}" if report.doubt else report.message
            sites = tuple(Site.of(op.instruction, linked.module, op.calls) for op in ops)
            found.append(Finding(str(rule), severity, linked.kernel.name, message, report.fix or rule.fix, sites))
        seen.update(marks)
    return one_for_each_source(found)


def _is_unoptimised(linked: LinkedKernel) -> bool:
    """Under -G an accumulator lives in the frame, and is loaded and stored around each wgmma."""
    return linked.module.is_debug and any(name.startswith("__local_depot") for name in linked.symbols)
