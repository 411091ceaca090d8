"""What the static rules and the CPU run report."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tltoolkit.findings.rules import Rule, Severity
from tltoolkit.findings.sources import telling_lines
from tltoolkit.ptx.model import Instruction, Module
from tltoolkit.ptx.names import readable_name

_ABOUT_PATTERNS = (str(Rule.EXPECT), str(Rule.FORBID))


@dataclass(frozen=True)
class Site:
    """An instruction that a finding is about."""

    line: int
    text: str
    source: str | None = None
    """`file:line` where the PTX has `.loc`: the innermost line of the user's own source, not of a library's header."""
    callers: tuple[str, ...] = ()
    """The lines of that source from which `source` was called, the nearest first."""

    @classmethod
    def of(cls, instruction: Instruction, module: Module, calls: Sequence[Instruction] = ()) -> "Site":
        """`calls` are the `call` instructions that lead to it, the nearest first."""
        lines = telling_lines([each.source for each in (instruction, *calls)], module.files)
        return cls(instruction.line, instruction.text, lines[0] if lines else None, tuple(lines[1:]))

    @property
    def place(self) -> str | int:
        """What the unrolled copies of one line of source have in common."""
        return self.source or self.line

    def __str__(self) -> str:
        text = self.text if len(self.text) <= 110 else self.text[:107] + "..."
        called = f", called from {self.callers[-1]}" if self.callers else ""
        return f"{self.line:>6} | {text}" + (f"  // {self.source}{called}" if self.source else "")


@dataclass(frozen=True)
class Finding:
    """A broken rule."""

    rule: str
    severity: Severity
    kernel: str
    """As the PTX spells it. `name` is for people."""
    message: str
    """What is wrong, with the lines of the instructions involved."""
    fix: str
    sites: tuple[Site, ...]
    """The instruction at which the fault shows, then those that lead to it."""
    count: int = 1
    """In how many places of the PTX these source lines break the rule, as after unrolling. `sites` shows the first."""
    other_kernels: tuple[str, ...] = ()
    """Further kernels that have some of those places, such as other instances of a template."""
    consequences: "tuple[Finding, ...]" = field(default=(), repr=False)
    """Findings that are left out because this one explains them. They count if this one is accepted."""

    @property
    def line(self) -> int | None:
        """The line of the PTX at which the fault shows."""
        return self.sites[0].line if self.sites else None

    @property
    def name(self) -> str:
        """The kernel's name, demangled and shortened."""
        return ", ".join(map(readable_name, self.kernel.split(", ")))  # a missing instruction lacks in several

    @property
    def extent(self) -> str:
        """Such as ` (18 times, in 3 kernels)`. Empty for a fault in one place."""
        kernels = f", in {len(self.other_kernels) + 1} kernels" if self.other_kernels else ""
        return f" ({self.count} times{kernels})" if self.count > 1 else ""

    def __str__(self) -> str:
        headline = f"{self.severity} [{self.rule}] in {self.name}{self.extent}: {self.message}"
        return "\n".join([headline, *(f"  {site}" for site in self.sites), f"  fix: {self.fix}"])

    def to_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "severity": self.severity,
            "kernel": self.kernel,
            "name": self.name,
            "line": self.line,
            "message": self.message,
            "fix": self.fix,
            "instructions": [{**vars(each), "callers": list(each.callers)} for each in self.sites],
            "count": self.count,
            "other_kernels": list(self.other_kernels),
        }


def one_for_each_source(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the findings of one rule at the same source lines into the first, or into the first error among them."""
    groups: dict[Hashable, list[Finding]] = {}
    for position, finding in enumerate(findings):
        sources = frozenset(site.source for site in finding.sites)
        stands_alone = None in sources or finding.rule in _ABOUT_PATTERNS
        groups.setdefault(position if stands_alone else (finding.rule, sources), []).append(finding)
    merged = []
    for group in groups.values():
        first = min(group, key=lambda each: each.severity is not Severity.ERROR)
        kernels = dict.fromkeys(name for each in (first, *group) for name in (each.kernel, *each.other_kernels))
        merged.append(replace(first, count=sum(each.count for each in group), other_kernels=tuple(kernels)[1:]))
    return merged
