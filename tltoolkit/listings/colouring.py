"""Source text as lines of HTML, with its keywords and comments set apart."""

import html
from itertools import groupby
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name

from tltoolkit.ptx.lexers import PtxLexer, SassLexer

_ASSEMBLY_LEXERS = {"ptx": PtxLexer, "sass": SassLexer}


def coloured_lines(text: str, language: str) -> list[str]:
    """One string for each line of `text`. The tags are the shortest there are: a span per token would triple a page."""
    is_assembly = language in _ASSEMBLY_LEXERS
    lexer: Any = _ASSEMBLY_LEXERS[language]() if is_assembly else get_lexer_by_name(language)

    def tag_of(token: tuple[int, Any, str]) -> str:
        kind = token[1]
        is_opcode = is_assembly and kind in Name.Function
        return "i" if kind in Comment else "b" if kind in Keyword or is_opcode else ""

    lines = [""]
    # Unprocessed, because Pygments otherwise drops blank lines at the ends, and takes a lone CR for a line's end.
    for tag, tokens in groupby(lexer.get_tokens_unprocessed(f"{text}\n"), tag_of):
        first, *rest = (_tagged(tag, part) for part in "".join(value for _, _, value in tokens).split("\n"))
        lines[-1] += first
        lines += rest
    return lines[:-1]


def _tagged(tag: str, text: str) -> str:
    # Markdown expands tabs even inside HTML, and the site's build reads `](` as the start of a link's address.
    escaped = html.escape(text).replace("\t", "&#9;").replace("\r", "").replace("](", "]&#40;")
    return f"<{tag}>{escaped}</{tag}>" if tag and text.strip() else escaped
