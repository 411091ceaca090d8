"""The commands and their options, as data for the docs."""

from collections.abc import Iterator
from typing import Any

import typer

from tltoolkit.cli import app


def option_tables(group: Any = None, prefix: str = "") -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """For each command: its name, its summary, and each argument with its help."""
    group = group or typer.main.get_command(app)
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from option_tables(command, f"{name} ")
            continue
        options = [
            (
                " ".join(filter(None, [each.opts[0] if each.param_type_name == "option" else "", each.metavar])),
                each.help,
            )
            for each in command.params
        ]
        yield prefix + name, command.help, options
