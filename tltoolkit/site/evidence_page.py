"""The page of one result folder: what the kernel is, the lines that prove it, its listings and its checks."""

import re
from collections.abc import Iterator, Mapping, Sequence

from tltoolkit.evidence import folder as files
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.evidence.gpu_coverage import never_run
from tltoolkit.evidence.record import Check, Evidence, Line, Verdict
from tltoolkit.evidence.wording import CHECK_MEANINGS, kind_in_words, resources_in_words, tiles_in_words
from tltoolkit.listings import Pane, single_listing
from tltoolkit.mre.cases import problem_in_words
from tltoolkit.site import markup
from tltoolkit.site.evidence_listings import linked_html, panes_of
from tltoolkit.site.gpu_records import Record, is_current
from tltoolkit.site.markup import text

_PATHS = {
    "wmma": "the C++ WMMA API, in which one warp multiplies small matrices whose layout in registers is hidden",
    "mma": "the PTX instruction `mma.sync`, with which one warp multiplies small matrices that it holds in registers",
    "wgmma": "Hopper's `wgmma`, with which four warps multiply matrices straight from shared memory",
}
_COMPILED = {
    files.CUDA: "The **CUDA** is the C++ source that TVM generated.",
    files.PTX: "The **PTX** is the portable assembly that NVRTC compiled from it.",
    files.SASS: "The **SASS** is the machine code that ptxas made of the PTX for this architecture.",
}
_TIR = {
    files.TIR_BEFORE: "the multiply as plain loops",
    files.TIR_AFTER: "the kernel with its tiles and Tensor Core calls",
    files.TIR_LOWERED: "the same after TVM's passes, from which the CUDA is printed",
}
_LONG_LIST = re.compile(r"\{(%\w+)(?:, %\w+){7,}, (%\w+)\}")
"""Of more than eight registers: a wgmma names up to 128."""
_PROOFS = {"instruction": "asks for the Tensor Cores", "sass": "is the machine instruction that runs on them"}


def evidence_page(folder: ResultFolder, records: Sequence[Record]) -> str:
    evidence = folder.evidence
    panes = panes_of(evidence, folder.artifacts())
    problem = problem_in_words(evidence.gemm, evidence.multiprocessors)
    return markup.paragraphs(
        "---\nsearch:\n  exclude: true\n---",
        f"# {text(evidence.gemm.dtype)} {problem} on {text(evidence.path)}, {text(evidence.target)}",
        f"{_problem(evidence)} {_status(evidence)}",
        *_proofs(evidence, panes),
        *_listings(evidence, panes),
        "## How the kernel is built",
        text(kind_in_words(evidence)),
        text(f"{tiles_in_words(evidence)} {resources_in_words(evidence)}"),
        "This command builds it again, with no GPU. [All evidence](index.md) has the other kernels.",
        markup.fence(evidence.command, "sh"),
        "## Checks",
        "Each check asks one question of the compiled kernel, and passes if the answer is yes.",
        "\n".join(_check(each, panes) for each in evidence.checks),
        "## On a GPU",
        *_gpu_runs(folder, records),
        *map(text, never_run([evidence.arch])),
        "## Tools",
        "It was built with "
        + ", ".join(f"{text(tool)} {text(version)}" for tool, version in evidence.tools.items() if version)
        + ".",
    )


def gpu_verdict(record: Record, folder: ResultFolder) -> str:
    if not is_current(record, folder):
        return "**out of date**"
    return text(record["status"]) + (", as PTX on a later GPU" if record.get("loaded_as") == "ptx" else "")


def _problem(evidence: Evidence) -> str:
    gemm, (m, n, k) = evidence.gemm, evidence.gemm.shape
    a_order, b_order = ({"row": "row by row", "col": "column by column"}[each] for each in gemm.layout.split("."))
    sentences = [
        f"This kernel computes the matrix product C = A B, where A is {m}x{k} and B is {k}x{n}.",
        f"One launch computes {gemm.batch} such products." if gemm.batch > 1 else "",
        f"The inputs are {gemm.dtype}, the sums are {gemm.acc}, and C is stored as {gemm.out}.",
        f"Before it is stored, each sum goes through {', then '.join(gemm.epilogue)}." if gemm.epilogue else "",
        f"A lies in memory {a_order} and B {b_order}, which is the layout `{gemm.layout}`.",
        f"It is built for {text(evidence.target)}, and uses {_PATHS.get(evidence.path, text(evidence.path))}.",
    ]
    return " ".join(filter(None, sentences))


def _status(evidence: Evidence) -> str:
    def named(verdict: Verdict) -> str:
        return ", ".join(markup.code(each.name) for each in evidence.checks if each.status is verdict)

    failed, skipped = named(Verdict.FAILED), named(Verdict.SKIPPED)
    if failed:
        return f"**It failed** these [checks](#checks): {failed}."
    if skipped:
        return f"**It passed** the [checks](#checks) that ran, but these were skipped: {skipped}."
    return f"**It passed** all {len(evidence.checks)} [checks](#checks)."


def _link(line: Line, panes: Mapping[str, Pane], word: str = "line") -> str:
    """To a line of a listing on this page, or nothing if that is not there."""
    pane = panes.get(line.file)
    if not pane or line.line not in pane.marked:
        return ""
    return f"[{word} {line.line} of the {pane.title}](#{pane.level}-{line.line})"


def _proofs(evidence: Evidence, panes: Mapping[str, Pane]) -> Iterator[str]:
    for name, meaning in _PROOFS.items():
        check = evidence.check(name)
        for line in check.lines[:1] if check and check.status is Verdict.PASSED else ():
            if link := _link(line, panes, "Line"):
                yield f"{link} {meaning}:"
                yield markup.fence(
                    _LONG_LIST.sub(r"{\1, ..., \2}", line.text), f"{{ .{markup.LANGUAGES[line.file]} .wrapped }}"
                )


def _listings(evidence: Evidence, panes: Mapping[str, Pane]) -> Iterator[str]:
    yield "## Listings"
    if not panes:
        yield "The build stopped before it had made any."
        return
    yield " ".join(sentence for name, sentence in _COMPILED.items() if name in panes)
    if missing := [name for name in _COMPILED if name not in panes]:
        sass = evidence.check("sass")
        why = f"the disassembler refused it ({text(sass.detail)})" if sass else "the build stopped before"
        yield f"There is no {markup.code(missing[0])}, because {why}."
    yield (
        "Yellow marks the multiplies, and the other instructions that a check looked for. Blue marks the selected "
        "line, which at first is the first multiply, and the lines that are linked to it."
    )
    yield linked_html(panes, evidence.target)
    if earlier := [name for name in _TIR if name in panes]:
        yield "Before the CUDA, the kernel was in TIR, TVM's own language for loops. These listings are not linked."
    for name in earlier:
        summary = f"<summary>{panes[name].title}: {_TIR[name]}</summary>"
        yield f'<details class="quote">{summary}{single_listing(panes[name])}</details>'


def _check(check: Check, panes: Mapping[str, Pane]) -> str:
    link = next((_link(line, panes) for line in check.lines), "")
    question = f"{text(CHECK_MEANINGS[check.name])}<br>" if check.name in CHECK_MEANINGS else ""
    answer = f"**{check.status.capitalize()}:** {text(check.detail.rstrip('.'))}{f'; see {link}' if link else ''}."
    return f"- {markup.code(check.name)} {question}{answer}"


def _gpu_runs(folder: ResultFolder, records: Sequence[Record]) -> Iterator[str]:
    if not records:
        yield "No GPU has run this kernel."
        return
    yield "\n".join(
        f"- <code>tltoolkit {text(each['kind'])}</code> on {text(each['card']['name'])}: {gpu_verdict(each, folder)}. "
        f"It reported: {text(each['reason'])}."
        for each in records
    )
    if any(each.get("loaded_as") == "ptx" for each in records):
        yield (
            "When a kernel runs as PTX, the driver compiles that PTX anew for the GPU at hand (by JIT, just in time). "
            "Such a run tests the PTX on this page, and not the SASS."
        )
    if not all(is_current(each, folder) for each in records):
        yield "A run is out of date if it was of other PTX than this page shows."
