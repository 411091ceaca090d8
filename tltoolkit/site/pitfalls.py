"""The pitfalls in brief, read from their own page so that the text stands once."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from markdown.extensions.toc import slugify

from tltoolkit.errors import InputError
from tltoolkit.files import read_text
from tltoolkit.site import markup

if TYPE_CHECKING:
    from tltoolkit.site.material import Material

_HEADING = re.compile(r"^### (.+)$", re.MULTILINE)
_REMEDY = re.compile(r"^\*\*What to do\.\*\* (.+?\.)(?:\s|\Z)", re.MULTILINE | re.DOTALL)
"""Its first sentence."""
_RELATIVE_LINK = re.compile(r"\]\((?=[\w/-]+\.md)")


def pitfalls_in_brief(page: Path) -> str:
    """A row for each third-level heading of `page`, which lies at the site's root."""
    _, *sections = _HEADING.split(read_text(page))
    rows = []
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if not (remedy := _REMEDY.search(body)):
            raise InputError(f"{page}: the pitfall {heading!r} needs a paragraph that starts with **What to do.**")
        from_root = _RELATIVE_LINK.sub("](/", remedy[1].replace("](#", f"]({page.name}#"))
        rows.append((f"[{heading}](/{page.name}#{slugify(heading, '-')})", " ".join(from_root.split())))
    return markup.table(("Pitfall", "What to do"), rows)


def parts(material: "Material") -> markup.Parts:
    return {"pitfalls in brief": lambda: pitfalls_in_brief(material.checkout.docs / "pitfalls.md")}
