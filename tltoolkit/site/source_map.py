"""The map of TVM's source: which file does what, and what makes it run."""

import tomllib
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from tltoolkit.site import markup
from tltoolkit.site.citations import REPOSITORY, SOURCE_MAP, Citation, read_pins
from tltoolkit.site.tvm_versions import version_table
from tltoolkit.site.wide_tables import wide_table

if TYPE_CHECKING:
    from tltoolkit.site.material import Material


@dataclass(frozen=True)
class SourceFile:
    path: str
    job: str
    trigger: str
    functions: dict[str, Citation]

    def row(self) -> tuple[str, str, str]:
        """Its links are citations, which are checked and pinned with those of the page."""
        path = PurePosixPath(self.path)
        links = (f'[`{name}`](tvm:{path}#L{each.line} "{each.text}")' for name, each in self.functions.items())
        where = f"<small>{path.parent}/</small><br>**`{path.name}`**<br>{', '.join(links)}"
        return where, self.job, self.trigger


def read_source_map(docs: Path) -> dict[str, list[SourceFile]]:
    """The files of each step of compilation, by the step's title."""
    steps = tomllib.loads((docs / SOURCE_MAP).read_text(encoding="utf-8"))["step"]
    return {
        step["title"]: [
            SourceFile(
                file["path"],
                file["job"],
                file["trigger"],
                {name: Citation(file["path"], *place) for name, place in file["functions"].items()},
            )
            for file in step["file"]
        ]
        for step in steps
    }


def source_table(docs: Path) -> str:
    pins = read_pins(docs)
    python, cpp = (f"[{commit[:10]}]({REPOSITORY}/commit/{commit})" for commit in (pins.python, pins.cpp))
    groups = {f"**{title}**": [each.row() for each in files] for title, files in read_source_map(docs).items()}
    return markup.paragraphs(
        f"Each function links to its line. Python lines are those of commit {python}, from which the wheel of "
        f"TVM {metadata.version('apache-tvm')} was built. C++ lines are those of commit {cpp}, an earlier commit of "
        "the same release's development.",
        wide_table("sources", ("File and key functions", "Job", "Trigger: what makes it run"), groups),
    )


def parts(material: "Material") -> markup.Parts:
    docs = material.checkout.docs
    return {"source table": partial(source_table, docs), "version table": partial(version_table, docs)}
