"""Try a launch in several orders of warps and blocks. `core/schedule.h` says what each is.

The further schedules run first and are undone, so the first one needs no copy of memory and leaves the results.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tltoolkit.errors import UndecidedError
from tltoolkit.findings import Finding, Severity
from tltoolkit.isa.memory_model import semantics_of
from tltoolkit.ptx.linking import Op
from tltoolkit.sim.options import RunOptions
from tltoolkit.sim.profile import ProfileRow

_BUDGET = 1_200_000
"""For all further schedules of a launch, in the core's units of work: roughly the steps of single warps."""
_MOST_FOR_ONE = _BUDGET // 4
_MOST_BY_DEFAULT = 16
_BESIDE_ONE_FOR_EACH_WARP = 4
"""In step, reversed, and two that are shuffled."""


class Attempt(NamedTuple):
    """One schedule's run."""

    number: int
    findings: list[Finding]
    finished: bool
    steps: int
    work: int
    is_cut_short: bool = False
    obstacle: UndecidedError | None = None
    profile: Sequence[ProfileRow] = ()
    finished_clusters: int = 0


@dataclass(frozen=True)
class Coverage:
    """Which schedules ran."""

    tried: int = 1
    cut_short: int = 0
    """How many of them the budget ended early."""
    can_differ: bool = False

    def __add__(self, other: "Coverage") -> "Coverage":
        """Of two launches."""
        if not (self.can_differ and other.can_differ):
            return max(self, other, key=lambda each: (each.can_differ, each.tried))
        return Coverage(min(self.tried, other.tried), max(self.cut_short, other.cut_short), can_differ=True)

    def __str__(self) -> str:
        if self.tried == 1:
            return "1 schedule" if self.can_differ else "1 schedule, as no other could differ"
        cut_short = f", {self.cut_short} of them only as far as the budget went" if self.cut_short else ""
        return f"{self.tried} schedules{cut_short}"


def order_matters(ops: Sequence[Op]) -> bool:
    """With only barriers of whole blocks, any order shows the same races, and with no race it gives the same values."""
    return any(
        semantics_of(op.opcode).is_strong
        or op.mnemonic in ("mbarrier", "setmaxnreg")
        or (op.mnemonic in ("bar", "barrier") and "cluster" not in op.has and _has_count(op))
        for op in ops
    )


def _has_count(barrier: Op) -> bool:
    return len(barrier.operands) > (3 if "red" in barrier.has else 1)


def try_schedules(
    run: Callable[[int, int | None], Attempt], options: RunOptions, warps: int, can_differ: bool
) -> tuple[Attempt, Coverage]:
    """`run` takes a number and a share of the budget, or None. Gives the first schedule, with the findings of all."""
    count = options.schedules or (min(warps + _BESIDE_ONE_FOR_EACH_WARP, _MOST_BY_DEFAULT) if can_differ else 1)
    further, left = list[Attempt](), _BUDGET
    for number in range(options.seed + 1, options.seed + count):
        further.append(run(number, None if options.schedules else min(left, _MOST_FOR_ONE)))
        left -= 0 if options.schedules else further[-1].work
        if left <= 0 or further[-1].obstacle or not (further[-1].finished or further[-1].is_cut_short):
            break
    first = run(options.seed, None)
    attempts = [first, *further]
    obstacle = next((each.obstacle for each in attempts if each.obstacle), None)
    is_judged = any(map(_is_error, first.findings)) and not first.obstacle
    coverage = Coverage(len(attempts), sum(each.is_cut_short for each in attempts), can_differ)
    return first._replace(findings=_merged(attempts), obstacle=None if is_judged else obstacle), coverage


def _is_error(finding: Finding) -> bool:
    return finding.severity is Severity.ERROR


def _places(finding: Finding) -> set[Hashable]:
    return {(finding.rule, finding.severity, site.place) for site in finding.sites}


def _merged(attempts: Sequence[Attempt]) -> list[Finding]:
    """One fault shows in many ways in other orders. So what follows the first schedule with an error is left out."""
    shown, left_out = list[Finding](), list[Finding]()
    for attempt in attempts:
        seen = {place for each in shown + left_out for place in _places(each)}
        fresh = [_with_replay(each, attempt.number) for each in attempt.findings if seen.isdisjoint(_places(each))]
        (left_out if any(map(_is_error, shown)) else shown).extend(fresh)
    return [replace(each, consequences=(*each.consequences, *left_out)) if _is_error(each) else each for each in shown]


def _with_replay(finding: Finding, number: int) -> Finding:
    if not number:
        return finding
    message = f"{finding.message}. To replay this order of warps and blocks: --schedules 1 --seed {number}"
    return replace(
        finding, message=message, consequences=tuple(_with_replay(each, number) for each in finding.consequences)
    )
