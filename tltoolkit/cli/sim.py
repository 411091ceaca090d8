"""`tltoolkit sim`"""

import io
import os
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import click
import numpy as np

from tltoolkit import ptx
from tltoolkit.cli import output
from tltoolkit.cli.findings import findings_json, print_findings, tally, verdict
from tltoolkit.cli.sim_arguments import read_argument, sizes
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.evidence.folder import PTX, ResultFolder, locate_folders
from tltoolkit.files import read_text, write_atomically
from tltoolkit.findings import Finding
from tltoolkit.inspection.simulating import simulate
from tltoolkit.isa.arrays import Array
from tltoolkit.mre.cpu_gemm import run_gemm
from tltoolkit.sim.launch import MAX_STEPS
from tltoolkit.sim.running import UnfinishedError

_MOST_PRODUCTS_IN_FULL = 2**28
Outcome = tuple[dict[str, Any], Sequence[Finding]]


@click.command()
@click.argument("source", metavar="DIR|FILE")
@click.option("--grid", metavar="G", help="Blocks, such as 8 or 2,2. Needed with FILE.")
@click.option("--block", metavar="B", help="Threads of a block, such as 128 or 128,2. Needed with FILE.")
@output.single_option("--kernel", metavar="NAME", help="Which kernel, if the file has several.")
@click.option("--cluster", metavar="C", help="Blocks of a cluster. Default: as the kernel requires, or 1.")
@click.option("--shared", metavar="BYTES", type=int, help="Dynamic shared memory.")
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
@output.json_option
def command(
    source: str, arguments: tuple[str, ...], save: Path | None, max_steps: int, as_json: bool, **launch: Any
) -> int:
    """Run a kernel on the CPU, and report races and faults.

    DIR is a result folder, or a folder of them: each is compared with NumPy. FILE is PTX.
    """
    outcomes: list[Outcome] = []
    broken: list[InputError] = []
    if os.path.isdir(source):  # noqa: PTH112  (Path raises on a long name)
        if given := [f"--{name}" for name, value in {**launch, "arg": arguments or None}.items() if value is not None]:
            raise InputError(f"a result folder has its own launch, so drop {given[0]}, or give its {PTX} instead")
        folders = locate_folders([Path(source)])
        with output.progress("Running", len(folders)) as advance:
            for path in folders:
                target = save / path.name if save and folders[1:] else save
                try:
                    outcomes.append(_run_folder(ResultFolder.open(path), target, max_steps))
                except InputError as error:
                    broken.append(error if str(path) in str(error) else InputError(f"{path}: {error}"))
                advance(path.name)
    else:
        outcomes.append(_run_file(source, arguments, save, max_steps, launch))
    if as_json:
        findings = [each for result, found in outcomes for each in findings_json(result["file"], found)]
        messages = list(map(output.one_line, broken))
        errors = {"error": messages[0], "errors": messages} if broken else {}
        output.print_json(findings=findings, results=[result for result, _ in outcomes], **errors)
    for result, found in outcomes:
        if result["status"] == "undecided":
            output.fail(UndecidedError(f"{result['file']}: {result['reason']}"), as_json=False)
        if not as_json:
            print_findings(result["file"], found)
            line = f"{result['status']} {result.get('dir', result['file'])}: "
            click.echo(output.printable(line + (tally(found) if result["status"] == "undecided" else result["reason"])))
    for each in broken:
        output.fail(each, as_json=False)
    return InputError.exit_code if broken else output.exit_code(result["status"] for result, _ in outcomes)


def _unfinished(file: str, error: UndecidedError) -> Outcome:
    found = error.findings if isinstance(error, UnfinishedError) else ()
    return {"file": file, "status": "fail" if verdict(found) else "undecided", "reason": str(error)}, found


def _run_folder(folder: ResultFolder, save: Path | None, max_steps: int) -> Outcome:
    """The PTX is taken as it now is, so that one can try what deleting a fence does."""
    file, plan, gemm = folder.path / PTX, folder.launch_plan(), folder.evidence.gemm
    tiles = folder.evidence.selection["tiles"] if prod(gemm.shape) > _MOST_PRODUCTS_IN_FULL else None
    try:
        run = run_gemm(gemm, ptx.parse(read_text(file), str(file)), plan, max_steps, sampled_tiles=tiles)
    except UndecidedError as error:
        result, found = _unfinished(str(file), error)
    else:
        _save(dict(enumerate(run.buffers)), save)
        found, status = run.findings, "fail" if run.wrong or verdict(run.findings) else "pass"
        values = run.wrong or ("no values" if not run.finished else "exact on small integers")
        result = {"file": str(file), "status": status, "reason": f"ran {run.scope}: {values}; {tally(found)}"}
    return {"dir": str(folder.path), **result}, found


def _run_file(file: str, texts: Sequence[str], save: Path | None, max_steps: int, launch: dict[str, Any]) -> Outcome:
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
        options = {"cluster": cluster, "shared_bytes": launch["shared"], "kernel": launch["kernel"]}
        run = simulate(Path(file), arguments, grid=grid, block=block, max_steps=max_steps, **options)
    except UndecidedError as error:
        return _unfinished(file, error)
    _save(run.buffers, save)
    reason = f"{'ran to its end' if run.finished else 'stopped'} in {run.steps} steps; {tally(run.findings)}"
    return {"file": file, "status": "fail" if verdict(run.findings) else "pass", "reason": reason}, run.findings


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
