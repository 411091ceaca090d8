"""What a claim block becomes on the site: the verdict, the matching lines, the example and how to reproduce it."""

import re
import shlex
import site
import sys
import tempfile
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from tltoolkit.evidence import folder
from tltoolkit.evidence.record import Line
from tltoolkit.gemm import Gemm
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.mre.cases import Case, problem_in_words
from tltoolkit.site import markup
from tltoolkit.site.claims import Claim, Source
from tltoolkit.site.excerpts import excerpts
from tltoolkit.site.judging import PRINTED, REFUSAL, Judgement
from tltoolkit.site.subjects import LLVM

_LONGEST_LINE = 150
_WRAPPED = "{ .text .wrapped }"
_TIME_OF_DAY = re.compile(r"^\[\d\d:\d\d:\d\d\] ")
_PATH_NAMES = {TensorPath.WMMA: "WMMA", TensorPath.MMA: "mma.sync", TensorPath.WGMMA: "wgmma"}
_LISTING_NAMES = {
    folder.TIR_AFTER: "TIR",
    folder.CUDA: "CUDA C++",
    folder.PTX: "PTX",
    folder.SASS: "SASS",
    LLVM: "LLVM IR",
}


def replace_claims(lines: Sequence[str], judgements: Sequence[Judgement], root: Path) -> str:
    """`lines` with its claim blocks, which `judgements` are about, turned into their verdicts."""
    result = list(lines)
    for each in sorted(judgements, key=lambda each: each.claim.block.line, reverse=True):
        result[each.claim.block.line - 1 : each.claim.block.last_line] = [render(each, root)]
    return "\n".join(result)


def render(judgement: Judgement, root: Path) -> str:
    """The box of a claim that holds."""
    claim, subject = judgement.claim, judgement.claim.subject
    lines = dict.fromkeys(line for finding in judgement.findings for line in finding.lines)
    shown = {file: _shown(group, root) for file, group in groupby(sorted(lines, key=_file), _file)}
    parts = [summary(claim)]
    if REFUSAL in shown:
        parts.append(markup.fence(shown[REFUSAL], _WRAPPED))
    for file in (each for each in _LISTING_NAMES if each in shown):
        parts.append(markup.fence(shown[file], f'{markup.LANGUAGES[file]} title="From the {_LISTING_NAMES[file]}"'))
    if isinstance(subject, Source) and (listings := _source_listings(subject)):
        parts.append(markup.nested('??? quote "The source of this example"', *listings))

    page = claim.block.file.resolve().relative_to(root.resolve())
    command = subject.command if isinstance(subject, Case) else f"tltoolkit verify {shlex.quote(str(page))}"
    details = [
        "In a clone of tltoolkit, run:",
        markup.fence(command, "sh"),
        "This box is made from the following claim, which is compiled and checked each time the site is built.",
        markup.fence(claim.block.text, "{ .toml .example }"),
    ]
    if PRINTED in shown:
        details += ["On its way to the error, the build also prints:", markup.fence(shown[PRINTED], _WRAPPED)]
    parts.append(markup.nested('??? note "Reproduce it"', *details))
    return markup.nested(f'!!! success "Checked: {markup.text(title_of(subject))}"', *parts)


def title_of(subject: Case | Source) -> str:
    """What was built, as plain text."""
    if isinstance(subject, Case):
        problem, target = problem_in_words(subject.gemm, subject.multiprocessors), subject.path.target(subject.arch)
        return f"our {subject.gemm.dtype} matrix multiply of {problem}, using {_PATH_NAMES[subject.path]} on {target}"
    file = subject.file.name
    is_named = subject.name not in (None, "subject")  # the name that each file in mre/ gives its one kernel
    example = f"the example \u201c{subject.name}\u201d in {file}" if is_named else f"the example in {file}"
    if subject.target is None:
        return example
    return f"{example}, compiled for {subject.target}" + (" by stock TVM" if subject.pipeline else "")


def summary(claim: Claim) -> str:
    """What the claim says, in sentences such as "The PTX contains ldmatrix. It contains no wgmma." """
    sentences = _unusual_choices(claim.subject.gemm) if isinstance(claim.subject, Case) else []
    if claim.rejected:
        return " ".join([*sentences, "The build fails, as expected. Its error message says:"])
    counted = [
        f"exactly {count} {markup.code(pattern)} instruction{'s' * (count > 1)}"
        for pattern, count in claim.count.items()
        if count
    ]
    counted_out = [pattern for pattern, count in claim.count.items() if not count]
    sentences += _contents("TIR", _codes(claim.expect_tir), ())
    sentences += _contents("generated CUDA C++", _codes(claim.expect_cuda), ())
    sentences += _contents("LLVM IR", _codes(claim.expect_llvm), claim.forbid_llvm)
    sentences += _contents("PTX", [*_codes(claim.expect), *counted], [*claim.forbid, *counted_out])
    if claim.order:
        sentences.append(f"In the PTX, first comes {', then '.join(_codes(claim.order))}.")
    sentences += _contents("machine code (SASS)", _codes(claim.expect_sass), claim.forbid_sass)
    return " ".join(sentences)


def without_folders(text: str, root: Path) -> str:
    """Cut each absolute path down to its file's name, since a page must say nothing of the machine that built it."""
    # Only a folder that we know may have a space in its name, or follow an option as in -I/usr/include.
    known = (root.resolve(), sys.prefix, sys.base_prefix, *site.getsitepackages(), tempfile.gettempdir(), Path.home())
    names = sorted({str(each).rstrip("/") for each in known} - {""}, key=len, reverse=True)
    name = r"[\w.+@~-]+"
    start = r"(?:(?<![\w.)\]/*<])|(?<=-I))"
    known_folder = rf"(?:{'|'.join(map(re.escape, names))})(?:/|(?![\w-]))"
    return re.sub(rf"{start}(?:{known_folder}|/{name}/)(?:{name}/)*", "", text)


def _file(line: Line) -> str:
    return line.file


def _shown(lines: Iterable[Line], root: Path) -> str:
    def shown(line: Line) -> str:
        text = without_folders(_TIME_OF_DAY.sub("", line.text), root)
        is_cut = line.file in _LISTING_NAMES and len(text) > _LONGEST_LINE  # a message wraps instead
        return f"{text[:_LONGEST_LINE]}\u2026" if is_cut else text

    return "\n".join(map(shown, lines))


def _unusual_choices(gemm: Gemm) -> list[str]:
    """How the GEMM differs from the default one of its shape and input type."""
    usual, sentences = Gemm.parse(str(gemm.shape), gemm.dtype.name), []
    if gemm.layout != usual.layout:
        a_order, b_order = ({"row": "row", "col": "column"}[each] for each in gemm.layout.split("."))
        sentences.append(f"A is {a_order}-major and B is {b_order}-major.")
    if (gemm.acc, gemm.out) != (usual.acc, usual.out):
        sentences.append(f"The products are summed in {gemm.acc}, and the result is stored as {gemm.out}.")
    return sentences


def _codes(texts: Iterable[str]) -> list[str]:
    return [markup.code(each) for each in texts]


def _contents(listing: str, present: Sequence[str], absent: Sequence[str]) -> list[str]:
    """`present` is Markdown already."""
    sentences = [f"The {listing} contains {markup.enumerated(present, 'and')}."] if present else []
    if absent:
        sentences.append(
            f"{'It' if present else f'The {listing}'} contains no {markup.enumerated(_codes(absent), 'or')}."
        )
    return sentences


def _source_listings(source: Source) -> list[str]:
    language = "cuda" if source.file.suffix == ".cu" else "python"
    return [
        markup.paragraphs(f"From {markup.code(file.name)}:", markup.fence(text, language))
        for file, text in excerpts(source.file, source.name).items()
    ]
