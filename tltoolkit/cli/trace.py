"""`tltoolkit trace`"""

import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.console import Console
from rich.text import Text

from tltoolkit.cli import output
from tltoolkit.errors import InputError
from tltoolkit.isa.archs import parse_target

if TYPE_CHECKING:
    from tltoolkit.tracing.record import Listing, Pass, Trace

_EXCERPT_LINES = 4
_EXCERPT_WIDTH = 120
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


@click.command()
@click.argument("subject", metavar="FILE.py[:NAME]")
@output.single_option("--arch", metavar="A", required=True, help="The target, such as sm_89, sm_90a or sm_120.")
@click.option("--out", metavar="FILE", type=output.PATH, help="Where the HTML page goes. Default: trace.html.")
@click.option("--full", is_flag=True, help="Print whole diffs and listings, not excerpts.")
@output.single_option(
    "--pipeline", metavar="P", help="A registered pipeline, such as TVM's s_tir or tirx. Default: ours."
)
@click.option(
    "--config",
    metavar="KEY=VALUE",
    multiple=True,
    help="A PassContext option, such as tirx.disable_cse_tir=true. Repeatable.",
)
@output.json_option
def command(
    subject: str, arch: str, out: Path | None, full: bool, pipeline: str | None, config: tuple[str, ...], as_json: bool
) -> int:
    """Lower a TVM function or module pass by pass, and say why it has no Tensor Cores.

    FILE.py is run. NAME is a PrimFunc, IRModule or Schedule in it, or a function that returns one.
    """
    from tltoolkit.tracing.page import page_path, write_page
    from tltoolkit.tracing.runner import Request, take_trace

    request = Request(subject, parse_target(arch), pipeline, dict(map(_option, config)))
    page = page_path(out)
    trace = take_trace(request)
    try:
        write_page(trace, page)
    except InputError as error:
        if not as_json:
            _print(trace, full)
        return output.fail(error, as_json=as_json, **trace.to_json())
    if as_json:
        output.print_json(**trace.to_json(), report=str(page))
    else:
        _print(trace, full)
        _say(output.console(), f"Report: {page}")
    return output.exit_code(["fail" if trace.failure else "pass"])


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = map(str.strip, text.partition("="))
    if not equals:
        raise InputError(f"--config {text!r} has no value; write KEY=VALUE, such as tirx.disable_cse_tir=true")
    with contextlib.suppress(ValueError):
        return key, json.loads(value.lower() if value.isalpha() else value)
    return key, value


def _say(console: Console, text: str, style: str = "", *, cut: bool = False) -> None:
    """Nothing in a user's source may steer the terminal."""
    line = Text("\n".join(map(output.printable, text.expandtabs().split("\n"))), style=style)
    if cut:
        line.truncate(min(console.width, _EXCERPT_WIDTH), overflow="ellipsis")
    console.print(line, soft_wrap=True)


def _heading(console: Console, state: str, seconds: float, text: str, style: str) -> None:
    _say(console, f"{state:<9} {f'{seconds * 1000:.1f} ms' if seconds else '':>10}  {text}", style)


def _print(trace: "Trace", full: bool) -> None:
    console, (source, *products) = output.console(), trace.listings.values()
    _print_listing(console, source, full)
    for each in trace.passes:
        _print_pass(console, each, full)
    for listing in products:
        _print_listing(console, listing, full)
    for level, why in trace.skipped.items():
        _heading(console, level.upper(), 0, f"skipped: {why}", "yellow")
    if failure := trace.failure:
        _heading(console, "failed", 0, failure.step, "bold red")
        _say(console, f"    {failure.message if full else failure.summary}", "red")
    console.print()
    _print_functions(console, trace)
    _say(console, trace.verdict, "bold green" if trace.tensor_cores else "bold yellow")
    for reason in trace.diagnosis.reasons:
        _say(console, f"  {reason.kind}: {reason.message}")
    if trace.diagnosis.suggestion:
        _say(console, trace.diagnosis.suggestion)


def _print_functions(console: Console, trace: "Trace") -> None:
    if trace.note:
        _say(console, trace.note)
    if trace.functions:
        table = output.table("Function", "Instruction, or why there is none")
        for column in table.columns:
            column.overflow = "fold"
        for each in trace.functions:
            said = Text(
                output.printable(each.instruction or f"none: {each.reason}"), "green" if each.instruction else ""
            )
            table.add_row(Text(output.printable(each.name)), said)
        console.print(table)
        console.print()


def _print_pass(console: Console, step: "Pass", full: bool) -> None:
    text = f"{step.name}  {step.size}".rstrip()
    if step.multiplies != step.multiplies_before:
        text += f"  Tensor Core multiplies: {step.multiplies_before} to {step.multiplies}"
    _heading(console, "changed" if step.changed else "unchanged", step.seconds, text, "bold" if step.changed else "dim")
    for line in step.diff.splitlines() if full else step.excerpt():
        _say(console, f"    {line}", _DIFF_STYLES.get(line[:1], ""), cut=not full)


def _print_listing(console: Console, listing: "Listing", full: bool) -> None:
    lines = listing.text.rstrip().split("\n")
    text = f"{listing.level.maker}  {len(lines)} lines  Tensor Core multiplies: {listing.multiplies}"
    _heading(console, listing.level.upper(), listing.seconds, text, "bold")
    if full:
        _say(console, "\n".join(lines))
    else:
        for number in listing.lines[:_EXCERPT_LINES]:
            _say(console, f"    {number}: {' '.join(lines[number - 1].split())}", cut=True)
