"""A trace as one self-contained page."""

from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from tltoolkit.errors import InputError
from tltoolkit.files import has_signature, write_atomically
from tltoolkit.listings import Pane, link_lines, linked_listings, script_and_style, single_listing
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
    environment.filters.update(diff=_diff)
    page = environment.get_template("page.html.j2").render(trace=trace, **_listings(trace))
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


def _pane(listing: Listing) -> Pane:
    return Pane(listing.level, listing.level.upper(), listing.text, listing.lines)


def _listings(trace: Trace) -> dict[str, Markup]:
    """The input by itself, and what the compilers made of it, linked line by line."""
    source = trace.listings.get(Level.TIR)
    products = [each for each in trace.listings.values() if each is not source]
    cuda, ptx, sass = (
        each.text if each else None for each in map(trace.listings.get, (Level.CUDA, Level.PTX, Level.SASS))
    )
    links, panes = link_lines(cuda, ptx, sass, trace.target), list(map(_pane, products))
    return {
        "script_and_style": Markup(script_and_style()),
        "source": Markup(single_listing(_pane(source), MAX_LISTING_CHARACTERS) if source else ""),
        "products": Markup(linked_listings(panes, links, MAX_LISTING_CHARACTERS) if panes else ""),
    }
