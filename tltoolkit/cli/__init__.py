"""The command line: one thin module per command."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from tltoolkit import __version__
from tltoolkit.cli.output import fail
from tltoolkit.errors import InputError, ToolkitError

COMMANDS = ("mre", "inspect", "check", "trace", "sim", "run", "bench", "verify", "docs")
"""Each is a module here, with a Click `command` that returns the exit code."""


class _LazyGroup(click.Group):
    """Loads only the command that runs: all together take longer than `check` has for its whole job."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group(cls=_LazyGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s", help="Print the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Show and prove how a matrix multiply becomes NVIDIA Tensor Core instructions."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def _collect_less_garbage() -> None:
    """Modules and parsed PTX are many objects that live to the end. Searching them for cycles is time lost."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:
        arguments = sys.argv[1:]
        _collect_less_garbage()
    arguments = list(arguments)
    try:
        code = app(arguments, prog_name="tltoolkit", standalone_mode=False)
    except ToolkitError as error:
        code = fail(error, as_json="--json" in arguments)
    except click.ClickException as error:
        code = fail(InputError(f"{error.format_message().rstrip('.')}; see --help"), as_json="--json" in arguments)
    except click.Abort:
        code = 128 + signal.SIGINT
    sys.exit(code or 0)
