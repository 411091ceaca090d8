"""A trace as one self-contained page."""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name

from tltoolkit.errors import InputError
from tltoolkit.files import has_signature, write_atomically
from tltoolkit.ptx.lexers import PtxLexer, SassLexer
from tltoolkit.tracing.record import Level, Listing, Trace

DEFAULT_PAGE = Path("trace.html")
MAX_DIFF_CHARACTERS = 16_000
MAX_LISTING_CHARACTERS = 100_000
_SIGNATURE = b'<meta name="generator" content="tltoolkit trace">'
_DIFF_TAGS = {"+": "ins", "-": "del", "@": "i"}


def page_path(out: Path | None) -> Path:
    """Where the page goes. Only an earlier trace, or an empty file, is ever replaced."""
    path = out or DEFAULT_PAGE
    try:
        path = path / DEFAULT_PAGE if out and out.is_dir() else path
        is_empty = path.is_file() and not path.stat().st_size
        if path.exists() and not (is_empty or has_signature(path, _SIGNATURE)):
            raise InputError(f"{path} exists and is not a trace; name another file with --out")
    except OSError as error:
        raise InputError(f"cannot use {path}: {error.strerror}; name another file with --out") from None
    return path


def write_page(trace: Trace, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(diff=_diff, listing=_listing)
    page = environment.get_template("page.html.j2").render(trace=trace)
    try:
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; name another file with --out") from None


def _shortened(text: str, limit: int) -> tuple[str, Markup]:
    """Whole lines up to the limit, and a note on the rest."""
    if len(text) <= limit:
        return text, Markup()
    kept = text[:limit].rpartition("\n")[0]
    return kept, Markup("\n<i>{} more lines; --full and --json have them all</i>").format(text.count("\n", len(kept)))


def _tagged(tag: str | None, text: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(tag, text) if tag and text.strip() else escape(text)


def _diff(diff: str) -> Markup:
    text, note = _shortened(diff.replace("    ", "\t"), MAX_DIFF_CHARACTERS)
    return Markup("\n").join(_tagged(_DIFF_TAGS.get(line[:1]), line) for line in text.split("\n")) + note


def _listing(listing: Listing) -> Markup:
    """Keywords and comments are set apart with the shortest tags there are: a span per token would triple the page."""
    text = re.sub(r"(?m)^ +|(?<= )  +", "", listing.text) if listing.level is Level.SASS else listing.text
    text, note = _shortened(text, MAX_LISTING_CHARACTERS)
    ours = {Level.PTX: PtxLexer, Level.SASS: SassLexer}
    lexer: Any
    if listing.level in ours:
        lexer = ours[listing.level](stripnl=False)
    else:
        lexer = get_lexer_by_name("python" if listing.level is Level.TIR else "cuda", stripnl=False)
    lines: list[list[Markup]] = [[]]
    for kind, value in lexer.get_tokens(text):
        is_opcode = kind in Name.Function and listing.level in ours
        first, *rest = value.split("\n")
        tag = "i" if kind in Comment else "b" if kind in Keyword or is_opcode else None
        lines[-1].append(_tagged(tag, first))
        lines += [[_tagged(tag, part)] for part in rest]
    joined = (Markup("".join(parts).replace("</b><b>", "")) for parts in lines)
    marked = set(listing.lines)
    return Markup("\n").join(_tagged("mark" if n in marked else None, line) for n, line in enumerate(joined, 1)) + note
