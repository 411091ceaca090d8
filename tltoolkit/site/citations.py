"""Links to pinned lines of TVM's source, written as `[text](tvm:FILE#L12 "what that line holds")`.

The build checks a Python line against the installed wheel. The wheel has none of the compiler's C++, so
`scripts/check_source_map.py` checks those lines against a clone.
"""

import importlib.util
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from tltoolkit.errors import ToolkitError

REPOSITORY = "https://github.com/apache/tvm"
SOURCE_MAP = "source-map.toml"

_CODE_OR_LINK = re.compile(
    r"""^[ ]*(?P<fence>`{3,}|~{3,})[^`\n]*\n(?s:.*?)^[ ]*(?P=fence)   # a code block may show the syntax
    | (?P<ticks>`+)(?:(?!\n\n)(?s:.))+?(?P=ticks)                     # and so may a code span
    | (?P<opening>\]\(\s*|^[ ]*\[[^\]\n]+\]:\s*|\bhref=["']?|<)
      (?P<target>tvm:(?!:)[^\s)]*(?:\s+"[^"\n]*")?)
    """,
    re.VERBOSE | re.MULTILINE,
)
_TARGET = re.compile(
    r'tvm:(?P<file>(?:python/tvm|src|include)/[\w./-]+)#L(?P<line>[1-9]\d*)\s+"(?P<text>\s*[^"\s][^"]*)"'
)


@dataclass(frozen=True)
class Citation:
    file: str
    line: int
    text: str
    """What that line must hold."""

    @property
    def is_python(self) -> bool:
        return self.file.startswith("python/")

    def problem(self, read: Callable[[str], list[str]]) -> str | None:
        """Where the text is instead, if it is not on its line. `read` gives the lines of a file, or none."""
        lines = [number for number, line in enumerate(read(self.file), 1) if self.text in line]
        if self.line in lines:
            return None
        return f"{self.file}:{self.line}: expected {self.text!r}, found it at {lines or 'no line'}"


@dataclass(frozen=True)
class Pins:
    """The commits whose line numbers the site uses."""

    python: str
    cpp: str

    def url(self, citation: Citation) -> str:
        return f"{REPOSITORY}/blob/{self.python if citation.is_python else self.cpp}/{citation.file}#L{citation.line}"


@cache
def read_pins(docs: Path) -> Pins:
    pins = Pins(**tomllib.loads((docs / SOURCE_MAP).read_text(encoding="utf-8"))["commits"])
    if not any(pins.python in line for line in installed_lines("python/tvm/_version.py")):
        version = metadata.version("apache-tvm")
        raise ToolkitError(f"{docs / SOURCE_MAP}: apache-tvm {version} was not built from commit {pins.python}")
    return pins


@cache
def installed_lines(file: str) -> list[str]:
    """The lines of `python/tvm/...` in the installed wheel, found without importing it."""
    spec = importlib.util.find_spec("tvm")
    path = Path(spec.origin if spec and spec.origin else "").parent / file.removeprefix("python/tvm/")
    return path.read_text(encoding="utf-8").split("\n") if path.is_file() else []


def _citation(link: re.Match[str], page: Path) -> Citation:
    target = _TARGET.fullmatch(link["target"])
    ends_there = re.match(r"\s*\)" if link["opening"].startswith("](") else r" *(\n|$)", link.string[link.end() :])
    if not target or not ends_there or link["opening"].startswith(("href", "<")):
        raise ToolkitError(
            f"{page}: cannot read the link to {link['target']}; "
            'write [text](tvm:FILE#L12 "what that line holds"), with FILE under python/tvm, src or include'
        )
    return Citation(target["file"], int(target["line"]), target["text"])


def find_citations(markdown: str, page: Path) -> list[Citation]:
    return [_citation(link, page) for link in _CODE_OR_LINK.finditer(markdown) if link["target"]]


def link_citations(markdown: str, page: Path, docs: Path) -> str:
    """Point each citation at its pinned commit. One that is malformed, or wrong about the wheel, is an error."""

    def linked(link: re.Match[str]) -> str:
        if not link["target"]:
            return link[0]
        citation, pins = _citation(link, page), read_pins(docs)
        if citation.is_python and (problem := citation.problem(installed_lines)):
            raise ToolkitError(f"{page}: {problem}")
        return f'{link["opening"]}{pins.url(citation)} "{citation.file}:{citation.line}"'

    return _CODE_OR_LINK.sub(linked, markdown)
