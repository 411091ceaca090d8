"""`tltoolkit emulate`"""

import os
import sys
from pathlib import Path

import click

from tltoolkit.cli import findings, output, run_options
from tltoolkit.cli.emulate_summary import print_summary, problems, report_fields
from tltoolkit.cli.findings import Ledger, holds_something_else
from tltoolkit.emulation.settings import Settings
from tltoolkit.emulation.supervisor import supervise
from tltoolkit.errors import InputError
from tltoolkit.evidence import SCHEMA
from tltoolkit.files import cache_root, json_text
from tltoolkit.isa.archs import parse_arch
from tltoolkit.sim.options import MAX_STEPS, MOST_MULTIPROCESSORS, RunOptions

_OUT = "emulate-failures"


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
@output.single_option("--arch", metavar="A", default="sm_90", help="The GPU to stand in for. Default: sm_90.")
@click.option(
    "--multiprocessors",
    metavar="N",
    type=click.IntRange(1, MOST_MULTIPROCESSORS),
    help="How many it has. Default: as a common card of that architecture.",
)
@output.single_option(
    "--out", metavar="DIR", type=output.PATH, help=f"Where each failing launch leaves a folder. Default: {_OUT}."
)
@output.single_option("--report", metavar="FILE", type=output.PATH, help="Write launches and findings to FILE as JSON.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--max-steps",
    metavar="N",
    type=int,
    default=MAX_STEPS,
    help=f"Give a launch up after N instructions. Default: {MAX_STEPS}.",
)
@run_options.schedules
@run_options.seed
@click.option(
    "--autotune",
    metavar="N",
    type=click.IntRange(1),
    help="Check at most N of an autotuner's configurations. Default: all.",
)
@run_options.profile
@findings.options
def command(
    program: tuple[str, ...],
    arch: str,
    multiprocessors: int | None,
    out: Path | None,
    report: Path | None,
    strict: bool,
    max_steps: int,
    schedules: int | None,
    seed: int,
    autotune: int | None,
    profile: bool,
    sarif: Path | None,
    config: Path | None,
) -> int:
    """Run a Triton, TileLang or TVM program with the CPU executor as its GPU.

    COMMAND is any that runs Python, such as `pytest tests/` or `other-venv/bin/python train.py`.
    """
    if not program:
        raise InputError("name the command to run, as in: tltoolkit emulate -- pytest tests/")
    ledger, card, out = Ledger(config, sarif), parse_arch(arch), (out or Path(_OUT)).absolute()
    ledger.acceptances.sort(".", ())  # a broken list is refused now, not at the first finding
    _require_writable(out, "--out", is_folder=True)
    for path, option in ((report, "--report"), (sarif, "--sarif")):
        _require_writable(path, option, is_folder=False)
    settings = Settings(
        card,
        multiprocessors or card.card.multiprocessors,
        RunOptions(max_steps, schedules, seed, profile),
        out,
        strict,
        config and config.absolute(),
        autotune,
        cache_root().absolute() / "emulate-1",
        tuple(each for each in sys.path if os.path.isdir(Path(each, "nvidia"))),  # noqa: PTH112
    )
    outcome = supervise(program, settings, lambda line: click.echo(output.printable(line), err=True))
    print_summary(outcome, settings)
    ledger.files += [each.found for each in outcome.distinct_findings()]
    ledger.write_sarif(problems(outcome))
    if report:
        try:
            report.parent.mkdir(parents=True, exist_ok=True)
            fields = {"schema": SCHEMA, **ledger.json_fields(), **report_fields(outcome, has_profile=profile)}
            report.write_text(json_text(fields))
        except OSError as error:
            raise InputError(f"cannot write {report} ({error.strerror}); give --report another file") from None
    return outcome.exit_code


def _require_writable(path: Path | None, option: str, *, is_folder: bool) -> None:
    """Before the run, which may take hours."""
    if path is None:
        return
    if str(path) == "-":
        raise InputError(f"{option} needs a file, since standard output is the command's")
    existing = next(each for each in (path.absolute(), *path.absolute().parents) if os.path.exists(each))  # noqa: PTH110
    if existing.is_dir() != (is_folder or existing != path.absolute()):
        raise InputError(f"{option} cannot use {path}: {existing} is {'a' if existing.is_dir() else 'no'} folder")
    if not is_folder and holds_something_else(path):
        raise InputError(f"{option} would overwrite {path}, which is no JSON; give it another name")
    if not is_folder and not os.access(existing, os.W_OK):
        raise InputError(f"{option} cannot use {path}: {existing} is not writable")
