"""Find claim blocks in Markdown files and in the Markdown cells of literate modules.

Whatever was evidently meant as a claim, and would not be checked as one, is an error.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from markdown_it import MarkdownIt

from tltoolkit.errors import InputError
from tltoolkit.files import read_text

# Without indented code and HTML, a fence also counts inside an admonition, a tab or a <details>.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).disable(["code", "inline"])
_OPENING = re.compile(
    r"^[ \t]*(?P<quoted>[>#][ \t>#]*)?(?:(?:[-*+]|\d+[.)])[ \t]+)?(?P<marks>`{3,}|~{3,})(?P<info>[^`\n]*)$",
    re.MULTILINE,
)
_SUBJECT_KEY = re.compile(r"""^[ \t>]*(arch|source) *= *["'\d]""", re.MULTILINE)
_ASSERTION_KEY = re.compile(
    r"""^[ \t>]*(((expect|forbid)\w*|order|rejected) *= *["'\[]|count *= *\{|\[count\])""", re.MULTILINE
)
_ON_ONE_LINE = re.compile(r"^[ \t>]*```[ \t]*claim\b[^`\n]*=[^`\n]*```", re.MULTILINE)
_LEAST_LIKENESS = 0.8
_SUFFIXES = (".md", ".markdown", ".py")


@dataclass(frozen=True)
class ClaimBlock:
    file: Path
    line: int
    """Of the opening fence, from 1."""
    last_line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class _Fence:
    line: int
    last_line: int
    marks: str
    info: str
    text: str

    @property
    def is_closed(self) -> bool:
        """By a line of its own: not by the end of the page, list item or quote, nor by the end of a later block."""
        has_last_line = self.last_line - self.line > self.text.count("\n")
        later = (each for each in _OPENING.finditer(self.text) if each["info"].strip() and not each["quoted"])
        return has_last_line and not any(each["marks"].startswith(self.marks) for each in later)


def _language(info: str) -> str:
    """The first word after the marks, which may be written as `{.word}`."""
    return re.split(r"[^\w.-]", info.lstrip(" \t{."), maxsplit=1)[0].lower()


def _resembles_claim(info: str) -> bool:
    return difflib.SequenceMatcher(None, _language(info), "claim").ratio() >= _LEAST_LIKENESS


def _opens_claim(text: str) -> bool:
    return any(_resembles_claim(each["info"]) for each in _OPENING.finditer(text))


def _has_claim_keys(text: str) -> bool:
    return bool(_SUBJECT_KEY.search(text) and _ASSERTION_KEY.search(text))


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return False
    return True


def _holds_claim(fence: _Fence) -> bool:
    """A claim's TOML is valid Python too. In a fence with no language, the word `claim` may have slipped inside."""
    language = _language(fence.info)
    if not _has_claim_keys(fence.text) or language.startswith("py"):
        return False
    return _is_toml(fence.text) or not (language or _opens_claim(fence.text))


def _fences(lines: Sequence[str]) -> list[_Fence]:
    return [
        _Fence(token.map[0] + 1, token.map[1], token.markup, token.info.strip(), token.content)
        for token in _MARKDOWN.parse("\n".join([*lines, ""]))
        if token.type == "fence" and token.map
    ]


def blocks_in(file: Path, lines: Sequence[str]) -> Iterator[ClaimBlock]:
    """The claims among these lines of Markdown. One inside a longer fence is an example, and no claim."""
    fences = _fences(lines)
    _require_closed(file, fences)
    _require_fenced(file, lines, fences)
    for fence in fences:
        if _language(fence.info) == "claim":
            yield ClaimBlock(file, fence.line, fence.last_line, fence.text.removesuffix("\n"))
        elif "example" not in fence.info.split() and (_resembles_claim(fence.info) or _holds_claim(fence)):
            raise InputError(
                f"{file}:{fence.line}: this block looks like a claim, but opens with {fence.marks}{fence.info}; "
                f"open it with {fence.marks}claim, or add the word example if it is not to be checked"
            )


def _require_closed(file: Path, fences: Sequence[_Fence]) -> None:
    """One open fence turns the rest of the page inside out, so then nothing can be taken for an example."""
    unclosed = [each for each in fences if not each.is_closed]
    is_at_stake = any(_resembles_claim(each.info) or _has_claim_keys(each.text) for each in unclosed)
    if unclosed and (is_at_stake or any(_opens_claim(each.text) for each in fences)):
        raise InputError(
            f"{file}:{unclosed[0].line}: this block is never closed, so a claim would go unchecked; "
            f"end it with {unclosed[0].marks}, or use a longer fence if it quotes another"
        )


def _require_fenced(file: Path, lines: Sequence[str], fences: Sequence[_Fence]) -> None:
    starts, ends = [0, *(each.last_line for each in fences)], [*(each.line - 1 for each in fences), len(lines)]
    for start, end in zip(starts, ends, strict=True):
        between = "\n".join(lines[start:end])
        if squeezed := _ON_ONE_LINE.search(between):
            line = start + between.count("\n", 0, squeezed.start()) + 1
            raise InputError(f"{file}:{line}: this claim is on one line; give ```claim, each key and ``` a line each")
        if (subject := _SUBJECT_KEY.search(between)) and _ASSERTION_KEY.search(between):
            line = start + between.count("\n", 0, subject.start()) + 1
            raise InputError(f"{file}:{line}: this looks like a claim, but is in no block; put ```claim above it")


def prose_of(file: Path, source: str) -> list[str]:
    """A literate module's lines with the code blanked and the prose uncommented, so that line numbers hold."""
    lines, in_prose = [], False
    for number, line in enumerate(source.split("\n"), 1):
        if line.startswith("# %%"):
            in_prose = "[markdown]" in line or "[md]" in line
        is_prose = in_prose and line.startswith("#")
        if not is_prose and _opens_claim(line):
            raise InputError(
                f"{file}:{number}: this claim is not in a Markdown cell; write it as comments under `# %% [markdown]`"
            )
        lines.append(line[1:].removeprefix(" ") if is_prose else "")
    return lines


def _pages_under(folder: Path) -> list[Path]:
    """Links are followed, and one that leads nowhere is kept, for its reader to refuse."""

    def refuse(error: OSError) -> NoReturn:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    pages, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(each for each in folders if is_new and not each.startswith("."))
        pages += [Path(parent, each) for each in names if is_new and not each.startswith(".")]
    return sorted(each for each in pages if each.suffix.lower() in _SUFFIXES and (each.is_file() or not each.exists()))


def find_blocks(paths: Iterable[Path]) -> list[ClaimBlock]:
    """The claims of these files, and of the Markdown and Python files under these folders, hidden ones aside."""
    files = [file for path in paths for file in (_pages_under(path) if os.path.isdir(path) else [path])]  # noqa: PTH112
    texts = ((file, read_text(file)) for file in dict.fromkeys(files))
    return [
        block
        for file, text in texts
        for block in blocks_in(file, prose_of(file, text) if file.suffix.lower() == ".py" else text.split("\n"))
    ]
