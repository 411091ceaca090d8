"""The commands and their options, as data for the docs."""

import inspect
from collections.abc import Iterator

import click

from tltoolkit.cli import app


def option_tables(group: click.Group = app, prefix: str = "") -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """For each command: its name with its arguments, its description, and each option with its help."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from option_tables(command, f"{name} ")
        elif command:
            arguments = [str(each.metavar) for each in command.params if isinstance(each, click.Argument)]
            options = [
                (" ".join(filter(None, [each.opts[0], each.metavar])), each.help or "")
                for each in command.params
                if isinstance(each, click.Option)
            ]
            yield " ".join([prefix + name, *arguments]), " ".join(inspect.cleandoc(command.help or "").split()), options
