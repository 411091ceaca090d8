"""What `inspect` and `check` share: their inputs, and how they go on after one that fails."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from tltoolkit.cli import output
from tltoolkit.errors import ToolkitError
from tltoolkit.inputs import BuildOptions, Input, read_inputs
from tltoolkit.isa.archs import DEFAULT_TARGET, parse_target

Result = TypeVar("Result")


def options(command: output.Command) -> output.Command:
    """The parameters `inputs`, `arch`, `includes` and `defines`."""
    for option in (
        click.option("-D", "defines", metavar="NAME[=VALUE]", multiple=True, help="A macro, for .cu. Repeatable."),
        click.option("-I", "includes", metavar="DIR", multiple=True, help="A folder of headers, for .cu. Repeatable."),
        output.single_option(
            "--arch",
            metavar="A",
            default=DEFAULT_TARGET,
            help=f"The target for .cu and .py. Default: {DEFAULT_TARGET}.",
        ),
        click.argument("inputs", metavar="INPUT...", nargs=-1, required=True),
    ):
        command = option(command)
    return command


class Batch:
    """The inputs of one command, and the errors that some of them met."""

    def __init__(self, inputs: Sequence[str], arch: str, includes: tuple[str, ...], defines: tuple[str, ...]) -> None:
        self._inputs = read_inputs(inputs, BuildOptions(parse_target(arch), includes, defines))
        self.errors: list[ToolkitError] = []

    def map(self, work: Callable[[Input], Result]) -> Iterator[Result]:
        for user_input in self._inputs:
            try:
                if isinstance(user_input, ToolkitError):
                    raise user_input
                yield work(user_input)
            except ToolkitError as error:
                self.fail(error)

    def fail(self, error: ToolkitError) -> None:
        self.errors.append(error)
        output.fail(error, as_json=False)

    def json_fields(self) -> dict[str, Any]:
        return output.error_fields(self.errors)

    def exit_code(self, verdict: int = 0) -> int:
        """Bad input comes before a failure, and a failure before what could not be decided."""
        codes = {verdict, *(error.exit_code for error in self.errors)}
        return next(code for code in (2, 1, 3, 0) if code in codes)
