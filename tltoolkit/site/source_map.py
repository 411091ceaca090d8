"""The map of TVM's source: read it, hold it against the files, and print it."""

import importlib.util
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from tltoolkit.errors import ToolkitError
from tltoolkit.site import markup

if TYPE_CHECKING:
    from tltoolkit.site.material import Material

_REPOSITORY = "https://github.com/apache/tvm"
_CITATION = re.compile(r'\btvm:(?P<file>[\w./]+)#L(?P<line>\d+) "(?P<text>[^"\n]+)"')


@dataclass(frozen=True)
class Entry:
    file: str
    line: int
    text: str
    """What that line must hold."""
    note: str


@dataclass(frozen=True)
class Section:
    commit: str
    entries: tuple[Entry, ...]

    def problems(self, read: Callable[[str], str | None]) -> list[str]:
        """Each entry that is not where it says, and where its text is instead. `read` gives None for a missing file."""
        found = []
        for entry in self.entries:
            lines = [
                number for number, line in enumerate((read(entry.file) or "").split("\n"), 1) if entry.text in line
            ]
            if entry.line not in lines:
                found.append(f"{entry.file}:{entry.line}: expected {entry.text!r}, found it at {lines or 'no line'}")
        return found

    def table(self) -> str:
        rows = [
            (
                f"[{markup.code(entry.text.rstrip('('))}]({_REPOSITORY}/blob/{self.commit}/{entry.file}#L{entry.line})"
                f"<br><small>{markup.text(entry.file)}:{entry.line}</small>",
                entry.note,
            )
            for entry in self.entries
        ]
        commit = f"Lines are those of commit [{self.commit[:10]}]({_REPOSITORY}/commit/{self.commit})."
        return markup.paragraphs(commit, markup.table(("Where", "What it does"), rows))


def read_source_map(path: Path) -> dict[str, Section]:
    sections = tomllib.loads(path.read_text(encoding="utf-8"))
    return {
        name: Section(each["commit"], tuple(Entry(**entry) for entry in each["entry"]))
        for name, each in sections.items()
    }


def problems_in_installed_tvm(section: Section) -> list[str]:
    spec = importlib.util.find_spec("tvm")
    package = Path(spec.origin if spec and spec.origin else "").parent

    def read(file: str) -> str | None:
        path = package / file.removeprefix("python/tvm/")
        return path.read_text(encoding="utf-8") if path.is_file() else None

    if section.commit not in (read("python/tvm/_version.py") or ""):
        return [f"apache-tvm {metadata.version('apache-tvm')} was not built from commit {section.commit}"]
    return section.problems(read)


def link_citations(text: str, page: Path) -> str:
    """Turn each link to `tvm:FILE#L12 "what that line holds"` into one to the pinned commit."""
    docs = next(each / "docs" for each in page.resolve().parents if (each / "mkdocs.yml").is_file())
    sections = read_source_map(docs / "source-map.toml")

    def link(citation: re.Match[str]) -> str:
        entry = Entry(citation["file"], int(citation["line"]), citation["text"], "")
        commit = sections["python" if entry.file.startswith("python/") else "cpp"].commit
        if entry.file.startswith("python/") and (problems := problems_in_installed_tvm(Section(commit, (entry,)))):
            raise ToolkitError(f"{page}: {problems[0]}")
        return f'{_REPOSITORY}/blob/{commit}/{entry.file}#L{entry.line} "{entry.file}:{entry.line}"'

    return _CITATION.sub(link, text)


def parts(material: "Material") -> markup.Parts:
    source_map = read_source_map(material.checkout.docs / "source-map.toml")
    if problems := problems_in_installed_tvm(source_map["python"]):
        raise ToolkitError(f"{material.checkout.docs / 'source-map.toml'}: {'; '.join(problems)}")
    return {"python sources": source_map["python"].table, "c++ sources": source_map["cpp"].table}
