"""The generated parts of the page on faults in public code."""

from collections import Counter
from functools import cache, partial
from itertools import groupby

from markdown.extensions.toc import slugify

from tltoolkit.files import read_text
from tltoolkit.site import markup
from tltoolkit.site.fault_records import EXAMPLES, GPU_RECORD, SANITIZERS, FaultEvidence, read_evidence, read_faults
from tltoolkit.site.gpu_records import Record, provenance
from tltoolkit.site.markup import Parts
from tltoolkit.site.material import Material


def parts(material: Material) -> Parts:
    root, records = material.checkout.root, material.records
    evidence = cache(partial(read_evidence, root))

    def one(at: int) -> str:
        return details(evidence()[at])

    return {
        "faults in brief": lambda: brief(evidence()),
        "faults card": records.section(GPU_RECORD, lambda: provenance(records.lines(GPU_RECORD)[0])),
        **{f"fault: {fault.name}": partial(one, at) for at, fault in enumerate(read_faults(root))},
    }


def brief(evidence: list[FaultEvidence]) -> str:
    """Two columns, so that it fits a phone."""
    rows = []
    for kind, group in groupby(evidence, lambda each: each.fault.kind):
        rows.append((f"**{markup.text(kind)}**", ""))
        for each in group:
            link = f"[{markup.text(each.fault.title)}](/faults.md#{slugify(each.fault.title, '-')})"
            rows.append((f"{link}<br>{markup.text(each.fault.whose)}", answer(each)))
    counts = Counter(answer(each).partition(" by ")[0] for each in evidence)
    tally = ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts.most_common())
    return markup.paragraphs(
        markup.table(("Fault, and whose it is", "Our reduced example on a GPU"), rows),
        f"That makes {tally}. The groups in bold are model-labelled verdicts.",
    )


def answer(evidence: FaultEvidence) -> str:
    if evidence.is_out_of_date:
        return "Out of date"
    if not evidence.launched:
        return "Not run"
    if not evidence.confirmations:
        return "Run but not seen"
    strongest = evidence.confirmations[0]
    return f"Confirmed by {'compute-sanitizer' if strongest in SANITIZERS else strongest}"


def details(evidence: FaultEvidence) -> str:
    fault, first = evidence.fault, evidence.emulated[0]
    example = f'??? example "The reduced example, {markup.code(EXAMPLES / fault.path.name)}"'
    printed = markup.fence("\n".join(first["printed"]), "{ .text .wrapped }")
    return markup.paragraphs(
        markup.nested(example, markup.fence(read_text(fault.path), "python", numbered=True)),
        markup.nested(f'??? failure "The finding: {", ".join(first["rules"])}"', printed),
        "**Under `emulate`.** " + " ".join(map(_launches, evidence.emulated)),
        _on_a_gpu(evidence),
    )


def _launches(entry: Record) -> str:
    statuses = entry["launches"]
    clean, faulty = ([at for at, each in enumerate(statuses, 1) if (each == "pass") == side] for side in (True, False))
    if not faulty:
        return f"With {markup.text(entry['installed'])}, every launch is clean."
    return (
        f"With {markup.text(entry['installed'])}, {_numbered(clean, 'is', 'are')} clean, "
        f"and {_numbered(faulty, 'fails', 'fail')}."
    )


def _numbered(launches: list[int], singular: str, plural: str) -> str:
    numbers = markup.enumerated(list(map(str, launches)), "and")
    return f"launches {numbers} {plural}" if len(launches) > 1 else f"launch {numbers} {singular}"


def _on_a_gpu(evidence: FaultEvidence) -> str:
    if evidence.is_out_of_date:
        return "**On a GPU: out of date.** The example has changed since a GPU ran it."
    if not evidence.launched:
        return f"**On a GPU: not run,** because {markup.text(evidence.fault.not_run or 'it has no record yet')}."
    outcomes = [
        f"- {markup.text(each['version'])}, launch {each['launch']} ({each['side']}): {_outcome(each, evidence)}"
        for each in evidence.launched
    ]
    return markup.nested(f'??? info "On a GPU: {answer(evidence).lower()}"', "\n".join(outcomes))


def _outcome(launch: Record, evidence: FaultEvidence) -> str:
    half = max(each["runs"] for each in evidence.launched) // 2
    alone, beside = launch["wrong_alone"], launch["wrong_beside"]
    if launch["crash"]:
        values = f"it crashed {_when(launch['runs'], half)}, with <q>{markup.text(launch['crash'])}</q>."
    elif alone or beside:
        values = f"wrong in {alone:,} of {half:,} runs alone, and in {beside:,} of {half:,} beside another kernel."
    else:
        values = f"{'right' if evidence.fault.has_one_result else 'no crash'} in all {launch['runs']:,} runs."
    complaints = [f"{tool} says: <q>{markup.text(launch[tool])}</q>" for tool in SANITIZERS if launch[tool]]
    return " ".join([values, *(complaints or ["compute-sanitizer reports nothing."])])


def _when(runs: int, runs_alone: int) -> str:
    if runs > runs_alone:
        return f"within {runs - runs_alone:,} runs beside another kernel, after {runs_alone:,} alone"
    return "in its first run" if runs == 1 else f"within {runs:,} runs alone"
