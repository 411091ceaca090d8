"""The HTML of listings. It has no blank line, so it can stand in Markdown too.

A `.listings` element holds a `.listing[data-level]` for each pane, and that a `[data-line]` for each line. A line's
`data-cuda` and `data-ptx` name the lines that it came from. `listings.js` needs nothing else.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from tltoolkit.listings.colouring import coloured_lines
from tltoolkit.listings.links import LineLinks

_LANGUAGES = ("cuda", "ptx", "sass")
_SASS_PADDING = re.compile(r"(?m)^ +|(?<= )  +")
_NO_CONTINUATION = re.compile(r"^\s*(#|$)|//|(\*/|[;{}:])\s*$")
"""A line of CUDA whose statement does not go on in the next."""
_HOW_TO_USE = (
    "Click or tap a line to light the lines that it became, or came from, in the other listings. "
    "Lines with a bold number have such links. With the keyboard, Tab to a listing and press Up or Down."
)


@dataclass(frozen=True)
class Pane:
    level: str
    """`cuda`, `ptx` or `sass`; any other name is TVMScript. The URL fragment `#ptx-75` selects line 75 of `ptx`."""
    title: str
    text: str
    marked: Sequence[int] = ()
    """The lines that prove something, counted from 1. The pane opens at the first."""


def script_and_style() -> str:
    """What a page with listings must hold, before or after them. Twice does no harm."""
    style, script = (Path(__file__).with_name(f"listings.{kind}").read_text(encoding="utf-8") for kind in ("css", "js"))
    return re.sub(r"\n\s*", "\n", f"<style>{style}</style>\n<script>{script}</script>")


def single_listing(pane: Pane, most_characters: int | None = None) -> str:
    """A listing with no links. If it is longer than `most_characters`, it keeps what is nearest to its marked lines."""
    return _listings([pane], LineLinks(), most_characters)


def linked_listings(panes: Sequence[Pane], links: LineLinks, most_characters: int | None = None) -> str:
    """Those of CUDA, PTX and SASS that were made, in that order, under a word on how to use them."""
    sentences = [_HOW_TO_USE] if links.cuda_of_ptx or links.ptx_of_sass else []
    prose = "".join(f'<p class="listings-help">{escape(each)}</p>\n' for each in sentences)
    prose += "".join(f'<p class="listings-note">{escape(each)}</p>\n' for each in links.notes)
    return prose + _listings(panes, links, most_characters)


def _listings(panes: Sequence[Pane], links: LineLinks, most_characters: int | None) -> str:
    sections = "\n".join(_section(pane, links, most_characters) for pane in panes)
    status = '<p class="listings-status" role="status"></p>' if len(panes) > 1 else ""
    opening = f'<div class="listings" data-panes="{len(panes)}" data-search-exclude>'
    return f'{opening}<div class="listings-panes">{sections}</div>{status}</div>'


def _section(pane: Pane, links: LineLinks, most_characters: int | None) -> str:
    level, title = escape(pane.level), escape(pane.title)
    return (
        f'<section class="listing" data-level="{level}">'
        f'<div class="listing-head"><strong>{title}</strong><span class="listing-count"></span>'
        f'<button type="button" data-do="previous" aria-label="Previous lit line of {title}" hidden>&uarr;</button>'
        f'<button type="button" data-do="next" aria-label="Next lit line of {title}" hidden>&darr;</button>'
        '<button type="button" data-do="wrap" aria-pressed="false">Wrap</button>'
        '<button type="button" data-do="copy">Copy</button></div>'
        f'<pre tabindex="0" role="group" aria-label="{title}">{"".join(_rows(pane, links, most_characters))}</pre>'
        "</section>"
    )


def _rows(pane: Pane, links: LineLinks, most_characters: int | None) -> Iterator[str]:
    text = (_SASS_PADDING.sub("", pane.text) if pane.level == "sass" else pane.text).rstrip("\n")
    lines, marked, sources = text.split("\n"), set(pane.marked), _sources(pane, links)
    language = pane.level if pane.level in _LANGUAGES else "python"
    shown_up_to = 0
    for run in _runs_to_show(lines, pane.marked, most_characters):
        yield _gap(run.start - 1 - shown_up_to)
        # Each run is coloured by itself, so that a huge listing costs no more than the part that is shown.
        for number, code in zip(run, coloured_lines("\n".join(lines[n - 1] for n in run), language), strict=True):
            proof = f' id="{escape(pane.level)}-{number}" class="marked"' if number in marked else ""
            proof += " data-opens" if number in pane.marked[:1] else ""
            yield f'<span data-line="{number}"{proof}{sources.get(number, "")}>{code}\n</span>'
        shown_up_to = run[-1]
    yield _gap(len(lines) - shown_up_to)


def _gap(count: int) -> str:
    words = "1 line is left out" if count == 1 else f"{count} lines are left out"
    return f'<span class="listing-gap">{words}\n</span>' if count else ""


def _sources(pane: Pane, links: LineLinks) -> dict[int, str]:
    """The attributes of each line that has links. A line that others came from names itself."""

    def cuda_of(ptx_line: int) -> str:
        lines = links.cuda_of_ptx.get(ptx_line)
        return f' data-cuda="{" ".join(map(str, lines))}"' if lines else ""

    if pane.level == "cuda":
        named = {line for lines in links.cuda_of_ptx.values() for line in lines}
        return {line: f' data-cuda="{source}"' for line, source in _whole_statements(pane.text, named).items()}
    if pane.level == "ptx":
        return {
            line: f'{cuda_of(line)} data-ptx="{line}"' for line in {*links.cuda_of_ptx, *links.ptx_of_sass.values()}
        }
    if pane.level == "sass":
        return {line: f'{cuda_of(source)} data-ptx="{source}"' for line, source in links.ptx_of_sass.items()}
    return {}


def _whole_statements(cuda: str, named: set[int]) -> dict[int, int]:
    """NVRTC names only the last line of an `asm` statement. Each line that leads up to a named one stands for it."""
    lines, found = cuda.split("\n"), {line: line for line in named}
    for line in named:
        for earlier in range(min(line - 1, len(lines)), 0, -1):
            if earlier in named or _NO_CONTINUATION.search(lines[earlier - 1]):
                break
            found[earlier] = line
    return found


def _runs_to_show(lines: Sequence[str], marked: Sequence[int], most_characters: int | None) -> list[range]:
    """Runs of line numbers that fit the limit: the marked lines, then those nearest to one. The first always fits."""
    numbers = range(1, len(lines) + 1)
    if most_characters is None or sum(map(len, lines)) + len(lines) <= most_characters:
        return [numbers]
    centres = sorted(marked) or [1]

    def distance(number: int) -> int:
        after = bisect_left(centres, number)
        return min(abs(number - centre) for centre in centres[max(after - 1, 0) : after + 1])

    kept: set[int] = set()
    for number in sorted(numbers, key=distance):
        most_characters -= len(lines[number - 1]) + 1
        if kept and most_characters < 0:
            break
        kept.add(number)
    starts, ends = (sorted(number for number in kept if number + step not in kept) for step in (-1, 1))
    return [range(start, end + 1) for start, end in zip(starts, ends, strict=True)]
