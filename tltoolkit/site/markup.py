"""Write Markdown in which names and source text stay text."""

import base64
import html
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence

from tltoolkit.evidence import folder
from tltoolkit.site.subjects import LLVM

Parts = dict[str, Callable[[], str]]
"""What makes the Markdown of each generated part, by the part's name."""

LANGUAGES = {
    folder.TIR_BEFORE: "python",
    folder.TIR_AFTER: "python",
    folder.TIR_LOWERED: "python",
    folder.CUDA: "cuda",
    folder.PTX: "nvptx",
    folder.SASS: "nvsass",
    LLVM: "llvm",
}


def text(value: object) -> str:
    """Prose that no Markdown or HTML in it can break out of."""
    escaped = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(r"[\\`*_\[\]|{}\"]", lambda match: f"&#{ord(match[0])};", escaped)


def code(value: object) -> str:
    return f"<code>{text(value)}</code>"


def enumerated(words: Sequence[str], conjunction: str) -> str:
    """Such as "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def fence(source: str, language: str = "text", *, numbered: bool = False, marked: Iterable[int] = ()) -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", source))])
    options = ' linenums="1"' if numbered else ""
    if lines := " ".join(map(str, sorted(set(marked)))):
        options += f' hl_lines="{lines}"'
    return f"{ticks}{language}{options}\n{source.rstrip()}\n{ticks}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Cells are Markdown already."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def nested(opening: str, *parts: str) -> str:
    """An admonition, a collapsed block or a tab."""
    return f"{opening}\n\n{textwrap.indent(paragraphs(*parts), '    ')}"


def data_url(content: str, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.encode()).decode()}"


def download(label: str, file_name: str, content: str, media_type: str) -> str:
    """A link that holds the file itself. From `file://`, a browser would show a file of the site, not save it."""
    return f'<a download="{html.escape(file_name)}" href="{data_url(content, media_type)}">{text(label)}</a>'


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
