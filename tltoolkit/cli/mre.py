"""`tltoolkit mre`"""

from collections import Counter
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from tltoolkit.cli import output
from tltoolkit.errors import InputError
from tltoolkit.evidence.gpu_coverage import never_run
from tltoolkit.evidence.record import Verdict
from tltoolkit.evidence.report import REPORT, passed_unchecked
from tltoolkit.gemm.epilogue import NO_STEPS, EpilogueStep
from tltoolkit.isa.archs import ARCHS
from tltoolkit.kernels.hopper.tiles import MULTIPROCESSORS
from tltoolkit.mre import simulation
from tltoolkit.mre.cases import DEFAULT_SHAPES, Case, expand
from tltoolkit.mre.runner import Result, run_cases


@click.command()
@click.option("--arch", metavar="A", multiple=True, help=f"{', '.join(map(str, ARCHS))} or all (default). Repeatable.")
@click.option("--shape", metavar="MxNxK", multiple=True, help=f"Default: {' and '.join(DEFAULT_SHAPES)}. Repeatable.")
@click.option(
    "--dtype", metavar="T", multiple=True, help="f16 (default), bf16, tf32, s8, e4m3, e5m2 or all. Repeatable."
)
@click.option(
    "--acc-dtype", metavar="T", multiple=True, help="f32, f16 or s32. Default: f32, or s32 for s8. Repeatable."
)
@click.option(
    "--out-dtype", metavar="T", multiple=True, help="f32, f16, bf16 or s32. Default: as accumulated. Repeatable."
)
@click.option(
    "--layout", metavar="L", multiple=True, help="row.col (default), row.row, col.col, col.row or all. Repeatable."
)
@click.option(
    "--path",
    metavar="P",
    multiple=True,
    help="wmma, mma, wgmma, all (default: those of the architecture) or auto (the best). Repeatable.",
)
@click.option("--batch", metavar="B", multiple=True, help="Products in one launch. Default: 1. Repeatable.")
@click.option(
    "--epilogue",
    metavar="LIST",
    multiple=True,
    help=f"Steps after the sum, as in bias,relu: {', '.join(EpilogueStep)}. Default: {NO_STEPS}. Repeatable.",
)
@click.option(
    "--multiprocessors",
    metavar="N",
    multiple=True,
    help=f"Of the Hopper card that the pipelined kernel is planned for. Default: {MULTIPROCESSORS}. Repeatable.",
)
@click.option(
    "--out", metavar="DIR", type=output.PATH, default="evidence", help="Where the result folders go. Default: evidence."
)
@click.option("--jobs", metavar="N", type=click.IntRange(min=1), help="Parallel builds. Default: one per core.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option("--no-sim", is_flag=True, help="Do not run the kernels on the CPU. Their values then go unchecked.")
@output.json_option
def command(
    arch: tuple[str, ...],
    shape: tuple[str, ...],
    dtype: tuple[str, ...],
    acc_dtype: tuple[str, ...],
    out_dtype: tuple[str, ...],
    layout: tuple[str, ...],
    path: tuple[str, ...],
    batch: tuple[str, ...],
    epilogue: tuple[str, ...],
    multiprocessors: tuple[str, ...],
    out: Path,
    jobs: int | None,
    no_cache: bool,
    no_sim: bool,
    as_json: bool,
) -> int:
    """Build GEMMs through TVM, check their PTX and SASS, and run them on the CPU. Writes the evidence."""
    cases = expand(arch, shape, dtype, acc_dtype, out_dtype, layout, path, batch, epilogue, multiprocessors)
    with output.progress("Building", sum(not case.obstacle for case in cases)) as advance:
        results = run_cases(
            cases,
            out,
            jobs=jobs,
            use_cache=not no_cache,
            simulates=not no_sim,
            on_result=lambda each: advance(f"{each.status} {each.case.name}"),
        )
    summaries = [result.to_json() for result in results]
    if not any(result.folder for result in results):
        last = results[-1]
        what = f"{last.case.gemm.dtype} on {last.case.arch} with {last.case.path}"
        error = InputError(f"cannot build {what}: {last.reason}; choose another --arch, --path or type")
        return output.fail(error, as_json=as_json, results=summaries)
    notes = _unaffected_by_card(results) if multiprocessors else []
    if as_json:
        output.print_json(results=summaries, report=str(out / REPORT), **({"notes": notes} if notes else {}))
    else:
        _print(results, out, notes)
    return output.exit_code(result.status for result in results)


def _unaffected_by_card(results: list[Result]) -> list[str]:
    kernels = [each.folder.evidence.selection["kernel"] for each in results if each.folder]
    if not (others := len(kernels) - kernels.count("pipelined")):
        return []
    count = f"{others} of {output.counted(len(kernels), 'kernel')}"
    return [f"--multiprocessors changes only the pipelined Hopper kernel, so it has no effect on {count} here."]


def _further_columns(case: Case) -> dict[str, str]:
    """Each is shown only if some case has it."""
    batch = str(case.gemm.batch) if case.gemm.batch > 1 else ""
    return {"batch": batch, "epilogue": " ".join(case.gemm.epilogue), "SMs": str(case.multiprocessors or "")}


def _print(results: list[Result], out: Path, notes: list[str]) -> None:
    console = output.console()
    further = [
        name for name in _further_columns(results[0].case) if any(_further_columns(each.case)[name] for each in results)
    ]
    numbers = ("regs", "shared", "spills")
    table = output.table(
        "status", "target", "path", "shape", "in>sum>out", "layout", *further, *numbers, numbers=numbers
    )
    for result in results:
        _print_proof(console, result, out)
        case, used = result.case, result.folder.evidence.resources if result.folder else {}
        types = ">".join(map(str, (case.gemm.dtype, case.gemm.acc, case.gemm.out)))
        figures = (str(used.get(key, "")) for key in ("registers", "shared_bytes", "spill_store_bytes"))
        spec = (case.path.target(case.arch), case.path, str(case.gemm.shape), types, case.gemm.layout)
        table.add_row(
            output.status_text(result.status), *spec, *(_further_columns(case)[name] for name in further), *figures
        )
    console.print(table)
    for sentence in (*notes, *never_run(str(result.case.arch) for result in results if result.folder)):
        console.print(sentence, style="yellow", soft_wrap=True)
    counts = Counter(result.status for result in results)
    tally = f"{counts['pass']} passed, {counts['fail']} failed, {counts['unsupported']} unsupported"
    if any(passed_unchecked(result.folder.evidence) for result in results if result.folder):
        tally += ", but no value was checked (--no-sim)"
    console.print(f"\n{tally}. Report: {output.printable(str(out / REPORT))}", soft_wrap=True)


def _print_proof(console: Console, result: Result, out: Path) -> None:
    """The first line that proves each check, and everything about those that did not pass."""
    console.print(output.status_text(result.status), Text(result.case.name, style="bold"))
    if not result.folder or result.case.path == "wgmma":
        console.print(
            f"  {result.folder.evidence.selection['why'] if result.folder else result.reason}", soft_wrap=True
        )
    for check in result.folder.evidence.checks if result.folder else ():
        if check.status is not Verdict.PASSED:
            style = "red" if check.status is Verdict.FAILED else "yellow"
            detail = "\n".join(map(output.printable, check.detail.expandtabs().split("\n")))
            console.print(f"  {check.name} {check.status}: {detail}", style=style, soft_wrap=True)
        elif check.name == simulation.CHECK:
            console.print(Text("  on the CPU".ljust(19), style="dim"), check.detail, soft_wrap=True)
        for line in check.lines[:1]:
            place = Text(f"  {line.file}:{line.line}".ljust(19), style="dim")
            console.print(place, line.text, no_wrap=True, overflow="ellipsis", width=min(console.width, 140))
    if result.folder and result.folder.path.parent != out:
        kept = f"  The folder of the build that passed is kept. This one is in {result.folder.path}"
        console.print(output.printable(kept), style="yellow", soft_wrap=True)
    console.print()
