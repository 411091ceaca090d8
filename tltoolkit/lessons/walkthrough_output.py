"""Print the walk-through's IR and listings, cut down to what each step is about."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any

from tltoolkit.compiler.demonstration import show
from tltoolkit.tir.recorder import PassRun
from tltoolkit.tir.tensor_cores import multiplies
from tltoolkit.toolchain.nvdisasm import read_sass

_BOOKKEEPING = ("#", "T.reads(", "T.writes(", "T.func_attr(")
_LONGEST_LINE = 130


def _lines(ir: Any) -> list[str]:
    return [line for line in ir.script().splitlines() if line and not line.lstrip().startswith(_BOOKKEEPING)]


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..."


def _difference(before: Sequence[str], after: Sequence[str]) -> str:
    """A unified diff with one line of context, in which a line that was only indented counts as unchanged."""
    matcher = difflib.SequenceMatcher(None, [each.strip() for each in before], [each.strip() for each in after], False)
    hunks = []
    for group in matcher.get_grouped_opcodes(1):
        lines = []
        for kind, old_start, old_end, new_start, new_end in group:
            if kind != "equal":
                lines += [f"-{line}" for line in before[old_start:old_end]]
            lines += [f"{' ' if kind == 'equal' else '+'}{line}" for line in after[new_start:new_end]]
        hunks.append("\n".join(map(_shortened, lines)))
    return "\n ...\n".join(hunks)


def show_step(schedule: Any, step: Callable[[Any], None]) -> None:
    """Apply a step to a schedule, and print how its IR changed."""
    before = _lines(schedule.mod["main"])
    step(schedule)
    show("difference in the IR", _difference(before, _lines(schedule.mod["main"])))


def _short_name(run: PassRun) -> str:
    return run.name.rpartition(".")[2]


def show_passes(runs: Sequence[PassRun]) -> None:
    """The passes that changed the IR, each with the number of Tensor Core multiplies that it left."""
    changed = [(number, run) for number, run in enumerate(runs, 1) if run.changed]
    rows = [
        f"{number:>3} {_short_name(run):<38} {sum(len(multiplies(func)) for func in run.after.functions.values())}"
        for number, run in changed
    ]
    show(f"{len(changed)} of {len(runs)} passes changed the IR", "\n".join([f"    {'pass':<31} multiplies", *rows]))


def show_change(runs: Sequence[PassRun], name: str) -> None:
    """What the first pass of that name to change anything did."""
    run = next(each for each in runs if each.changed and _short_name(each) == name)
    show(f"difference made by {name}", _difference(_lines(run.before), _lines(run.after)))


def show_cuda(cuda: str, function: str, *texts: str) -> None:
    """The first function whose name holds `function`. With `texts`, only its first line and those that hold one."""
    definition = re.search(rf"^[^\n;]*{function}[^\n;]*\{{\n.*?^\}}", cuda, re.MULTILINE | re.DOTALL)
    if definition is None:
        raise LookupError(f"the CUDA source defines no {function}")
    first, *body, last = definition[0].splitlines()
    kept = [line if not texts or any(text in line for text in texts) else "  // ..." for line in body]
    once = [line for line, previous in zip(kept, [None, *kept], strict=False) if line != previous]
    show(f"CUDA: {function}", "\n".join([first, *once, last]))


def show_sass(sass: str, *mnemonics: str) -> None:
    show("SASS", "\n".join(each.text for each in read_sass(sass) if each.mnemonic in mnemonics))
