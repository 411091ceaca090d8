"""Where the site's sources lie in a checkout."""

from dataclasses import dataclass
from pathlib import Path

from tltoolkit.errors import InputError


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Checkout":
        for candidate in (
            folder,
            *(folder / "/".join([".."] * depth) for depth in range(1, len(folder.resolve().parts))),
        ):
            if (candidate / "mkdocs.yml").is_file() and (candidate / "tltoolkit" / "stages").is_dir():
                return cls(candidate)
        raise InputError(
            "the site is built from a checkout of tltoolkit, and this folder is not in one; clone it first"
        )

    @property
    def docs(self) -> Path:
        return self.root / "docs"

    @property
    def literate(self) -> list[Path]:
        """The packages whose modules are pages. Each becomes a folder of the site."""
        return [self.root / "tltoolkit" / name for name in ("lessons", "stages", "hazards")]

    @property
    def documents(self) -> list[Path]:
        return sorted(self.docs.rglob("*.md"))

    @property
    def literate_modules(self) -> list[Path]:
        modules = (module for package in self.literate for module in sorted(package.glob("*.py")))
        return [each for each in modules if "\n# %% [markdown]\n" in each.read_text(encoding="utf-8")]

    @property
    def figure_styles(self) -> str:
        return (self.docs / "assets" / "figures.css").read_text(encoding="utf-8")

    @property
    def generated(self) -> Path:
        """The plain Markdown that MkDocs reads. `mkdocs.yml` names it as `docs_dir`."""
        return self.root / "build" / "docs"
