"""Hold an input to expectations and to the hazard rules, for `check` and the test helpers.

What cannot be judged is listed beside the findings, so that a fault is not lost behind what stays open.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tltoolkit import ptx
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.findings import Finding, Rule, Site
from tltoolkit.inputs import Input
from tltoolkit.isa.launch_sizes import Dims
from tltoolkit.ptx.calls import absent_bodies
from tltoolkit.ptx.expectations import matches, nearest, require_instruction, require_pattern
from tltoolkit.ptx.names import readable_name

_MOST_SITES = 3
_MOST_REASONS = 3


class Checked(NamedTuple):
    name: str
    findings: list[Finding]
    open_questions: list[str]
    """All that was skipped or not understood."""
    notes: list[str]

    @property
    def undecided(self) -> UndecidedError | None:
        shown, more = self.open_questions[:_MOST_REASONS], len(self.open_questions) - _MOST_REASONS
        rest = f"; and {more} more, which `check --json` lists" * (more > 0)
        return UndecidedError(f"{self.name} is undecided: {'; '.join(shown)}{rest}") if shown else None


class Checks:
    """What to hold inputs to. `block` is for kernels whose input does not give theirs.

    Machine code for older GPUs may differ from the later PTX beside it. That leaves `forbid` and `strict` undecided.
    """

    def __init__(
        self,
        expect: Sequence[str] = (),
        forbid: Sequence[str] = (),
        *,
        hazards: bool,
        block: Dims | None = None,
        strict: bool = False,
    ) -> None:
        for pattern in expect:
            require_pattern(pattern)
            if not pattern.partition(".")[0].islower():
                raise InputError(f"{pattern!r} could never match: patterns name PTX, in lower case, such as mma.sync")
        for pattern in forbid:
            require_instruction(pattern)
        self.expect, self.forbid = list(dict.fromkeys(expect)), list(dict.fromkeys(forbid))
        self.hazards, self.block, self.strict = hazards, block, strict

    def apply(self, user_input: Input) -> Checked:
        """Each of `expect` stands somewhere in the input, none of `forbid` anywhere, and no rule is broken."""
        found = [each for pattern in self.forbid for each in _forbidden(user_input, pattern)]
        missing = [each for each in self.expect if not any(ptx.find(module, each) for module in user_input.modules)]
        open_questions = user_input.gaps if missing or self.forbid or self.hazards else ()
        if not open_questions:
            found += [_missing(user_input, pattern) for pattern in missing]
        result = Checked(user_input.name, found, list(open_questions), [])
        (result.open_questions if self.strict or self.forbid else result.notes).extend(user_input.notes)
        if self.hazards:
            self._apply_rules(user_input, result)
        elif self.forbid:
            absent = absent_bodies(user_input.modules)
            result.open_questions.extend(f"it calls {each}, whose body is not there" for each in absent)
        return result

    def _apply_rules(self, user_input: Input, result: Checked) -> None:
        from tltoolkit.hazards import examine

        for module in user_input.modules:
            try:
                examination = examine(module, user_input.blocks, self.block)
            except InputError as error:
                raise InputError(f"{user_input.name}: {error}") from None
            result.findings.extend(examination.findings)
            result.open_questions.extend(examination.undecided)
            result.notes.extend(examination.notes)


def _forbidden(user_input: Input, pattern: str) -> Iterator[Finding]:
    for module in user_input.modules:
        for function in module.functions:
            if found := [each for each in function.instructions if matches(each.opcode, pattern)]:
                times = "once, at" if len(found) == 1 else f"{len(found)} times, first at"
                message = f"{pattern} is forbidden and stands {times} line {found[0].line}"
                sites = tuple(Site.of(each, module) for each in found[:_MOST_SITES])
                yield Finding(str(Rule.FORBID), Rule.FORBID.severity, function.name, message, Rule.FORBID.fix, sites)


def _missing(user_input: Input, pattern: str) -> Finding:
    counts = Counter(each.opcode for module in user_input.modules for each in module.instructions())
    close = nearest(counts, pattern, _MOST_SITES)
    sites = [
        next(
            Site.of(each, module)
            for module in user_input.modules
            for each in module.instructions()
            if each.opcode == opcode
        )
        for opcode in close
    ]
    functions = [each for module in user_input.modules for each in module.kernels or module.functions]
    names = list(dict.fromkeys(each.name for each in functions))
    where = ", ".join(names[:_MOST_SITES]) + ", ..." * (len(names) > _MOST_SITES)
    found = ", ".join(f"{counts[opcode]} x {opcode}" for opcode in close)
    message = f"no instruction matches {pattern}; " + (f"the nearest: {found}" if close else "none is like it")
    start = Site(functions[0].line, readable_name(functions[0].name))
    return Finding(str(Rule.EXPECT), Rule.EXPECT.severity, where, message, Rule.EXPECT.fix, (start, *sites))
