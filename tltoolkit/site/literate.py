"""Turn a stage module into an executed notebook, and that into a page."""

import re
from collections.abc import Sequence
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
_OUTPUT_LANGUAGES = {"before": "python", "after": "python", "difference": "diff", "PTX": "nvptx", "CUDA": "cuda"}
_MOST_OPEN_LINES = 45


@dataclass(frozen=True)
class StagePage:
    title: str
    markdown: str
    notebook: str


def is_literate(module: Path) -> bool:
    return "\n# %% [markdown]\n" in module.read_text(encoding="utf-8")


def execute(module: Path) -> Any:
    """The module as a notebook, run from top to bottom by this very interpreter."""
    notebook = jupytext.reads(module.read_text(encoding="utf-8"), fmt="py:percent")
    del notebook.cells[0]  # the docstring, which the title repeats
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


def stage_page(module: Path, judgements: Sequence[Judgement], root: Path) -> StagePage:
    """`judgements` are those of the module's claims, in order."""
    notebook, verdicts, parts = execute(module), iter(judgements), []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            printed = "".join(each.text for each in cell.outputs if each.get("name") == "stdout")
            parts += [_code(cell.source), *_outputs(printed)]
            continue
        lines, position = cell.source.split("\n"), 0
        for block in blocks_in(module, lines):
            parts += ["\n".join(lines[position : block.line - 1]), render(next(verdicts), root)]
            position = block.last_line
        parts.append("\n".join(lines[position:]))
    heading, _, introduction = parts[0].partition("\n")
    link = (
        f"Run it with `python -m tltoolkit.{module.parent.name}.{module.stem}`, "
        f"or [download the notebook]({module.stem}.ipynb){{ download }}."
    )
    page = markup.paragraphs(heading, link, introduction, *parts[1:])
    return StagePage(heading.removeprefix("# "), page, nbformat.writes(notebook))


def _code(source: str) -> str:
    listing = markup.fence(source, "python")
    return markup.nested('??? quote "Imports"', listing) if source.startswith(("from ", "import ")) else listing


def _outputs(printed: str) -> list[str]:
    """What a demonstration printed, split at the headings of `show`."""
    untitled, *sections = _HEADING.split(printed)
    parts = [markup.fence(untitled)] if untitled.strip() else []
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        marker = "???+" if body.count("\n") <= _MOST_OPEN_LINES else "???"
        if title == EXAMPLE_FILE:  # the findings that follow cite its lines
            listing = markup.fence(body, "cuda", numbered=True)
        else:
            listing, title = markup.fence(body, _OUTPUT_LANGUAGES.get(title, "text")), title[0].upper() + title[1:]
        parts.append(markup.nested(f'{marker} example "{title}"', listing))
    return parts
