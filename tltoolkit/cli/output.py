"""How commands print. Results go to standard output; progress and errors go to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.evidence import SCHEMA

if TYPE_CHECKING:  # Rich loads on first use: it would take a third of the time that `check` has
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
PATH = click.Path(path_type=Path, readable=False)

_STYLES = {"pass": "green", "fail": "bold red", "unsupported": "yellow", "undecided": "yellow"}
_LONG_SWEEP = 8
_UNWRAPPED = 250


def single_option(*names: str, default: object = None, **attributes: Any) -> Callable[[Command], Command]:
    """An option that people would repeat to get each value, and that takes only one. Click would keep the last."""

    def only(_context: click.Context, _option: click.Parameter, values: tuple[object, ...]) -> object:
        if len(set(values)) > 1:
            raise InputError(f"{names[0]} takes one value here; run the command once for each")
        return values[0] if values else default

    return click.option(*names, multiple=True, callback=only, **attributes)


def console() -> "Console":
    """Names and source text are never read as markup, and a pipe gets unwrapped lines."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _UNWRAPPED)


def status_text(status: str) -> "Text":
    from rich.text import Text

    return Text(status, style=_STYLES[status])


def table(*columns: str, numbers: tuple[str, ...] = ()) -> "Table":
    from rich import box
    from rich.table import Table

    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    for name in columns:
        result.add_column(name, justify="right" if name in numbers else "left", overflow="fold")
    return result


def printable(text: str) -> str:
    """A name from a user's file cannot move the cursor, or fail to encode."""
    return text if text.isprintable() else "".join(each if each.isprintable() else "\ufffd" for each in text)


def styled(text: str, **style: Any) -> str:
    return click.style(printable(text), **style)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def one_line(error: ToolkitError) -> str:
    return printable(" ".join(str(error).split()))


def error_fields(errors: Iterable[ToolkitError]) -> dict[str, Any]:
    """The JSON keys of a command that goes on after an error. Empty if there was none."""
    messages = list(map(one_line, errors))
    return {"error": messages[0], "errors": messages} if messages else {}


def exit_code(statuses: Iterable[str]) -> int:
    """1 if anything failed, else 3 if anything is undecided, else 0."""
    present = set(statuses)
    return ToolkitError.exit_code if "fail" in present else UndecidedError.exit_code if "undecided" in present else 0


def print_json(**fields: Any) -> None:
    click.echo(json.dumps({"schema": SCHEMA, **fields}, indent=2))


def fail(error: ToolkitError, *, as_json: bool, **fields: Any) -> int:
    """Report an error on one line, and return its exit code."""
    message = one_line(error)
    click.echo(f"tltoolkit: {message}", err=True)
    if as_json:
        print_json(error=message, **fields)
    return error.exit_code


@contextmanager
def progress(verb: str, total: int) -> Iterator[Callable[[str], None]]:
    """Yields the function to call with each finished item: a bar on a terminal, else a line each in long sweeps."""
    if not sys.stderr.isatty():
        counter = iter(range(1, total + 1))

        def tell(name: str) -> None:
            if total > _LONG_SWEEP:
                click.echo(f"[{next(counter)}/{total}] {printable(name)}", err=True)

        yield tell
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        verb,
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda name: bar.update(task, advance=1, description=printable(name))
