"""Link each page's first use of a term to the glossary. MkDocs loads this file as a hook.

A term is a `###` heading of `docs/glossary.md`. It is found with or without its first capital, and in the plural.
Where that would catch ordinary words, a line `<!-- written: A, B -->` under the heading lists what to find instead.
"""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from markdown.extensions.toc import slugify

PAGE = "glossary.md"
_ENTRY = re.compile(r"^### (?P<name>.+)\n+(?:<!-- written: (?P<spellings>.*) -->\n+)?(?P<meaning>(?:.+\n)+)", re.M)
_MARKUP = re.compile(
    r"<(?P<unread>a|h[1-6]|pre|svg|script|style|button|label|summary|dt)\b.*?</(?P=unread)>"
    r"|<code>(?P<code>[^<]*)</code>|<code\b.*?</code>|<(?P<closing>/?)(?P<fold>details)\b[^>]*>|<!--.*?-->|<[^>]*>",
    re.DOTALL,
)
"""A tag, or a whole element in which no link belongs."""


@dataclass(frozen=True)
class Term:
    anchor: str
    spellings: tuple[str, ...]
    gist: str
    """The first sentence of its entry, as plain text."""


def read_terms(glossary: str) -> list[Term]:
    terms = []
    for entry in _ENTRY.finditer(glossary):
        name = entry["name"]
        in_a_sentence = name[0].lower() + name[1:] if name.split()[0].istitle() else name
        spellings = (entry["spellings"] or in_a_sentence).split(", ")
        plain = re.sub(r"[`*]|\[([^]]*)\]\([^)]*\)", lambda match: match[1] or "", " ".join(entry["meaning"].split()))
        gist = re.split(r"(?<=\.) ", plain, maxsplit=1)[0]
        terms.append(Term(slugify(name, "-"), tuple(spellings), gist))
    return terms


class TermLinker:
    def __init__(self, terms: Sequence[Term]) -> None:
        self._terms = {
            form + ending: term
            for term in terms
            for spelling in term.spellings
            for form in (spelling, spelling[0].upper() + spelling[1:])
            for ending in ("", "s")
        }
        forms = (re.escape(each).replace(r"\ ", r"\s+") for each in sorted(self._terms, key=len, reverse=True))
        self._use = re.compile(rf"(?<![\w./-])(?:{'|'.join(forms)})(?![\w/-]|\.\w)")

    def link(self, page: str, glossary_url: str) -> str:
        """`page` is HTML. A use in a heading, a link, a listing, a figure or a fold is passed over."""
        linked: set[Term] = set()

        def linked_once(spelling: str, shown: str) -> str:
            term = self._terms.get(" ".join(spelling.split()))
            if term is None or term in linked:
                return shown
            linked.add(term)
            return f'<a class="term" href="{glossary_url}#{term.anchor}" title="{html.escape(term.gist)}">{shown}</a>'

        def in_prose(prose: str) -> str:
            return prose if open_folds else self._use.sub(lambda use: linked_once(use[0], use[0]), prose)

        pieces, position, open_folds = [], 0, 0
        for tag in _MARKUP.finditer(page):
            pieces.append(in_prose(page[position : tag.start()]))
            pieces.append(linked_once(tag["code"], tag[0]) if tag["code"] and not open_folds else tag[0])
            open_folds += (-1 if tag["closing"] else 1) if tag["fold"] else 0
            position = tag.end()
        return "".join([*pieces, in_prose(page[position:])])


@cache
def _linker(glossary: Path) -> TermLinker:
    return TermLinker(read_terms(glossary.read_text(encoding="utf-8")))


def on_page_content(content: str, *, page: Any, files: Any, **_: Any) -> str:
    glossary = files.get_file_from_path(PAGE)
    if glossary is None or page.file is glossary:  # a preview of other pages has none
        return content
    return _linker(Path(glossary.abs_src_path)).link(content, glossary.url_relative_to(page.file))
