"""What `run` and `bench` share: their argument, their table and their exit code."""

from pathlib import Path

import click

from tltoolkit.cli import output
from tltoolkit.evidence.folder import find_folders
from tltoolkit.gpu.jobs import JobKind, run_on_gpu

folders_argument = click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=output.PATH)


def report(kind: JobKind, paths: tuple[Path, ...], *, as_json: bool) -> int:
    folders = find_folders(paths)
    with output.progress("Running", len(folders)) as advance:
        records = run_on_gpu(
            kind, folders, on_record=lambda folder, record: advance(f"{record['status']} {folder.path.name}")
        )
    if as_json:
        output.print_json(
            results=[{"dir": str(folder.path), **record} for folder, record in zip(folders, records, strict=True)]
        )
    else:
        table = output.table("status", "kernel", "result")
        for folder, record in zip(folders, records, strict=True):
            texts = map(output.printable, (folder.path.name, " ".join(record["reason"].split())))
            table.add_row(output.status_text(record["status"]), *texts)
        output.console().print(table, f"\nOn {records[0]['card']['name']}.")
    return output.exit_code(record["status"] for record in records)
