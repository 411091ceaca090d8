"""Boxes, arrows and wrapped text in SVG. `docs/assets/figures.css` gives them their look.

A drawing is at most `WIDTH` units wide and its text is 12 units high, so that it stays legible on a phone. A picture
that needs more room is several drawings, which stand side by side where they fit. In any text, backticks mark code.
"""

import re
from enum import StrEnum
from math import atan2, cos, sin
from typing import Literal, NamedTuple

from tltoolkit.site import markup

WIDTH = 340
LINE = 15
"""From one line of text to the next."""
_FONT_SIZE, _PADDING, _MARGIN = 12, 6, 2
_PIXELS_PER_UNIT = 1.2
"""Where there is room. A narrow screen shrinks the drawing."""
_HEAD_LENGTH, _HEAD_HALF_WIDTH = 7, 3.5
_CODE = re.compile("`(.*?)`")

Point = tuple[float, float]
Align = Literal["start", "middle", "end"]


class Tone(StrEnum):
    """The colours of figures.css."""

    BLUE = "blue"
    ORANGE = "orange"
    GREEN = "green"
    PURPLE = "purple"
    RED = "red"
    YELLOW = "yellow"
    TEAL = "teal"
    GREY = "grey"


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    @property
    def centre_x(self) -> float:
        return self.x + self.width / 2

    @property
    def centre_y(self) -> float:
        return self.y + self.height / 2

    def cell(self, shape: tuple[int, int], row: int, col: int) -> "Box":
        """One of the equal pieces that `shape`, in rows and columns, cuts it into."""
        height, width = self.height / shape[0], self.width / shape[1]
        return Box(self.x + col * width, self.y + row * height, width, height)


def text_width(text: str) -> float:
    """An estimate, for Helvetica and a monospace font: SVG cannot wrap text by itself."""

    def ems(letter: str) -> float:
        return 0.3 if letter in " .,:;'()fijlrtI" else 0.86 if letter in "mwMW" else 0.7 if letter.isupper() else 0.56

    return _FONT_SIZE * (0.61 * len("".join(_CODE.findall(text))) + sum(map(ems, _CODE.sub("", text))))


def wrap(text: str, width: float) -> list[str]:
    """Break at each newline, and at spaces outside code."""
    lines: list[str] = []
    for paragraph in text.splitlines():
        first, *words = re.findall(r"(?:`.*?`|\S)+", paragraph)
        lines.append(first)
        for word in words:
            if text_width(longer := f"{lines[-1]} {word}") <= width:
                lines[-1] = longer
            else:
                lines.append(word)
    return lines


def box_height(width: float, title: str, detail: str = "") -> float:
    return LINE * len(_box_lines(width, title, detail)) + 2 * _PADDING


def _box_lines(width: float, title: str, detail: str) -> list[tuple[str, str]]:
    """Each line, with its style. Bold letters are about a tenth wider."""
    room = width - 2 * _PADDING
    return [(line, "bold") for line in wrap(title, room / 1.1)] + [(line, "") for line in wrap(detail, room)]


def _with_code(text: str, opening: str, closing: str) -> str:
    tick = markup.text("`")
    return re.sub(f"{tick}(.*?){tick}", rf"{opening}\1{closing}", markup.text(text))


def _number(value: float) -> str:
    return f"{round(value, 1):g}"


def _points(points: tuple[Point, ...]) -> str:
    return " ".join(f"{_number(x)},{_number(y)}" for x, y in points)


def _styled(*styles: str) -> str:
    names = " ".join(filter(None, styles))
    return f' class="{names}"' if names else ""


class Drawing:
    """One `<svg>`, which grows downwards to hold what is drawn. A `style` is a list of classes of figures.css."""

    def __init__(self, label: str, width: float = WIDTH) -> None:
        """`label` is what a screen reader says in place of the picture."""
        self.label, self.width, self.bottom = label, width, 0.0
        self._elements: list[str] = []
        self._has_links = False

    def _add(self, element: str, bottom: float) -> None:
        self._elements.append(element)
        self.bottom = max(self.bottom, bottom)

    def rect(self, box: Box, style: str) -> Box:
        x, y, width, height = map(_number, box)
        self._add(f'<rect x="{x}" y="{y}" width="{width}" height="{height}"{_styled(style)}/>', box.bottom)
        return box

    def polygon(self, *points: Point, style: str) -> None:
        self._add(f'<polygon points="{_points(points)}"{_styled(style)}/>', max(y for _, y in points))

    def line(self, *points: Point, style: str = "") -> None:
        self._add(f'<polyline points="{_points(points)}"{_styled(style)}/>', max(y for _, y in points))

    def arrow(self, *points: Point, style: str = "") -> None:
        """The head is drawn, since a marker needs an id, which would repeat on a page."""
        (from_x, from_y), (x, y) = points[-2:]
        angle = atan2(y - from_y, x - from_x)
        neck_x, neck_y = x - _HEAD_LENGTH * cos(angle), y - _HEAD_LENGTH * sin(angle)
        aside_x, aside_y = -_HEAD_HALF_WIDTH * sin(angle), _HEAD_HALF_WIDTH * cos(angle)
        self.line(*points[:-1], (neck_x, neck_y), style=style)
        corners = (neck_x + aside_x, neck_y + aside_y), (neck_x - aside_x, neck_y - aside_y)
        self.polygon((x, y), *corners, style=f"head {style}".strip())

    def rule(self, box: Box, shape: tuple[int, int], style: str = "faint") -> None:
        """The lines that cut a box into rows and columns."""
        for row in range(1, shape[0]):
            y = box.cell(shape, row, 0).y
            self.line((box.x, y), (box.right, y), style=style)
        for col in range(1, shape[1]):
            x = box.cell(shape, 0, col).x
            self.line((x, box.y), (x, box.bottom), style=style)

    def text(self, x: float, y: float, text: str, align: Align = "middle", style: str = "") -> None:
        """One line, whose middle is at height `y`."""
        content = _with_code(text, '<tspan class="code">', "</tspan>")
        place = f'x="{_number(x)}" y="{_number(y + _FONT_SIZE * 0.35)}"'
        self._add(f"<text {place}{_styled('' if align == 'middle' else align, style)}>{content}</text>", y + LINE / 2)

    def paragraph(self, x: float, y: float, width: float, title: str = "", detail: str = "") -> float:
        """A bold title over plain text, from the top left corner. Returns where it ends."""
        for line, style in _box_lines(width + 2 * _PADDING, title, detail):
            self.text(x, y + LINE / 2, line, "start", style)
            y += LINE
        return y

    def cell(self, box: Box, text: str, style: str) -> Box:
        """A rectangle with one short line in it."""
        self._elements.append("<g>")
        self.rect(box, style)
        self.text(box.centre_x, box.centre_y, text)
        self._elements.append("</g>")
        return box

    def box(self, at: Box, title: str, detail: str = "", *, style: str, link: str = "") -> Box:
        """A rounded box around a title and its detail. It is made taller than `at` if they need that."""
        lines = _box_lines(at.width, title, detail)
        box = at._replace(height=max(at.height, box_height(at.width, title, detail)))
        self._has_links |= bool(link)
        self._elements.append(f'<a href="{link}">' if link else "<g>")
        self.rect(box, f"round {style}")
        for number, (line, weight) in enumerate(lines):
            self.text(box.centre_x, box.centre_y + LINE * (number - (len(lines) - 1) / 2), line, style=weight)
        self._elements.append("</a>" if link else "</g>")
        return box

    def svg(self) -> str:
        width, height = self.width + 2 * _MARGIN, self.bottom + 2 * _MARGIN
        attributes = {
            "xmlns": "http://www.w3.org/2000/svg",
            "class": "drawing",
            "viewBox": f"{-_MARGIN} {-_MARGIN} {_number(width)} {_number(height)}",
            "width": round(width * _PIXELS_PER_UNIT),
            "height": round(height * _PIXELS_PER_UNIT),
            "role": "group" if self._has_links else "img",
            "aria-label": markup.text(self.label.replace("`", "")),
            "data-search-exclude": "",
        }
        opening = " ".join(f'{name}="{value}"' for name, value in attributes.items())
        return f"<svg {opening}>{''.join(self._elements)}</svg>"


def figure(caption: str, *drawings: Drawing) -> str:
    """On one line, so that Markdown leaves it alone. The caption says what to see."""
    pictures = "".join(each.svg() for each in drawings)
    return (
        f'<figure class="figure">{pictures}<figcaption>{_with_code(caption, "<code>", "</code>")}</figcaption></figure>'
    )
