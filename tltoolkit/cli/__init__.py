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
from tltoolkit.cli.streams import OutputLost, guard_streams
from tltoolkit.errors import InputError, ToolkitError, missing_package

COMMANDS = ("mre", "inspect", "check", "trace", "sim", "emulate", "run", "bench", "verify", "docs")
"""Each is a module here, with a Click `command` that returns the exit code."""


class _LazyGroup(click.Group):
    """Loads only the command that runs: all together take longer than `check` has for its whole job."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        try:
            return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None
        except ModuleNotFoundError as missing:
            return _unavailable(cmd_name, missing_package(missing))


def _unavailable(name: str, error: ToolkitError) -> click.Command:
    """Stands in for a command that cannot be loaded, so that --help still lists the others."""

    def refuse() -> NoReturn:
        raise error

    any_arguments = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, any_arguments, refuse, help=str(error), add_help_option=False)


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


def _run(arguments: list[str]) -> int:
    error: ToolkitError
    try:
        return app(arguments, prog_name="tltoolkit", standalone_mode=False) or 0
    except ToolkitError as raised:
        error = raised
    except ModuleNotFoundError as missing:
        error = missing_package(missing)
    except click.ClickException as misuse:
        error = InputError(f"{misuse.format_message().rstrip('.')}; see --help")
    except click.Abort:
        return 128 + signal.SIGINT
    return fail(error, as_json="--json" in arguments)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Without `arguments`, the process is taken to be ours."""
    if arguments is None:
        arguments = sys.argv[1:]
        _collect_less_garbage()
        guard_streams()
    try:
        code = _run(list(arguments))
        sys.stdout.flush()
    except OutputLost as lost:
        code = 128 + signal.SIGPIPE if lost.is_reader_gone else fail(InputError(str(lost)), as_json=False)
    sys.exit(code)
