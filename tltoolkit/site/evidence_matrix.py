"""The evidence matrix: each architecture and path against each input type, at 16x16x16, with its legend."""

from collections.abc import Callable, Mapping, Sequence

from tltoolkit.evidence import folder as files
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.evidence.gpu_coverage import never_run
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import ARCHS
from tltoolkit.isa.dtypes import INPUT_TYPES
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.mre.cases import Case
from tltoolkit.site import markup
from tltoolkit.site.gpu_records import Record, is_current

_MARKS = {"cubin": "&#10003;", "ptx": "(&#10003;)"}
"""By the form in which a GPU was given the kernel. The first that applies is shown."""
_MEANINGS = {
    "cubin": "This very SASS ran on a GPU ({cards}) and gave the right values.",
    "ptx": (
        "The PTX gave the right values on a later GPU ({cards}), whose driver compiled it anew. "
        "The SASS named in the cell is not what ran."
    ),
}
_TO_FIT_A_PHONE = (
    "<style>@media (max-width: 480px) { .md-typeset table:has(.matrix-corner) { font-size: 11px; } "
    ".md-typeset table:has(.matrix-corner) tr :is(td, th) { padding: .4em .25em; } "
    ".md-typeset table:has(.matrix-corner) sup { font-size: 10px; } }</style>"
)


def evidence_matrix(folders: Mapping[str, ResultFolder], records: Callable[[ResultFolder], Sequence[Record]]) -> str:
    """A cell names the SASS that was found and links to its page, or has the number of the reason why there is none."""
    obstacles: dict[str, int] = {}
    cards: dict[str, set[str]] = {}
    undisassembled: dict[str, None] = {}

    def cell(case: Case) -> str:
        if obstacle := case.obstacle:
            return f"no<sup>{obstacles.setdefault(obstacle, len(obstacles) + 1)}</sup>"
        folder = folders[case.name]
        if files.SASS not in folder.evidence.hashes:
            undisassembled[str(case.arch)] = None
        link = f"[{_multiply(folder)}](/evidence/{case.name}.md)"
        passed = [each for each in records(folder) if is_current(each, folder) and each["status"] == "pass"]
        for form, mark in _MARKS.items():
            if names := {each["card"]["name"] for each in passed if each.get("loaded_as") == form}:
                cards.setdefault(form, set()).update(names)
                return f"{link} {mark}"
        return link

    rows = [
        (
            f"{path.target(arch)} {path}",
            *(cell(Case(Gemm.parse("16", dtype.name), arch, path)) for dtype in INPUT_TYPES),
        )
        for arch in ARCHS
        for path in TensorPath
        if path.exists_on(arch)
    ]
    untried = [str(arch) for arch in ARCHS if never_run([str(arch)])]
    legend = [
        "**A row** is an architecture and [one of the three paths](/choosing.md) to its Tensor Cores: the C++ API "
        "WMMA, the instruction `mma.sync`, or Hopper's `wgmma`. A column is the type of the inputs.",
        "**A name**, such as HMMA, is the Tensor Core instruction in the kernel's machine code (SASS). It links to "
        "the kernel's page. Every such kernel gave the right values when its PTX ran on the CPU.",
        *(
            f"Cells for {arch} say **PTX** instead, because our disassembler cannot read that machine code."
            for arch in undisassembled
        ),
        *(
            f"**{mark}** {_MEANINGS[form].format(cards=markup.text(', '.join(sorted(cards[form]))))}"
            for form, mark in _MARKS.items()
            if form in cards
        ),
        "With no mark, no GPU has run the kernel."
        + (f" Our test card has run none for {' or '.join(untried)}." if untried else ""),
    ]
    return markup.paragraphs(
        _TO_FIT_A_PHONE,
        "\n".join(f"- {each}" for each in legend),
        markup.table(('<span class="matrix-corner">Target, path</span>', *map(str, INPUT_TYPES)), rows),
        "A **no** means that the kernel cannot be built, for the reason with that number:",
        "\n".join(f"{number}. {markup.text(reason)}." for reason, number in obstacles.items()),
    )


def _multiply(folder: ResultFolder) -> str:
    """The mnemonic of the first multiply in the SASS, which may stand after a predicate."""
    check = folder.evidence.check("sass")
    if not (check and check.lines):
        return "PTX"
    line = check.lines[0].text
    return line.split()[line.startswith("@")].partition(".")[0]
