"""Turn a page into Markdown that stands alone, for a notebook or a download.

The site's boxes, folds and tabs are extensions of MkDocs, its figures need its style sheet, and its links need the
other pages. What comes out here needs only CommonMark with tables.
"""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from tltoolkit.site import markup

_INDENT = "    "
_FENCE = re.compile(r"(?P<marks> *`{3,})[ {.]*(?P<language>[\w+-]*)[^`]*")
_NESTED = re.compile(r'(?:(?P<marker>!!!|\?\?\?\+?)[ \w]+|=== )"(?P<title>.*)"')
_SITE_ONLY = re.compile(r"<!-- site only -->.*?<!-- end of site only -->\n*|<span></span>\n\{ [^}]* \}\n*", re.DOTALL)
"""A passage that is marked so, or an empty paragraph that only carries a class."""
_FIGURE = re.compile(r"<figure\b.*?</figure>", re.DOTALL)
_SVG = re.compile(r"(<svg\b[^>]*>)(.*?</svg>)", re.DOTALL)
_CAPTION = re.compile(r"<figcaption>(.*?)</figcaption>", re.DOTALL)
_CODE_SPAN = re.compile(r"(`+).+?\1", re.DOTALL)
_LINK_WITHIN_SITE = re.compile(r"\[((?:[^\[\]`]|`[^`]*`)+)\]\((?!https?:)[^()]*\)")
_HTML_LINK_WITHIN_SITE = re.compile(r'<a href="(?!https?:)[^"]*"[^>]*>(.*?)</a>')
_ATTRIBUTES = re.compile(r"[ \n]?\{ [#.][^{}\n]* \}")


def markdown(page: str, figure_styles: str) -> str:
    """`figure_styles` is the CSS that each figure takes along."""
    page = _FIGURE.sub(lambda figure: _as_images(figure[0], figure_styles), _SITE_ONLY.sub("", page))
    return "\n".join(_blocks(page.split("\n"))).strip() + "\n"


def _blocks(lines: Sequence[str]) -> Iterator[str]:
    position = 0
    while position < len(lines):
        line, rest = lines[position], lines[position + 1 :]
        if fence := _FENCE.fullmatch(line):
            code = list(takewhile(fence["marks"].__ne__, rest))
            yield from (fence["marks"] + fence["language"], *code, fence["marks"])
            position += len(code) + 2
        elif nested := _NESTED.fullmatch(line):
            body = list(takewhile(lambda each: not each or each.startswith(_INDENT), rest))
            inside = "\n".join(_blocks([each.removeprefix(_INDENT) for each in body])).strip()
            yield from (_nested(nested["marker"], nested["title"], inside), "")
            position += len(body) + 1
        else:
            prose = [line, *takewhile(lambda each: not (_FENCE.fullmatch(each) or _NESTED.fullmatch(each)), rest)]
            yield _inline("\n".join(prose))
            position += len(prose)


def _nested(marker: str | None, title: str, inside: str) -> str:
    """A box becomes a quotation and a closed fold stays one. A tab or an open fold becomes a titled passage."""
    if marker == "???":
        return f"<details><summary>{title}</summary>\n\n{inside}\n\n</details>"
    titled = f"**{_inline(title)}**\n\n{inside}"
    return "\n".join(f"> {line}".rstrip() for line in titled.split("\n")) if marker == "!!!" else titled


def _inline(prose: str) -> str:
    spans = [each.span() for each in _CODE_SPAN.finditer(prose)]

    def unlinked(link: re.Match[str]) -> str:
        return link[0] if any(start <= link.start() < end for start, end in spans) else link[1]

    prose = _HTML_LINK_WITHIN_SITE.sub(r"\1", _LINK_WITHIN_SITE.sub(unlinked, prose))
    return re.sub(r"<code>([^<]*)</code>", _as_code_span, _ATTRIBUTES.sub("", prose))


def _as_code_span(element: re.Match[str]) -> str:
    """Unless it holds a character that would end the span, or the cell of a table around it."""
    text = html.unescape(element[1])
    return element[0] if not text or {"`", "|"} & set(text) else f"`{text}`"


def _as_images(figure: str, styles: str) -> str:
    style = f"<style><![CDATA[svg {{ background: white; }} {styles}]]></style>"
    caption = _CAPTION.search(figure)
    images = [
        f'<img alt="{label[1] if label else ""}" width="420" src="{markup.data_url(drawing, "image/svg+xml")}">'
        for opening, rest in _SVG.findall(figure)
        for label, drawing in [(re.search(r'aria-label="([^"]*)"', opening), opening + style + rest)]
    ]
    return markup.paragraphs(" ".join(images), caption[1] if caption else "")
