"""Turn a literate module into an executed notebook, and that into a page."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jupytext
import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbconvert.preprocessors import ExecutePreprocessor

from tltoolkit.errors import ToolkitError
from tltoolkit.hazards.demonstration import EXAMPLE_FILE
from tltoolkit.site import markup, portable
from tltoolkit.site.blocks import blocks_in
from tltoolkit.site.checkout import Checkout
from tltoolkit.site.judging import Judgement
from tltoolkit.site.verdicts import render

_CELL_TIMEOUT_SECONDS = 300
_HEADING = re.compile(r"^--- (.+) ---\n", re.MULTILINE)
_OUTPUT_LANGUAGES = {
    **dict.fromkeys(("before", "after", "TIR"), "python"),
    "difference": "diff",
    "CUDA": "cuda",
    "PTX": "nvptx",
    "SASS": "nvsass",
}
"""By the first word of an output's title."""
_MOST_OPEN_LINES = 45
_GUARD = 'if __name__ == "__main__":'


@dataclass(frozen=True)
class LiteratePage:
    markdown: str
    notebook: str


def as_notebook(module: Path) -> Any:
    notebook = jupytext.reads(module.read_text(encoding="utf-8"), fmt="py:percent")
    del notebook.cells[0]  # the docstring, which the title repeats
    for cell in (each for each in notebook.cells if each.cell_type == "code"):
        cell.source = _without_guards(cell.source)
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    return notebook


def execute(module: Path, notebook: Any) -> None:
    """Run a module's notebook from top to bottom with this very interpreter, and fill in its outputs."""
    # With no folders to search, the only kernel is the native one, whatever the user has installed as python3.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    runner = ExecutePreprocessor(
        timeout=_CELL_TIMEOUT_SECONDS, record_timing=False, extra_arguments=["--log-level=ERROR"]
    )
    try:
        runner.preprocess(notebook, km=manager)
    except (CellExecutionError, DeadKernelError) as error:
        raise ToolkitError(f"{module} does not run as a notebook: {getattr(error, 'evalue', error)}") from error
    finally:
        if manager.has_kernel:
            runner._cleanup_kernel()


def present(
    module: Path, notebook: Any, judgements: Sequence[Judgement], checkout: Checkout, expand: Callable[[str], str]
) -> LiteratePage:
    """`judgements` are those of the module's claims, in order. `expand` fills in the generated parts of its prose."""
    verdicts, parts = (render(each, checkout.root) for each in judgements), []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            parts.append(_code_cell(cell))
        else:
            parts.append(expand(_with_verdicts(module, cell.source, verdicts)))
            cell.source = portable.markdown(parts[-1], checkout.figure_styles)
    file = nbformat.writes(notebook)
    download = markup.download("download it as a notebook", f"{module.stem}.ipynb", file, "application/x-ipynb+json")
    invitation = f"Run this page with `python -m tltoolkit.{module.parent.name}.{module.stem}`, or {download}."
    heading, _, introduction = parts[0].partition("\n")
    return LiteratePage(markup.paragraphs(heading, f"{invitation}\n{{ .aside }}", introduction, *parts[1:]), file)


def _with_verdicts(module: Path, prose: str, verdicts: Iterator[str]) -> str:
    lines, position, parts = prose.split("\n"), 0, []
    for block in blocks_in(module, lines):
        parts += ["\n".join(lines[position : block.line - 1]), next(verdicts)]
        position = block.last_line
    return markup.paragraphs(*parts, "\n".join(lines[position:]))


def _without_guards(source: str) -> str:
    """A notebook is always the main program, so the body of each `if __name__` block stands by itself."""
    lines = source.split("\n")
    for block in reversed(ast.parse(source).body):
        if isinstance(block, ast.If) and lines[block.lineno - 1] == _GUARD and not block.orelse:
            body = lines[block.lineno : block.end_lineno]
            lines[block.lineno - 1 : block.end_lineno] = [line.removeprefix("    ") for line in body]
    return "\n".join(lines)


def _code_cell(cell: Any) -> str:
    """The code and then what it printed. A cell that is tagged `fold` shows what it printed, and folds its code."""
    outputs = _outputs("".join(each.text for each in cell.outputs if each.get("name") == "stdout"))
    listing = markup.fence(cell.source, "python")
    if "fold" in cell.metadata.get("tags", ()):
        return markup.paragraphs(*outputs, markup.nested('??? quote "The code that prints this"', listing))
    if all(isinstance(each, ast.Import | ast.ImportFrom) for each in ast.parse(cell.source).body):
        return markup.nested('??? quote "Imports"', listing)
    return markup.paragraphs(listing, *outputs)


def _outputs(printed: str) -> list[str]:
    """What a demonstration printed, split at the headings of `show`."""
    untitled, *sections = _HEADING.split(printed)
    parts = [markup.fence(untitled)] if untitled.strip() else []
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        marker = "???+" if body.count("\n") <= _MOST_OPEN_LINES else "???"
        if title == EXAMPLE_FILE:  # the findings that follow cite its lines
            listing = markup.fence(body, "cuda", numbered=True)
        else:
            listing, title = (
                markup.fence(body, _OUTPUT_LANGUAGES.get(re.split(r"\W", title)[0], "text")),
                title[0].upper() + title[1:],
            )
        parts.append(markup.nested(f'{marker} example "{markup.text(title)}"', listing))
    return parts
