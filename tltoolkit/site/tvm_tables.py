"""Tables of what TVM did in a real run, and of the instructions that it was aimed at."""

import os
import tomllib
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tltoolkit.errors import ToolkitError
from tltoolkit.evidence import folder as files
from tltoolkit.isa.archs import ARCHS, targets_with
from tltoolkit.isa.dtypes import INPUT_TYPES
from tltoolkit.isa.instructions import INSTRUCTIONS, TensorPath
from tltoolkit.mre.cases import Case, expand
from tltoolkit.mre.runner import BUILD_TIMEOUT_SECONDS
from tltoolkit.site import markup
from tltoolkit.site.evidence_pages import Catalogue
from tltoolkit.stages.selection import select
from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript
from tltoolkit.workers import run_isolated

if TYPE_CHECKING:
    from tltoolkit.site.material import Material

(SCHEDULED_EXAMPLE,) = expand(["90"], ["1024x1024x1026"], path="wgmma")
(TIRX_EXAMPLE,) = expand(["90"], ["4096"], path="wgmma")
_MAPPED = expand(["90"], ["16"])


@dataclass(frozen=True)
class Survey:
    stock_intrinsics: list[Any]
    our_intrinsics: dict[Case, list[Any]]
    passes: dict[Case, list[tuple[str, bool]]]


def _ask(question: str) -> Any:
    from tltoolkit.site import survey

    if question == "stock":
        return survey.stock_intrinsics()
    passes = {case: survey.recorded_passes(case.plan()) for case in (SCHEDULED_EXAMPLE, TIRX_EXAMPLE)}
    return {case: survey.our_intrinsics(case.plan()) for case in _MAPPED}, passes


def take_survey() -> Survey:
    answers: dict[int, Any] = dict(
        run_isolated(_ask, ["stock", "ours"], len(os.sched_getaffinity(0)), BUILD_TIMEOUT_SECONDS, speed_up_tvmscript)
    )
    for answer in answers.values():
        if isinstance(answer, ToolkitError):
            raise answer
    return Survey(answers[0], *answers[1])


def pass_tables(survey: Survey, notes_file: Path) -> str:
    """The passes of two real builds. A note about a pass that no longer runs is an error."""
    notes = tomllib.loads(notes_file.read_text(encoding="utf-8"))
    if stale := notes.keys() - {name.rpartition(".")[2] for passes in survey.passes.values() for name, _ in passes}:
        raise ToolkitError(f"{notes_file}: expected a run to include {', '.join(sorted(stale))}, found no such pass")
    tabs = []
    for title, case in (("A tensorized schedule", SCHEDULED_EXAMPLE), ("The TIRx kernel", TIRX_EXAMPLE)):
        rows = [
            (number, markup.code(name), "changed" if changed else "", notes.get(name.rpartition(".")[2], ""))
            for number, (name, changed) in enumerate(survey.passes[case], 1)
        ]
        listing = markup.table(("", "Pass", "The IR", "What it means for Tensor Core code"), rows)
        tabs.append(markup.nested(f'=== "{title}"', markup.fence(case.command, "sh"), listing))
    return markup.paragraphs(*tabs)


def _printed_as(call: str) -> str:
    if call.startswith("T.tvm_"):
        return markup.code(f"nvcuda::wmma::{call.removeprefix('T.tvm_')}")
    return "inline PTX" if call.startswith("T.ptx") else "a plain loop"


def _intrinsic_table(summaries: list[Any]) -> str:
    rows = [
        (
            markup.code(each.name.removeprefix("tltoolkit.")),
            "<br>".join(markup.text(operand).replace(" ", "&nbsp;") for operand in each.operands),
            "<br>".join(map(markup.code, each.calls)) or "stores",
            "<br>".join(dict.fromkeys(map(_printed_as, each.calls or [""]))),
        )
        for each in summaries
    ]
    return markup.table(("Intrinsic", "Operands and scopes", "TIR", "In CUDA"), rows)


def our_intrinsic_tables(survey: Survey) -> str:
    tabs = (markup.nested(f'=== "{case.path}"', _intrinsic_table(each)) for case, each in survey.our_intrinsics.items())
    return markup.paragraphs(*tabs)


def stock_intrinsic_tables(survey: Survey) -> str:
    def family(summary: Any) -> str:
        return "WMMA" if summary.name.startswith("wmma") else "MMA"

    groups = [(name, list(group)) for name, group in groupby(sorted(survey.stock_intrinsics, key=family), family)]
    return markup.paragraphs(
        *(
            markup.nested(f'??? abstract "{name}: {len(group)} intrinsics"', _intrinsic_table(group))
            for name, group in groups
        )
    )


def ptx_to_sass_table(catalogue: Catalogue) -> str:
    """Each opcode that our 16x16x16 kernels use, and what ptxas made of it on each architecture."""
    found: dict[tuple[str, str], list[str]] = {}
    for case in sorted(expand(shapes=["16"], dtypes=["all"]), key=lambda case: list(TensorPath).index(case.path)):
        if not case.obstacle:
            evidence = catalogue.folders[case.name].evidence
            sass = evidence.check("sass")
            machine = markup.code(sass.detail) if sass and files.SASS in evidence.hashes else "not disassembled"
            link = f"[{evidence.target}](/evidence/{case.name}.md)"
            found.setdefault((markup.code(evidence.selection["instruction"]), machine), []).append(link)
    return markup.table(("PTX", "SASS for 16x16x16", "On"), [(*key, ", ".join(links)) for key, links in found.items()])


def instruction_table() -> str:
    rows = []
    for (path, dtype, needs), group in groupby(INSTRUCTIONS, lambda each: (each.path, each.dtype, each.needs)):
        members = list(group)
        shapes = list(dict.fromkeys(each.shape_name for each in members))
        listed = f"{shapes[0]} to {shapes[-1]}" if path is TensorPath.WGMMA else ", ".join(shapes)
        layouts = "any" if members[0].transposes else "K contiguous"
        target = targets_with(needs)
        rows.append((path, dtype, ", ".join(dict.fromkeys(str(each.acc) for each in members)), listed, layouts, target))
    return markup.table(("Path", "Input", "Sum", "Shapes", "Operands in shared memory", "Needs"), rows)


def choice_table() -> str:
    """What `--path auto` picks for a large GEMM."""

    def cell(case: Case) -> str:
        return f"{case.path} {case.plan().instruction.shape_name}" if select(case.gemm, case.arch).winner else "none"

    rows = [(arch, *map(cell, expand([str(arch)], ["4096"], ["all"], path="auto"))) for arch in ARCHS]
    return markup.table(("", *map(str, INPUT_TYPES)), rows)


def parts(material: "Material") -> markup.Parts:
    return {
        "passes": lambda: pass_tables(material.survey, material.checkout.docs / "passes.toml"),
        "our intrinsics": lambda: our_intrinsic_tables(material.survey),
        "stock intrinsics": lambda: stock_intrinsic_tables(material.survey),
        "ptx to sass": lambda: ptx_to_sass_table(material.catalogue),
        "instructions": instruction_table,
        "choices": choice_table,
    }
