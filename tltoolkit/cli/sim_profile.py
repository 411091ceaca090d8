"""The table of `sim --profile`."""

from collections.abc import Sequence
from itertools import groupby

import click

from tltoolkit.cli import output
from tltoolkit.ptx.names import readable_name
from tltoolkit.sim.profile import ProfileRow

_UNITS = {"shared": "wavefronts", "global": "sectors"}
_FAMILIES = {
    "wgmma": "wgmma",
    "wmma": "wmma loads and stores",
    "cp.async.bulk": "TMA and bulk copies",
    "cp.reduce": "TMA and bulk copies",
    "tensormap": "changes to tensor maps",
    "st.async": "st.async",
}


def print_profile(profile: Sequence[ProfileRow]) -> None:
    """For each kernel a table, and what was not counted."""
    for kernel, group in groupby(profile, key=lambda row: row.kernel):
        rows = list(group)
        click.echo(output.styled(f"Profile of {readable_name(kernel)}", bold=True))
        numbers = ("Requests", "Count", "Per request", "Least", "Times least")
        table = output.table("Line", "Instruction", "Counts", *numbers, numbers=numbers)
        for row in rows:
            if row.space:
                called = f" from {row.callers[-1]}" if row.callers else ""
                cells = (
                    *((row.source or f"PTX {row.line}") + called, row.opcode, _UNITS[row.space]),
                    *(row.requests, row.count, f"{row.count / row.requests:.1f}"),
                    *(row.least, f"{row.count / row.least:.1f}"),
                )
                table.add_row(*(output.printable(str(each)) for each in cells))
        if table.rows:
            output.console().print(table)
        if uncounted := dict.fromkeys(_family(row.opcode) for row in rows if not row.space):
            click.echo(f"Not counted: {'; '.join(uncounted)}")
        click.echo()


def _family(opcode: str) -> str:
    rest = "local memory" if ".local" in opcode else "local memory or another block's shared memory"
    return next((name for start, name in _FAMILIES.items() if opcode.startswith(start)), rest)
