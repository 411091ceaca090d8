"""`tltoolkit check`"""

from pathlib import Path
from typing import Any

import click

from tltoolkit.cli import findings, output, user_inputs
from tltoolkit.cli.findings import Ledger, fails, print_findings, tally
from tltoolkit.inputs import Input, Origin
from tltoolkit.inspection.checking import Checks
from tltoolkit.isa.launch_sizes import block_dims, sizes


@click.command()
@user_inputs.options
@click.option("--expect", metavar="I", multiple=True, help="An instruction that each file must have. Repeatable.")
@click.option("--forbid", metavar="I", multiple=True, help="An instruction that no file may have. Repeatable.")
@output.single_option("--block", metavar="X[,Y[,Z]]", help="The threads of a block, where the input does not say.")
@click.option("--strict", is_flag=True, help="Let warnings fail too.")
@findings.options
@output.json_option
def command(
    inputs: tuple[str, ...],
    arch: str,
    includes: tuple[str, ...],
    defines: tuple[str, ...],
    expect: tuple[str, ...],
    forbid: tuple[str, ...],
    block: str | None,
    strict: bool,
    sarif: Path | None,
    config: Path | None,
    as_json: bool,
) -> int:
    """Check kernels for hazards and for the instructions you expect.

    INPUT is as for inspect. I is a mnemonic and further dotted parts in any order, such as mma.sync.m16n8k16.
    """
    threads = None if block is None else block_dims(sizes(block, "block"))
    checks = Checks(expect, forbid, hazards=True, block=threads, strict=strict)
    ledger, batch = Ledger(config, sarif), user_inputs.Batch(inputs, arch, includes, defines)

    def check(user_input: Input) -> dict[str, Any]:
        name, checked = user_input.name, checks.apply(user_input)
        found = ledger.add(name, checked.findings)
        if not as_json:
            print_findings(name, found.findings, is_ptx=user_input.origin is Origin.PTX)
            for note in checked.notes:
                click.echo(output.printable(f"{name}: note: {note}"))
        if undecided := checked.undecided:
            batch.fail(undecided)
        status = "fail" if fails(found, strict=strict) else "undecided" if undecided else "pass"
        return {"file": name, "status": status, "undecided": checked.open_questions, "notes": checked.notes}

    files = list(batch.map(check))
    ledger.write_sarif(list(map(output.one_line, batch.errors)))
    if as_json:
        output.print_json(**ledger.json_fields(), files=files, **batch.json_fields())
    elif files:
        unchecked = f"; {output.counted(len(batch.errors), 'input')} could not be checked" if batch.errors else ""
        click.echo(f"{tally(*ledger.files)} in {output.counted(len(files), 'file')}{unchecked}.")
    return batch.exit_code(output.exit_code(each["status"] for each in files))
