"""Every figure is legible on a phone, under the theme's own style sheets."""

from importlib.resources import files
from pathlib import Path

import pytest
from support import ROOT

from tltoolkit.site.figures import PARTS
from tltoolkit.site.figures.drawing import Box, Drawing, figure

FAULTS = Path(__file__).with_name("legibility.js").read_text()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    yield page
    page.close()


def show(page, figures):
    """The margins are those of a figure in a collapsed block, which has the least room."""
    theme = sorted(Path(str(files("material")), "templates", "assets", "stylesheets").glob("*.css"))
    style = "".join(each.read_text() for each in (*theme, ROOT / "docs" / "assets" / "figures.css"))
    page.set_content(f'<style>{style}</style><body><div class="md-typeset" style="margin: 0 30px">{figures}</div>')


def faults(page, scheme, media):
    page.evaluate("scheme => document.body.dataset.mdColorScheme = scheme", scheme)
    page.emulate_media(media=media)
    return "\n".join(page.evaluate(FAULTS))


def test_every_figure_is_legible_on_a_phone_and_on_paper(page):
    show(page, "".join(part() for name, part in PARTS.items() if "mermaid" not in name))
    for scheme, media in (("default", "screen"), ("slate", "screen"), ("slate", "print")):
        assert faults(page, scheme, media) == "", (scheme, media)


def test_an_illegible_figure_is_noticed(page):
    drawing = Drawing("wide", width=600)
    drawing.rect(Box(0, 0, 600, 40), "yellow solid")
    drawing.cell(Box(100, 10, 20, 20), "too long", "outline")
    drawing.text(110, 20, "x")
    show(page, figure("", drawing))
    found = faults(page, "slate", "screen")
    assert all(each in found for each in ("is small", "leaves its box", "overlaps", "is faint"))
