"""Excerpts for the lesson on the Hopper kernel, cut from its source and its PTX when the lesson runs."""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from types import ModuleType

from tltoolkit.compiler.demonstration import show
from tltoolkit.errors import ToolkitError
from tltoolkit.ptx import Instruction, Module, find
from tltoolkit.ptx.shortening import shortened

_TELLING = ("cp", "mbarrier", "wgmma", "fence", "bar")
"""Instructions that show a technique, where arithmetic and branches show only the compiler's choices."""


def excerpt(
    module: ModuleType, first: str, last: str | None = None, *, within: str | None = None, without: Sequence[str] = ()
) -> str:
    """The source of the one statement that starts with `first`, and on to the next after it that starts with `last`.

    `within` is the start of a statement to search in. An `if` with no `else` is left out if its condition holds any of
    the texts in `without`.
    """
    source = inspect.getsource(module)
    lines = source.splitlines()

    def only(start: str, candidates: Iterable[ast.stmt]) -> ast.stmt:
        found = [each for each in candidates if lines[each.lineno - 1].lstrip().startswith(start)]
        if len(found) != 1:
            raise ToolkitError(f"{module.__name__} has {len(found)} statements that start with {start!r}, not one")
        return found[0]

    statements = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.stmt)]
    if within:
        statements = [each for each in ast.walk(only(within, statements)) if isinstance(each, ast.stmt)]
    opening = only(first, statements)
    closing = only(last, (each for each in statements if each.lineno >= _span(opening).stop)) if last else opening
    left_out = {
        number
        for each in statements
        if isinstance(each, ast.If) and not each.orelse and any(text in ast.unparse(each.test) for text in without)
        for number in _span(each)
    }
    numbers = range(opening.lineno, _span(closing).stop)
    return textwrap.dedent("\n".join(lines[number - 1] for number in numbers if number not in left_out))


def _span(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


def show_source(what: str, module: ModuleType, *passages: str) -> None:
    file = module.__name__.removeprefix("tltoolkit.").replace(".", "/")
    show(f"TIR of {what}, from {file}.py", "\n\n".join(passages))


def loop_around(module: Module, pattern: str) -> list[Instruction]:
    """The instructions of the innermost loop that holds the first match of a pattern."""
    (kernel,) = module.kernels
    position = kernel.instructions.index(find(module, pattern)[0])
    starts = {label: start for (_, label), start in kernel.labels.items()}
    loops = [
        kernel.instructions[starts[each.operands] : end + 1]
        for end, each in enumerate(kernel.instructions)
        if each.mnemonic == "bra" and starts[each.operands] <= position < end
    ]
    return min(loops, key=len)


def telling_lines(instructions: Iterable[Instruction]) -> str:
    """The copies, multiplies and waits. Of several in a row with one opcode, only the first is written out."""
    telling = (each for each in instructions if each.mnemonic in _TELLING)
    lines = []
    for _, group in groupby(telling, lambda each: each.opcode):
        first, *others = group
        lines += [shortened(first.text), *([f"// and {len(others)} more like it"] if others else [])]
    return "\n".join(lines)


def show_opcode_changes(before: Module, after: Module, *patterns: str) -> None:
    """Which opcodes that match the patterns one kernel has and the other has not."""
    old, new = (list(dict.fromkeys(each.opcode for each in find(module, *patterns))) for module in (before, after))
    changes = [f"- {each}" for each in old if each not in new] + [f"+ {each}" for each in new if each not in old]
    if not changes:
        raise ToolkitError(f"the two kernels do not differ in {', '.join(patterns)}")
    show("difference in the kinds of instruction", "\n".join(changes))
