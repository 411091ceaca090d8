"""The command line: one thin module per command."""

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from tltoolkit import __version__
from tltoolkit.cli import bench, docs, mre, run, verify
from tltoolkit.cli.output import fail
from tltoolkit.errors import InputError, ToolkitError

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
app.command("mre")(mre.command)
app.command("run")(run.command)
app.command("bench")(bench.command)
app.command("verify")(verify.command)
app.add_typer(docs.app, name="docs")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Show and prove how a matrix multiply becomes NVIDIA Tensor Core instructions."""
    if version:
        typer.echo(f"tltoolkit {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        code = app(arguments, prog_name="tltoolkit", standalone_mode=False)
    except ToolkitError as error:
        code = fail(error, as_json="--json" in arguments)
    except Exception as error:
        # Typer's usage errors have no public base class across its versions.
        if not hasattr(error, "format_message"):
            raise
        code = fail(InputError(f"{error.format_message().rstrip('.')}; see --help"), as_json="--json" in arguments)
    sys.exit(code or 0)
