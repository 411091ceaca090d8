"""The commands, their options and their output, as data for the docs."""

import inspect
import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout

import click

from tltoolkit.cli import app, main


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


def transcript(arguments: Sequence[str]) -> tuple[int, str]:
    """Run a command in this process. Gives its exit code, and what it printed on both streams."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            main(arguments)
    except SystemExit as ending:
        return int(ending.code or 0), click.unstyle(printed.getvalue())
