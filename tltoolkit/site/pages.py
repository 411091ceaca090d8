"""Write the site as plain Markdown, from the pages in `docs/`, the literate modules and the evidence."""

import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from tltoolkit.files import read_text, write_atomically
from tltoolkit.site import literate, markup, portable, rules
from tltoolkit.site.citations import link_citations
from tltoolkit.site.judging import Judgement
from tltoolkit.site.material import Material
from tltoolkit.site.parts import all_parts, fill_in
from tltoolkit.site.rule_examples import show_examples
from tltoolkit.site.verdicts import replace_claims

_LINK_FROM_ROOT = re.compile(r'(\]\(|\bhref=")/(?=\w)')
_DOWNLOAD = "<!-- download: markdown -->"
_MERMAID = ", as mermaid"


class PageWriter:
    def __init__(self, material: Material, judgements: Sequence[Judgement], out: Path) -> None:
        """Starts `out` afresh. `judgements` are those of the claims on the pages that will be written."""
        self._material, self._judgements, self._out = material, judgements, out
        self._checkout = material.checkout
        self._parts: markup.Parts = {name: cache(part) for name, part in all_parts(material).items()}
        self.markdown_downloads: dict[Path, str] = {}
        """The pages that can be saved as Markdown, by their path in the site."""
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(self._checkout.docs / "assets", out / "assets")

    def write_evidence(self) -> None:
        for name, page in self._material.catalogue.pages():
            self._write(Path("evidence", f"{name}.md"), page)

    def write_modules(self, modules: Sequence[Path]) -> None:
        self._material.tell("Running the literate modules as notebooks")
        notebooks = [literate.as_notebook(each) for each in modules]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:  # they only wait: `ast` is not thread-safe
            list(pool.map(literate.execute, modules, notebooks))
        for module, notebook in zip(modules, notebooks, strict=True):
            expand = partial(self._expand, file=module)
            page = literate.present(module, notebook, self._claims_of(module), self._checkout, expand)
            self._write(Path(module.parent.name, f"{module.stem}.md"), page.markdown)
            write_atomically(self._out / module.parent.name / f"{module.stem}.ipynb", page.notebook)

    def write_documents(self, files: Sequence[Path]) -> None:
        self._material.tell("Filling in the pages, and running the rules' examples")
        rule_pages = rules.example_pages(self._checkout.docs)
        for file in files:
            text = replace_claims(read_text(file).split("\n"), self._claims_of(file), self._checkout.root)
            if file in rule_pages:
                text = show_examples(text, rule_pages[file], file.parent, self._material.command_line)
            page = file.relative_to(self._checkout.docs)
            if _DOWNLOAD in text:
                text = text.replace(
                    _DOWNLOAD, self._offer_as_markdown(text.replace(f"{_DOWNLOAD}\n\n", ""), file, page)
                )
            self._write(page, self._expand(text, file))

    def _offer_as_markdown(self, text: str, file: Path, page: Path) -> str:
        """The link that saves a page. A figure that can also be drawn by Mermaid is, since that is text."""
        in_mermaid = {name.removesuffix(_MERMAID): part for name, part in self._parts.items() if _MERMAID in name}
        expanded = link_citations(fill_in(text, self._parts | in_mermaid, file), file, self._checkout.docs)
        self.markdown_downloads[page] = saved = portable.markdown(expanded, self._checkout.figure_styles)
        link = markup.download("Download this page as Markdown", f"tltoolkit-{page.name}", saved, "text/markdown")
        return f"{link}, or print it.\n{{ .aside }}"

    def _claims_of(self, file: Path) -> list[Judgement]:
        return [each for each in self._judgements if each.claim.block.file == file]

    def _expand(self, text: str, file: Path) -> str:
        return link_citations(fill_in(text, self._parts, file), file, self._checkout.docs)

    def _write(self, page: Path, text: str) -> None:
        """A generated part may stand on any page, so its links start at the site's root, with a slash."""
        to_root = "../" * (len(page.parts) - 1)
        write_atomically(self._out / page, _LINK_FROM_ROOT.sub(rf"\g<1>{to_root}", text))
