"""Write the site as plain Markdown. MkDocs then needs no plugin of ours."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.evidence.folder import ResultFolder, folders_in
from tltoolkit.files import read_text, write_atomically
from tltoolkit.hazards import walkthrough
from tltoolkit.mre.cases import expand
from tltoolkit.mre.runner import run_cases
from tltoolkit.site import executor, figures, markup, profile, rules, speed, tvm_tables
from tltoolkit.site.checkout import Checkout
from tltoolkit.site.evidence_pages import Catalogue
from tltoolkit.site.gpu_records import GpuRecords
from tltoolkit.site.judging import Judgement
from tltoolkit.site.literate import is_literate, stage_page
from tltoolkit.site.rule_examples import CommandLine, show_examples
from tltoolkit.site.source_map import problems_in_installed_tvm, read_source_map
from tltoolkit.site.verdicts import replace_claims

_PLACEHOLDER = re.compile(r"^<!-- generated: (.+?) -->$", re.MULTILINE)
_SMALL = [case for case in expand(shapes=["16"], dtypes=["all"]) if not case.obstacle]
_LARGE = expand(["90"], ["4096"])
_FUSED = [
    *expand(["70"], ["64"], out_dtype="f16", path="mma", batch="2", epilogue="bias,relu"),
    *expand(["89"], ["100x256x128"], out_dtype="f16", path="mma", batch="4", epilogue="bias,gelu,residual"),
    *expand(["90"], ["2048x2048x128"], out_dtype="f16", path="wgmma", batch="32"),
    *expand(["90"], ["2048x14336x4096"], out_dtype="f16", path="wgmma", epilogue="bias,silu,gate"),
]

Report = Callable[[str], None]
CommandHelp = Sequence[tuple[str, str, Sequence[tuple[str, str]]]]
"""For each command: its name, its description, and each option with its help."""


def write_pages(
    checkout: Checkout,
    judgements: Sequence[Judgement],
    local_evidence: Path,
    commands: CommandHelp,
    command_line: CommandLine,
    report: Report,
) -> None:
    out = checkout.generated
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(checkout.docs / "assets", out / "assets")

    def claims_of(file: Path) -> list[Judgement]:
        return [each for each in judgements if each.claim.block.file == file]

    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as scratch:
        report("Building the evidence")
        records = GpuRecords(checkout.root / "gpu_records")
        catalogue = _catalogue(records, Path(scratch), local_evidence, report)
        for name, page in catalogue.pages():
            write_atomically(out / "evidence" / f"{name}.md", page)

    report("Running the stages and rules as notebooks")
    modules = [
        module for package in checkout.literate for module in sorted(package.glob("*.py")) if is_literate(module)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        surveying = pool.submit(tvm_tables.take_survey)
        for module, page_ in zip(
            modules, pool.map(lambda each: stage_page(each, claims_of(each), checkout.root), modules), strict=True
        ):
            write_atomically(out / module.parent.name / f"{module.stem}.md", page_.markdown)
            write_atomically(out / module.parent.name / f"{module.stem}.ipynb", page_.notebook)
        generators = _generators(checkout, catalogue, records, surveying.result())
    generators["command help"] = partial(_command_help, commands)

    report("Running the rules' examples")
    rule_pages = rules.example_pages(checkout.docs)
    for file in sorted(checkout.docs.rglob("*.md")):
        text = replace_claims(read_text(file).split("\n"), claims_of(file), checkout.root)
        if file in rule_pages:
            text = show_examples(text, rule_pages[file], file.parent, command_line)
        if unknown := set(_PLACEHOLDER.findall(text)) - generators.keys():
            raise InputError(f"{file}: nothing generates {unknown.pop()!r}; use one of {', '.join(generators)}")
        write_atomically(
            out / file.relative_to(checkout.docs), _PLACEHOLDER.sub(lambda match: generators[match[1]](), text)
        )


def _catalogue(records: GpuRecords, scratch: Path, local_evidence: Path, report: Report) -> Catalogue:
    catalogue = Catalogue(records.by_kernel())
    for result in run_cases(_SMALL + _LARGE + _FUSED, scratch):
        if result.folder is None or result.status != "pass":
            raise ToolkitError(f"{result.case.name} fails its checks: {result.reason}")
        catalogue.add(result.folder)
    for path in folders_in(local_evidence) if local_evidence.is_dir() else ():
        try:
            folder = ResultFolder.open(path)
            folder.artifacts(), folder.gpu_records()
            catalogue.add(folder, is_local=True)
        except InputError as error:
            report(f"Leaving out a result folder: {error}")
    return catalogue


def _generators(
    checkout: Checkout, catalogue: Catalogue, records: GpuRecords, survey: tvm_tables.Survey
) -> dict[str, Callable[[], str]]:
    """What each `<!-- generated: NAME -->` in a page becomes."""
    source_map = read_source_map(checkout.docs / "source-map.toml")
    if problems := problems_in_installed_tvm(source_map["python"]):
        raise ToolkitError(f"{checkout.docs / 'source-map.toml'}: {'; '.join(problems)}")
    return {
        "evidence matrix": lambda: catalogue.matrix("evidence/"),
        "evidence matrix, beside its pages": lambda: catalogue.matrix(""),
        "large kernels": lambda: catalogue.listing([case.name for case in _LARGE]),
        "batched and fused kernels": lambda: catalogue.listing([case.name for case in _FUSED]),
        "your kernels": lambda: catalogue.listing(catalogue.local) if catalogue.local else "There were none.",
        "passes": lambda: tvm_tables.pass_tables(survey, checkout.docs / "passes.toml"),
        "our intrinsics": lambda: tvm_tables.our_intrinsic_tables(survey),
        "stock intrinsics": lambda: tvm_tables.stock_intrinsic_tables(survey),
        "ptx to sass": lambda: tvm_tables.ptx_to_sass_table(catalogue),
        "instructions": tvm_tables.instruction_table,
        "choices": tvm_tables.choice_table,
        "mma fragments": figures.mma_figures,
        "ldmatrix": figures.ldmatrix_figures,
        "wgmma fragment": figures.wgmma_figure,
        "swizzles": figures.swizzle_figures,
        "python sources": source_map["python"].table,
        "c++ sources": source_map["cpp"].table,
        "gpu matrix": records.section("matrix.jsonl", records.matrix_summary),
        "ladder": records.section("ladder.jsonl", partial(speed.ladder_plot, records)),
        **{f"rung {title}": partial(str, text) for title, text in speed.rung_sections(records).items()},
        "suite": records.section("bench.json", partial(speed.suite_table, records)),
        "other benchmarks": records.section("bench.json", partial(speed.other_benchmarks_table, records)),
        "baseline": records.section("baseline.jsonl", partial(speed.baseline_summary, records)),
        "layers": records.section("layers.jsonl", partial(speed.layers_summary, records)),
        "each layer": records.section("layers.jsonl", partial(speed.layers_table, records)),
        "cost model": records.section("tiles.jsonl", partial(speed.cost_model_table, records)),
        "time to evidence": records.section("time-to-evidence.jsonl", partial(speed.time_to_evidence_table, records)),
        "gpu passes": records.section("passes.jsonl", records.passes_table),
        "tensor pipe": records.section("tensor-pipe.jsonl", records.tensor_pipe_table),
        **walkthrough.SECTIONS,
        "rules": partial(rules.rule_table, checkout.docs),
        "example macros": partial(rules.macro_listing, checkout.docs),
        "executor instructions": executor.instruction_tables,
        "executor probes": lambda: executor.probe_summary(checkout.root / "tests" / "data" / "hopper_outputs.json.xz"),
        **profile.sections(checkout.root / "tests" / "data" / "nsight_counts.json.xz"),
    }


def _command_help(commands: CommandHelp) -> str:
    return markup.paragraphs(
        *(
            markup.paragraphs(
                f"### {name}",
                markup.text(summary),
                markup.table(
                    ("Option", "Meaning"), [(markup.code(flag), markup.text(meaning)) for flag, meaning in options]
                ),
            )
            for name, summary, options in commands
        )
    )
