"""`tltoolkit sim`"""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from click.core import ParameterSource

from tltoolkit import ptx
from tltoolkit.cli import findings, output, run_options
from tltoolkit.cli.findings import Ledger, fails, print_findings, tally
from tltoolkit.cli.sim_arguments import read_argument
from tltoolkit.cli.sim_profile import print_profile
from tltoolkit.emulation.saved_launch import SavedLaunch, find_saved
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.evidence.folder import PTX, ResultFolder, locate_folders
from tltoolkit.files import read_text, write_atomically
from tltoolkit.findings import Finding
from tltoolkit.findings.acceptance import Sorted
from tltoolkit.inputs.formats import SUFFIXES, FileKind
from tltoolkit.inspection.simulating import simulate
from tltoolkit.isa.arrays import Array
from tltoolkit.isa.launch_sizes import sizes
from tltoolkit.mre.cpu_gemm import run_gemm
from tltoolkit.sim.options import MAX_STEPS, RunOptions
from tltoolkit.sim.profile import ProfileRow
from tltoolkit.sim.running import Simulation, found_before

_MOST_PRODUCTS_IN_FULL = 2**32
_MOST_PRODUCTS_IN_FEWER_STEPS = 2**28
"""Under a `--max-steps` below the default."""


class _Run(NamedTuple):
    """A run, before any of its findings is accepted."""

    file: str
    findings: Sequence[Finding]
    account: str
    """What ran, or why it could not go on."""
    is_complete: bool
    is_wrong: bool = False
    folder: Path | None = None
    printed: str = ""
    profile: Sequence[ProfileRow] = ()


@click.command()
@click.argument("source", metavar="DIR|FILE")
@click.option("--grid", metavar="G", help="Blocks, such as 8 or 2,2. Needed with FILE.")
@click.option("--block", metavar="B", help="Threads of a block, such as 128 or 128,2. Needed with FILE.")
@output.single_option("--kernel", metavar="NAME", help="Which kernel, if the file has several.")
@click.option("--cluster", metavar="C", help="Blocks of a cluster. Default: as the kernel requires, or 1.")
@click.option("--shared", metavar="BYTES", type=int, help="Dynamic shared memory.")
@output.single_option("--arch", metavar="A", help="Whose limits the launch must keep. Default: the PTX's own target.")
@click.option(
    "--arg",
    "arguments",
    metavar="X",
    multiple=True,
    help="The next argument: A.npy, a scalar such as i64:512, or tensormap:A.npy,box=64x64,swizzle=128. Repeatable.",
)
@click.option("--save", metavar="DIR", type=output.PATH, help="Write the buffer of argument N to DIR/argN.npy.")
@click.option(
    "--max-steps", metavar="N", type=int, default=MAX_STEPS, help=f"Give up after N instructions. Default: {MAX_STEPS}."
)
@run_options.schedules
@run_options.seed
@run_options.profile
@findings.options
@output.json_option
def command(
    source: str,
    arguments: tuple[str, ...],
    save: Path | None,
    max_steps: int,
    schedules: int | None,
    seed: int,
    profile: bool,
    sarif: Path | None,
    config: Path | None,
    as_json: bool,
    **launch: Any,
) -> int:
    """Run a kernel on the CPU, and report races and faults.

    DIR is a result folder, or a folder of them: each is compared with NumPy. It may also be what `emulate` has left
    of a failing launch. FILE is PTX.
    """
    ledger, options = Ledger(config, sarif), RunOptions(max_steps, schedules, seed, profile)
    runs: list[_Run] = []
    broken: list[InputError] = []
    if os.path.isdir(source):  # noqa: PTH112  (Path raises on a long name)
        if given := [f"--{name}" for name, value in {**launch, "arg": arguments or None}.items() if value is not None]:
            raise InputError(f"a result folder has its own launch, so drop {given[0]}, or give its {PTX} instead")
        folders = find_saved(Path(source)) or locate_folders([Path(source)])
        with output.progress("Running", len(folders)) as advance:
            for path in folders:
                target = save / path.name if save and folders[1:] else save
                try:
                    if find_saved(path):
                        runs.append(_replay(path, target, options))
                    else:
                        runs.append(_run_folder(ResultFolder.open(path), target, options))
                except InputError as error:
                    broken.append(error if str(path) in str(error) else InputError(f"{path}: {error}"))
                advance(path.name)
    else:
        with redirect_stdout(io.StringIO()) as printed:
            runs.append(_run_file(source, arguments, save, options, launch)._replace(printed=printed.getvalue()))
    results = [_judge(run, ledger.add(run.file, run.findings)) for run in runs]
    undecided = [
        UndecidedError(f"{each['file']}: {each['reason']}") for each in results if each["status"] == "undecided"
    ]
    ledger.write_sarif([output.one_line(each) for each in (*broken, *undecided)])
    if as_json:
        counts = (
            {"profile": [{"file": run.file, **vars(row)} for run in runs for row in run.profile]} if profile else {}
        )
        output.print_json(**ledger.json_fields(), results=results, **counts, **output.error_fields(broken))
    else:
        for run, result, found in zip(runs, results, ledger.files, strict=True):
            for line in result.get("printed", "").splitlines():
                click.echo(output.printable(line.expandtabs()))
            print_profile(run.profile)
            print_findings(
                found.file, found.findings, is_ptx=SUFFIXES.get(Path(found.file).suffix.lower()) in (None, FileKind.PTX)
            )
            summary = tally(found) if result["status"] == "undecided" else result["reason"]
            click.echo(output.printable(f"{result['status']} {result.get('dir', found.file)}: {summary}"))
    for each in (*undecided, *broken):
        output.fail(each, as_json=False)
    return InputError.exit_code if broken else output.exit_code(each["status"] for each in results)


def _judge(run: _Run, found: Sorted) -> dict[str, str]:
    """A run that an accepted fault has stopped is no pass: the rest of the kernel never ran."""
    status = "fail" if run.is_wrong or fails(found) else "pass" if run.is_complete else "undecided"
    folder = {"dir": str(run.folder)} if run.folder else {}
    printed = {"printed": run.printed} if run.printed else {}
    return {**folder, "file": run.file, "status": status, "reason": f"{run.account}; {tally(found)}", **printed}


def _unfinished(file: str, error: UndecidedError, folder: Path | None = None) -> _Run:
    return _Run(file, found_before(error), str(error), is_complete=False, folder=folder)


def _run_folder(folder: ResultFolder, save: Path | None, options: RunOptions) -> _Run:
    """The PTX is taken as it now is, so that one can try what deleting a fence does."""
    file, plan, gemm = folder.path / PTX, folder.launch_plan(), folder.evidence.gemm
    most_in_full = _MOST_PRODUCTS_IN_FULL if options.max_steps >= MAX_STEPS else _MOST_PRODUCTS_IN_FEWER_STEPS
    tiles = folder.evidence.selection["tiles"] if gemm.products > most_in_full else None
    try:
        run = run_gemm(gemm, ptx.parse(read_text(file), str(file)), plan, options, sampled_tiles=tiles)
    except UndecidedError as error:
        return _unfinished(str(file), error, folder.path)
    _save(dict(enumerate(run.buffers)), save)
    finished = run.simulation.finished
    values = run.wrong or (f"{run.closeness} on small integers" if finished else "no values")
    account, profile = f"ran {run.scope}: {values}, {_under(run.simulation)}", run.simulation.profile
    return _Run(str(file), run.findings, account, finished, bool(run.wrong), folder.path, profile=profile)


def _replay(folder: Path, save: Path | None, options: RunOptions) -> _Run:
    """An option that is not on the command line is as it was under `emulate`."""
    saved, file, context = SavedLaunch(folder), str(folder / PTX), click.get_current_context()
    given = {
        name: value
        for name, value in vars(options).items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    with redirect_stdout(io.StringIO()) as printed:
        try:
            run = saved.run(replace(saved.request.options, **given))
        except UndecidedError as error:
            return _unfinished(file, error, folder)
    _save(run.buffers, save)
    account = f"{saved.request.scope} {_ending(run)}"
    return _Run(file, run.findings, account, run.finished, False, folder, printed.getvalue(), run.profile)


def _run_file(file: str, texts: Sequence[str], save: Path | None, options: RunOptions, launch: dict[str, Any]) -> _Run:
    if file != "-" and not os.path.lexists(file):
        raise InputError(f"{file} does not exist; give a PTX file or a result folder")
    if missing := [f"--{name}" for name in ("grid", "block") if launch[name] is None]:
        raise InputError(f"running a file needs {' and '.join(missing)}")
    grid, block, cluster = (launch[name] and sizes(launch[name], name) for name in ("grid", "block", "cluster"))
    read = [read_argument(each) for each in texts]
    for position, (_, path) in enumerate(read):
        target = save / f"arg{position}.npy" if save and path else None
        if target and os.path.exists(target) and any(each and each.samefile(target) for _, each in read):  # noqa: PTH110
            raise InputError(f"--save would overwrite the input {target}; choose another folder")
    try:
        arguments = [argument for argument, _ in read]
        given = {
            "cluster": cluster,
            "shared_bytes": launch["shared"],
            "kernel": launch["kernel"],
            "arch": launch["arch"],
        }
        run = simulate(Path(file), arguments, grid=grid, block=block, **given, **vars(options))
    except UndecidedError as error:
        return _unfinished(file, error)
    _save(run.buffers, save)
    return _Run(file, run.findings, _ending(run), run.finished, profile=run.profile)


def _ending(run: Simulation) -> str:
    return f"{'ran to its end' if run.finished else 'stopped at a fault'} in {run.steps} steps, {_under(run)}"


def _under(run: Simulation) -> str:
    return f"under {'the first of ' * (run.schedules.tried > 1)}{run.schedules}"


def _save(buffers: Mapping[int, Array], folder: Path | None) -> None:
    for position, array in buffers.items() if folder else ():
        content = io.BytesIO()
        np.save(
            content,
            array if array.dtype.kind in "biufcV" and array.dtype.isbuiltin != 2 else array.view(f"V{array.itemsize}"),
        )
        try:
            write_atomically(Path(folder or "", f"arg{position}.npy"), content.getvalue())
        except OSError as error:
            raise InputError(
                f"cannot write to {folder} ({error.strerror}); choose another folder with --save"
            ) from None
