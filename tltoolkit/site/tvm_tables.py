"""The parts that come from the installed TVM, and the tables of the instructions that it was aimed at."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

from tltoolkit.errors import ToolkitError
from tltoolkit.evidence import folder as files
from tltoolkit.isa.archs import ARCHS, targets_with
from tltoolkit.isa.dtypes import INPUT_TYPES
from tltoolkit.isa.instructions import INSTRUCTIONS, TensorInstruction, TensorPath
from tltoolkit.mre.cases import Case, expand
from tltoolkit.mre.runner import BUILD_TIMEOUT_SECONDS
from tltoolkit.site import mapping_tables, markup, pass_tables
from tltoolkit.site.evidence_pages import Catalogue
from tltoolkit.site.wide_tables import wide_table
from tltoolkit.stages.selection import select
from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript
from tltoolkit.workers import run_isolated

if TYPE_CHECKING:
    from tltoolkit.site.material import Material


def _passes_of(case: Case) -> pass_tables.Runs:
    from tltoolkit.site.survey import recorded_passes

    return recorded_passes(case.plan())


def _intrinsics_of(case: Case | None) -> mapping_tables.Findings:
    """Ours for that kernel, or TVM's own for None."""
    from tltoolkit.site import intrinsic_routes, survey

    if case:
        return mapping_tables.Findings(survey.our_intrinsics(case.plan()), [intrinsic_routes.our_route(case.plan())])
    registered = survey.stock_intrinsics()
    return mapping_tables.Findings(registered, intrinsic_routes.stock_routes(registered))


def _ask(question: Callable[[Any], Any], subjects: Sequence[Any]) -> dict[Any, Any]:
    workers = len(os.sched_getaffinity(0))
    answers = dict(run_isolated(question, subjects, workers, BUILD_TIMEOUT_SECONDS, speed_up_tvmscript))
    for answer in answers.values():
        if isinstance(answer, ToolkitError):
            raise answer
    return {subject: answers[index] for index, subject in enumerate(subjects)}


class Survey:
    """Each question goes to TVM, in worker processes, when a page first needs its answer."""

    @cached_property
    def passes(self) -> dict[Case, pass_tables.Runs]:
        return _ask(_passes_of, list(pass_tables.BUILDS.values()))

    @cached_property
    def intrinsics(self) -> dict[Case | None, mapping_tables.Findings]:
        return _ask(_intrinsics_of, [None, *mapping_tables.OUR_BUILDS])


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
    rows = [(*key, ", ".join(links)) for key, links in found.items()]
    return wide_table("sass", ("PTX", "SASS for 16x16x16", "On"), {"": rows})


def _range_of_widths(wgmmas: Sequence[TensorInstruction]) -> str:
    """Such as "m64n8k32 to m64n256k32, with N in steps of 8 up to 32, and of 16 up to 256"."""
    widths = sorted({each.n for each in wgmmas})
    last_of_step = {wider - narrower: wider for narrower, wider in pairwise(widths)}
    steps = ", and of ".join(f"{step} up to {last}" for step, last in last_of_step.items())
    return f"{wgmmas[0].shape_name} to {wgmmas[-1].shape_name},<br>with N in steps of {steps}"


def instruction_table() -> str:
    rows = []
    for (path, dtype, needs), group in groupby(INSTRUCTIONS, lambda each: (each.path, each.dtype, each.needs)):
        members = list(group)
        shapes = list(dict.fromkeys(each.shape_name for each in members))
        listed = _range_of_widths(members) if path is TensorPath.WGMMA else ", ".join(shapes)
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
    docs = material.checkout.docs

    def notes() -> dict[str, str]:
        return pass_tables.read_notes(docs / "passes.toml", material.survey.passes)

    return {
        "passes": lambda: pass_tables.tabs(material.survey.passes, notes()),
        "passes: idle": lambda: pass_tables.idle(material.survey.passes, notes()),
        "mapping table": lambda: mapping_tables.mapping_table(material.survey.intrinsics),
        "all intrinsics": lambda: mapping_tables.all_intrinsics(material.survey.intrinsics),
        "ptx to sass": lambda: ptx_to_sass_table(material.catalogue),
        "instructions": instruction_table,
        "choices": choice_table,
    }
