"""Run the examples on the rules' pages, and show what they print. `docs/development.md` has their form."""

import contextlib
import difflib
import re
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tltoolkit.errors import ToolkitError
from tltoolkit.findings import Rule
from tltoolkit.inputs import BuildOptions
from tltoolkit.inputs.sources import from_cuda
from tltoolkit.site import markup

EXAMPLE = re.compile(
    r"^```diff example\n\$ tltoolkit (?P<command>.+)\n> (?P<severity>error|warning): (?P<phrase>.+)\n"
    r"(?P<diff>(?:[ +-].*\n|\n)+)```$",
    re.MULTILINE,
)
_TARGET = "sm_90a"
_ZEROS = re.compile(r"\b([a-z]+\d+)_([\dx]+)\.npy")
_HEADLINE = re.compile(r"^\S+ (error|warning) \[([\w-]+)\]", re.MULTILINE)

CommandLine = Callable[[Sequence[str]], tuple[int, str]]
"""Runs `tltoolkit` with these arguments, and gives its exit code and all that it printed."""


@dataclass(frozen=True)
class RuleExample:
    """A kernel that breaks one rule, and the same kernel mended."""

    command: str
    """The arguments of `tltoolkit`: a command, a PTX file, then options."""
    severity: str
    phrase: str
    """Words that the finding must have. They tell the forms of one rule apart."""
    diff: str

    @property
    def ptx_file(self) -> Path:
        return Path(self.command.split()[1])

    @property
    def cuda_file(self) -> str:
        return self.ptx_file.with_suffix(".cu").name

    def source(self, *, is_fixed: bool) -> str:
        left_out = "-" if is_fixed else "+"
        return "".join(f"{line[1:]}\n" for line in self.diff.splitlines() if not line.startswith(left_out))


def show_examples(text: str, rule: Rule, headers: Path, command_line: CommandLine) -> str:
    """The page `text`, with each example run. Raises ToolkitError if one does not show what it should."""
    examples = EXAMPLE.findall(text)
    if not examples or len(examples) != text.count("```diff example"):
        raise ToolkitError(f"the page of {rule} has no example, or a malformed one; see docs/development.md")
    return EXAMPLE.sub(lambda match: _show(RuleExample(**match.groupdict()), rule, headers, command_line), text)


def show_example(text: str, kernel: str, rule: Rule, headers: Path, command_line: CommandLine) -> str:
    """One example of the page `text`, by the name of its file, for use on another page."""
    for example in (RuleExample(**match.groupdict()) for match in EXAMPLE.finditer(text)):
        if example.ptx_file.stem == kernel:
            return _show(example, rule, headers, command_line)
    raise ToolkitError(f"the page of {rule} has no example called {kernel}, which another page shows")


def _show(example: RuleExample, rule: Rule, headers: Path, command_line: CommandLine) -> str:
    faulty, fixed = example.source(is_fixed=False), example.source(is_fixed=True)
    name = f"{example.cuda_file}, on the page of {rule},"
    _, finding = _run(example, faulty, headers, command_line)
    if set(_HEADLINE.findall(finding)) != {(example.severity, str(rule))} or example.phrase not in finding:
        raise ToolkitError(f'{name} should give only that {example.severity}, with "{example.phrase}": {finding}')
    code, verdict = _run(example, fixed, headers, command_line)
    if code or _HEADLINE.search(verdict):
        raise ToolkitError(f"{name} is not clean with its fix: {verdict}")

    cited = re.findall(rf"// {re.escape(example.cuda_file)}:(\d+)", finding)
    changes = list(difflib.unified_diff(faulty.splitlines(), fixed.splitlines(), n=2, lineterm=""))
    return markup.paragraphs(
        markup.fence(faulty, "cuda", numbered=True, marked=map(int, cited)),
        _terminal(f"$ tltoolkit {example.command}\n{finding}"),
        "The fix, and what the same command prints with it:",
        markup.fence("\n".join(changes[2:]), "diff"),  # the first two lines would name the files
        _terminal(verdict),
    )


def _run(example: RuleExample, source: str, headers: Path, command_line: CommandLine) -> tuple[int, str]:
    """In a folder of its own, so that the command names its files as a reader would."""
    headers = headers.resolve()
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as scratch, contextlib.chdir(scratch):
        (ptx,) = from_cuda(source, example.cuda_file, headers, BuildOptions(_TARGET)).texts
        example.ptx_file.write_text(ptx.replace(f"{Path.cwd()}/", ""), encoding="utf-8")
        for match in _ZEROS.finditer(example.command):
            np.save(match[0], np.zeros([int(size) for size in match[2].split("x")], match[1]))
        return command_line(shlex.split(example.command))


def _terminal(text: str) -> str:
    """Long lines wrap, but not so soon that a table breaks."""
    has_table = "\N{BOX DRAWINGS LIGHT HORIZONTAL}" in text
    return markup.fence(text, "{ .text .wrapped .wide }" if has_table else "{ .text .wrapped }")
