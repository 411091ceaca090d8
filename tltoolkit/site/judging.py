"""Hold a claim against what was built."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tltoolkit import ptx
from tltoolkit.errors import InputError
from tltoolkit.evidence import folder
from tltoolkit.evidence.record import Line
from tltoolkit.ptx.calls import absent_bodies
from tltoolkit.ptx.expectations import matches, nearest
from tltoolkit.site.claims import Claim
from tltoolkit.site.subjects import LLVM, Subject
from tltoolkit.toolchain.nvdisasm import SassInstruction, read_sass

Instructions = Sequence[ptx.Instruction | SassInstruction]

REFUSAL, PRINTED = "error message", "standard error"
"""What stands for a file's name in the lines that prove a refusal."""

_parse = lru_cache(maxsize=8)(ptx.parse)


@dataclass(frozen=True)
class Assertion:
    """One assertion of a claim."""

    expected: str
    found: str
    holds: bool | None
    """None if it could not be decided."""
    lines: tuple[Line, ...] = ()


@dataclass(frozen=True)
class Judgement:
    claim: Claim
    findings: tuple[Assertion, ...]

    @property
    def status(self) -> str:
        verdicts = {finding.holds for finding in self.findings}
        return "fail" if False in verdicts else "undecided" if None in verdicts else "pass"


def judge(claim: Claim, subject: Subject) -> Judgement:
    return Judgement(claim, tuple(_findings(claim, subject)))


def _findings(claim: Claim, subject: Subject) -> Iterator[Assertion]:
    if claim.rejected or subject.rejection:
        yield _rejection(claim.rejected, subject.rejection, subject.printed)
        return
    for file, label, texts in ((folder.TIR_AFTER, "TIR", claim.expect_tir), (folder.CUDA, "CUDA", claim.expect_cuda)):
        yield from (_text(file, label, subject.listings.get(file), text) for text in texts)
    if LLVM in subject.listings:
        yield from (_text(LLVM, "LLVM IR", subject.listings[LLVM], text) for text in claim.expect_llvm)
        for name in claim.forbid_llvm:
            calls = _text(LLVM, "LLVM IR", subject.listings[LLVM], f"@{name}")
            yield Assertion(f"no {name} in the LLVM IR", calls.found, not calls.holds, calls.lines)
        return

    module = _parse(subject.listings[folder.PTX])
    instructions = list(module.instructions())
    if not instructions and (claim.forbid or 0 in claim.count.values()):
        raise _nothing_to_forbid(claim, "PTX")
    yield from (_counted(folder.PTX, instructions, pattern, None) for pattern in claim.expect)
    yield from (_counted(folder.PTX, instructions, pattern, count) for pattern, count in claim.count.items())
    yield from (_counted(folder.PTX, instructions, pattern, 0) for pattern in claim.forbid)
    if (claim.forbid or claim.count) and (absent := absent_bodies([module])):
        yield Assertion("all the code that is called", f"no body for {', '.join(absent)}", None)
    if claim.order:
        yield _order(module, claim.order)

    if claim.needs_sass and folder.SASS not in subject.listings:
        yield Assertion("SASS to look at", f"none: {subject.why_no_sass}", None)
    elif claim.needs_sass:
        machine_code = read_sass(subject.listings[folder.SASS])
        if not machine_code and claim.forbid_sass:
            raise _nothing_to_forbid(claim, "SASS")
        yield from (_counted(folder.SASS, machine_code, pattern, None) for pattern in claim.expect_sass)
        yield from (_counted(folder.SASS, machine_code, pattern, 0) for pattern in claim.forbid_sass)


def _nothing_to_forbid(claim: Claim, label: str) -> InputError:
    return InputError(f"{claim.block}: the {label} has no kernel, so forbidding proves nothing; give a source with one")


def _rejection(wanted: str | None, rejection: str | None, printed: str) -> Assertion:
    message = " ".join((rejection or "").split())
    if wanted is None:
        return Assertion("a build that succeeds", f"a refusal: {message[:600]}", False)
    position = message.find(" ".join(wanted.split()))
    start = max(0, position - 120)
    found = f"a refusal: {'...' if start else ''}{message[start : start + 360]}" if rejection else "that it builds"
    proof = _refusal_lines(wanted, rejection, printed) if rejection and position >= 0 else ()
    return Assertion(f"a refusal that says {wanted!r}", found, position >= 0, proof)


def _refusal_lines(wanted: str, rejection: str, printed: str) -> tuple[Line, ...]:
    """The first line of the message that says `wanted`, or all of them if it spans several. Then the warnings."""
    message, warnings = (
        [Line(file, number, " ".join(line.split())) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        for file, text in ((REFUSAL, rejection), (PRINTED, printed))
    )
    saying = [line for line in message if " ".join(wanted.split()) in line.text]
    return (*(saying[:1] or message), *warnings)


def _text(file: str, label: str, listing: str | None, text: str) -> Assertion:
    if listing is None:
        return Assertion(f"{text} in the {label}", f"that this source has no {label}", False)
    lines = [Line(file, number, line.strip()) for number, line in enumerate(listing.split("\n"), 1) if text in line]
    return Assertion(
        f"{text} in the {label}", f"{len(lines)} lines" if lines else "none", bool(lines), tuple(lines[:1])
    )


def _lines(file: str, instructions: Instructions) -> tuple[Line, ...]:
    return tuple(Line(file, each.line, each.text) for each in instructions)


def _counted(file: str, instructions: Instructions, pattern: str, count: int | None) -> Assertion:
    """`count` is the exact number wanted, or None for at least one."""
    is_sass = file == folder.SASS
    fold = str.upper if is_sass else str
    hits = [each for each in instructions if matches(fold(each.opcode), fold(pattern))]
    amount = {None: "", 0: "no "}.get(count, f"{count} x ")
    found = f"{len(hits)}, the first at line {hits[0].line}" if hits else "none"
    if not hits and count != 0 and (close := nearest((each.opcode for each in instructions), pattern)):
        found += f"; the nearest: {', '.join(close)}"
    holds = bool(hits) if count is None else len(hits) == count
    return Assertion(
        f"{amount}{pattern} in the {'SASS' if is_sass else 'PTX'}",
        found,
        holds,
        _lines(file, hits[: min(count or 1, 2)]),
    )


def _order(module: ptx.Module, patterns: tuple[str, ...]) -> Assertion:
    """In each function that has the last pattern, the others come in order before its first occurrence."""
    expected, chain = f"{', then '.join(patterns)} in the PTX", []
    for function in module.functions:
        before = function.instructions
        position = next((index for index, each in enumerate(before) if matches(each.opcode, patterns[-1])), None)
        if position is None:
            continue
        chain = [before[position]]
        for pattern in reversed(patterns[:-1]):
            earlier = [index for index in range(position) if matches(before[index].opcode, pattern)]
            if not earlier:
                return Assertion(expected, f"no {pattern} before {chain[0].opcode} at line {chain[0].line}", False)
            position = earlier[-1]
            chain.insert(0, before[position])
    return Assertion(expected, "that order" if chain else f"no {patterns[-1]}", bool(chain), _lines(folder.PTX, chain))
