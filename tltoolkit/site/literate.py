"""Turn a literate module into an executed notebook, and that into a page."""

import ast
import re
import textwrap
from collections.abc import Callable, Sequence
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
from tltoolkit.site import markup
from tltoolkit.site.blocks import blocks_in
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
_GUARD = 'if __name__ == "__main__":\n'


@dataclass(frozen=True)
class LiteratePage:
    markdown: str
    notebook: str


def execute(module: Path) -> Any:
    """The module as a notebook, run from top to bottom by this very interpreter."""
    notebook = jupytext.reads(module.read_text(encoding="utf-8"), fmt="py:percent")
    del notebook.cells[0]  # the docstring, which the title repeats
    for cell in (each for each in notebook.cells if each.cell_type == "code"):
        cell.source = _without_guard(cell.source)
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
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
    return notebook


def present(
    module: Path, notebook: Any, judgements: Sequence[Judgement], root: Path, expand: Callable[[str], str]
) -> LiteratePage:
    """`judgements` are those of the module's claims, in order. `expand` fills in the generated parts of its prose."""
    verdicts, parts = iter(judgements), []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            printed = "".join(each.text for each in cell.outputs if each.get("name") == "stdout")
            if "fold" in cell.metadata.get("tags", ()):
                script = markup.nested('??? quote "The code that prints this"', markup.fence(cell.source, "python"))
                parts += [*_outputs(printed), script]
            else:
                parts += [_code(cell.source), *_outputs(printed)]
            continue
        lines, position, prose = cell.source.split("\n"), 0, []
        for block in blocks_in(module, lines):
            prose += ["\n".join(lines[position : block.line - 1]), render(next(verdicts), root)]
            position = block.last_line
        parts.append(expand(markup.paragraphs(*prose, "\n".join(lines[position:]))))
    link = (
        f"Run this page with `python -m tltoolkit.{module.parent.name}.{module.stem}`, "
        f"or [download it as a notebook]({module.stem}.ipynb){{ download }}."
    )
    return LiteratePage(markup.paragraphs(parts[0], link, *parts[1:]), nbformat.writes(notebook))


def _without_guard(source: str) -> str:
    """A notebook is always the main program, so a cell that is one `if __name__` block loses that line."""
    statements = ast.parse(source).body
    if len(statements) == 1 and source.startswith(_GUARD):
        return textwrap.dedent(source.removeprefix(_GUARD))
    return source


def _code(source: str) -> str:
    listing = markup.fence(source, "python")
    statements = ast.parse(source).body
    has_only_imports = all(isinstance(each, ast.Import | ast.ImportFrom) for each in statements)
    return markup.nested('??? quote "Imports"', listing) if has_only_imports else listing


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
        parts.append(markup.nested(f'{marker} example "{title}"', listing))
    return parts
