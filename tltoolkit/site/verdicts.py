"""What a claim block becomes on the site: the verdict, the matching lines and the command that reproduces it."""

import ast
import re
import shlex
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from tltoolkit.files import read_text
from tltoolkit.mre.cases import Case, problem_in_words
from tltoolkit.site import markup
from tltoolkit.site.claims import Source
from tltoolkit.site.judging import Judgement

_LONGEST_LINE = 150
_JOINING_WORDS = re.compile(r"(^no |^\d+ x |, then )")


def replace_claims(lines: Sequence[str], judgements: Sequence[Judgement], root: Path) -> str:
    """`lines` with its claim blocks, which `judgements` are about, turned into their verdicts."""
    result = list(lines)
    for each in sorted(judgements, key=lambda each: each.claim.block.line, reverse=True):
        result[each.claim.block.line - 1 : each.claim.block.last_line] = [render(each, root)]
    return "\n".join(result)


def title_of(subject: Case | Source) -> str:
    if isinstance(subject, Case):
        gemm, problem = subject.gemm, problem_in_words(subject.gemm, subject.multiprocessors)
        return f"{gemm.dtype} {problem} {gemm.layout} on {subject.path}, {subject.path.target(subject.arch)}"
    name = subject.file.name + (f":{subject.name}" if subject.name else "")
    return name + (f" for {subject.target}" if subject.target else "") + (", stock TVM" if subject.pipeline else "")


def render(judgement: Judgement, root: Path) -> str:
    claim = judgement.claim
    parts = [] if claim.rejected else [_summary(judgement)]
    if claim.rejected:
        parts = [
            "It is refused:",
            markup.fence(judgement.findings[0].found.removeprefix("a refusal: "), "{ .text .wrapped }"),
        ]
    proofs = dict.fromkeys(line for finding in judgement.findings for line in finding.lines)
    for file, lines in groupby(proofs, lambda line: line.file):
        texts = (line.text[:_LONGEST_LINE] + "\u2026" * (len(line.text) > _LONGEST_LINE) for line in lines)
        parts.append(markup.fence("\n".join(texts), markup.LANGUAGES[file]))

    page = claim.block.file.resolve().relative_to(root.resolve())
    command = claim.subject.command if isinstance(claim.subject, Case) else f"tltoolkit verify {shlex.quote(str(page))}"
    details = [markup.fence(command, "sh"), markup.fence(claim.block.text, "{ .toml .example }")]
    if isinstance(claim.subject, Source) and (excerpt := _excerpt(claim.subject)):
        details.append(excerpt)
    parts.append(markup.nested('??? note "Reproduce it"', *details))
    return markup.nested(f'!!! success "Checked: {markup.text(title_of(claim.subject))}"', *parts)


def _summary(judgement: Judgement) -> str:
    """One sentence per listing, such as "The PTX has ldmatrix, 2 x mma.sync and no wgmma." """
    by_listing: dict[str, list[str]] = {}
    for finding in judgement.findings:
        what, _, listing = finding.expected.rpartition(" in the ")
        words = _JOINING_WORDS.split(what) if listing in ("PTX", "SASS", "LLVM IR") else [what]
        phrase = "".join(word if index % 2 or not word else markup.code(word) for index, word in enumerate(words))
        by_listing.setdefault(listing, []).append(phrase)
    return " ".join(
        f"The {listing} has {' and '.join(filter(None, (', '.join(others), last)))}."
        for listing, (*others, last) in by_listing.items()
    )


def _excerpt(source: Source) -> str | None:
    """The named function of a Python source, or all of a CUDA source."""
    text = read_text(source.file)
    if source.file.suffix == ".cu":
        return markup.fence(text, "cuda")
    for node in ast.parse(text).body if source.name else ():
        if isinstance(node, ast.FunctionDef) and node.name == source.name:
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            return markup.fence("\n".join(text.split("\n")[first - 1 : node.end_lineno]), "python")
    return None
