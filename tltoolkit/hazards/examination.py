"""Apply every rule to every kernel of a module."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from math import prod
from typing import NamedTuple

from tltoolkit.errors import UndecidedError
from tltoolkit.findings import Finding, Rule
from tltoolkit.findings.reports import Report, findings
from tltoolkit.hazards.analysis.blocks import (
    BlockSpace,
    blocks_that_reach_more,
    hidden_code,
    in_words,
    stated_block,
    unroll_for_likely_blocks,
)
from tltoolkit.hazards.analysis.graph import UnrolledKernel
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.hazards.gaps import Gap, gaps_in
from tltoolkit.isa.archs import MAX_BLOCK_THREADS
from tltoolkit.isa.ordering import Effect
from tltoolkit.ptx.calls import entry_points
from tltoolkit.ptx.layout import shared_layout
from tltoolkit.ptx.linking import LinkedKernel, Op
from tltoolkit.ptx.model import Function, Module
from tltoolkit.ptx.names import readable_name

_STATIC_RULES = (
    Rule.PROXY_FENCE,
    Rule.WGMMA_FENCE,
    Rule.WGMMA_WAIT,
    Rule.ASYNC_WAIT,
    Rule.ADDRESS_SPACE,
    Rule.DIVERGENT_BARRIER,
    Rule.WARP_SYNC,
)
"""Each has a module of its name in this package, with a function `check`."""

RULES = tuple(map(str, _STATIC_RULES))
"""The names of the static rules, such as `proxy-fence`."""

_Reports = list[tuple[Rule, Report]]


class Examination(NamedTuple):
    findings: list[Finding]
    undecided: list[str]
    """What was not understood, or was too much work. With any of it, the lack of a finding proves nothing."""
    notes: list[str]
    """What a clean result rests on, such as a guessed block."""


def examine(
    module: Module, blocks: Mapping[str, Sequence[int]] | None = None, usual_block: Sequence[int] | None = None
) -> Examination:
    """The findings of every rule in every kernel, by line. A kernel that cannot be judged costs none of the others.

    `blocks` gives the shape of a kernel's block by the kernel's name. `usual_block` is for the kernels that it leaves
    out and whose own directives allow it. Failing both, the shape is inferred.
    """
    result = Examination([], [], [])
    for function in entry_points(module):
        block = (blocks or {}).get(function.name) or _if_allowed(usual_block, function)
        if usual_block and not block and "reqntid" not in function.directives:
            result.notes.append(
                f"{readable_name(function.name)} allows fewer threads than --block gives, so that is not used"
            )
        try:
            _examine_kernel(KernelSlice(LinkedKernel(module, function)), block, result)
        except UndecidedError as error:
            result.undecided.append(f"{readable_name(function.name)}: {error}")
    result.findings.sort(key=lambda finding: finding.line or 0)
    return result


def find_hazards(module: Module, blocks: Mapping[str, Sequence[int]] | None = None) -> list[Finding]:
    """The findings of `examine`, for kernels that must be understood in full. Raises UndecidedError if one is not."""
    result = examine(module, blocks)
    if result.undecided:
        raise UndecidedError(result.undecided[0])
    return result.findings


def _if_allowed(block: Sequence[int] | None, kernel: Function) -> Sequence[int] | None:
    most_threads = prod(kernel.directives.get("maxntid") or [MAX_BLOCK_THREADS])
    return block if block and "reqntid" not in kernel.directives and prod(block) <= most_threads else None


def _examine_kernel(code: KernelSlice, block: Sequence[int] | None, result: Examination) -> None:
    name, gaps = readable_name(code.linked.kernel.name), list(gaps_in(code))
    first_lines: dict[str, int] = {}
    for gap in gaps:
        first_lines.setdefault(gap.what, gap.op.line)
    result.undecided.extend(f"{name} {what} (line {line})" for what, line in first_lines.items())

    if not _has_work_for_the_rules(code):
        return
    space = BlockSpace(code)
    if stated := stated_block(code, block):
        reports = _reports_in(space.unrolled(stated))
    else:
        reports, notes = _reports_under_guesses(space)
        result.notes.extend(f"{name} {each}; --block gives the real block" for each in notes)
    result.notes.extend(dict.fromkeys(f"in {name}, {each.message}" for _, each in reports if each.is_note))
    for rule in _STATIC_RULES:
        of_rule = [each for broken, each in reports if broken is rule and not each.is_note]
        result.findings.extend(findings(rule, _doubting_across(gaps, of_rule, code), code.linked))


def _has_work_for_the_rules(code: KernelSlice) -> bool:
    """False for a kernel that has no barrier or asynchronous instruction, and no way to reach shared memory."""
    plain = {Effect.READ, Effect.WRITE, Effect.ATOMIC, Effect.OTHER_WRITE, Effect.EXCHANGE}
    return not code.kinds <= plain or bool(shared_layout(code.linked)) or any("shared" in op.has for op in code.roles)


def _reports_in(kernel: UnrolledKernel) -> _Reports:
    return [(rule, report) for rule in _STATIC_RULES for report in _check_of(rule)(kernel)]


def _reports_under_guesses(space: BlockSpace) -> tuple[_Reports, list[str]]:
    """The reports for a kernel whose block is not known, and what the guessing leaves open."""
    guesses, notes = list(unroll_for_likely_blocks(space)), []
    guesses += blocks_that_reach_more(space, list(guesses))
    if hidden := hidden_code(space, guesses):
        first = min(hidden, key=lambda op: op.line)
        notes.append(f"has code that no thread of a guessed block comes to, such as {first.name}")
    reports: _Reports = []
    firm: _Reports = []
    for guess in guesses:
        found = _reports_in(guess.kernel)
        reports += [(rule, each._replace(doubt=each.doubt or guess.doubt)) for rule, each in found]
        firm += found if guess.is_firm else []
    if other := _block_with_fewer_faults(space, guesses[-1].kernel, reports, firm):
        reports = firm + [(rule, each) for rule, each in reports if each.is_note]
        notes.append(
            f"is checked as if the block {in_words(other.block)}, a guess, and would break a rule in some others"
        )
    return reports, notes


def _faults(reports: _Reports) -> set[tuple[Rule, Op]]:
    return {(rule, each.op) for rule, each in reports if not each.is_note}


def _block_with_fewer_faults(
    space: BlockSpace, guess: UnrolledKernel, reports: _Reports, firm: _Reports
) -> UnrolledKernel | None:
    """A plausible block that has no faults but the `firm` ones, where the guessed block has more."""
    settled = _faults(firm)
    if _faults(reports) <= settled:
        return None
    from tltoolkit.hazards.analysis.plausibility import plausible_alternatives  # few kernels come this far

    for kernel in plausible_alternatives(space, guess):
        if _faults(_reports_in(kernel)) <= settled:
            return kernel
    return None


def _doubting_across(gaps: list[Gap], reports: list[Report], code: KernelSlice) -> Iterator[Report]:
    """A fault is not certain if something unknown stands between its two instructions."""
    unknown = [each.op for each in gaps if each.may_synchronise]
    position = {op: at for at, op in enumerate(code.ops)} if unknown else {}
    starts = [position[op] for op in unknown]
    for report in reports:
        if unknown and report.cause in position and not report.doubt:
            following = bisect(starts, position[report.cause])
            if following < len(starts) and starts[following] < position[report.op]:
                report = report._replace(doubt=f"unless {unknown[following].name} orders them")
        yield report


def _check_of(rule: Rule) -> Callable[[UnrolledKernel], Iterator[Report]]:
    """A rule is imported on use, because `python -m` warns about a module that its package has already imported."""
    check: Callable[[UnrolledKernel], Iterator[Report]] = import_module(f"{__package__}.{rule.name.lower()}").check
    return check
