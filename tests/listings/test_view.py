import re
from html import unescape

import pytest

from tltoolkit.listings import LineLinks, Pane, linked_listings, script_and_style, single_listing


def shown(html):
    rows = re.findall(r'<span data-line="(\d+)"[^>]*>(.*)\n</span>', html)
    return {int(number): unescape(re.sub("<.*?>", "", code)) for number, code in rows}


@pytest.mark.parametrize("level", ["cuda", "ptx", "sass", "tir"])
def test_source_text_stays_text_and_each_line_keeps_its_number(level):
    lines = ["", "/* <script>", "", "</pre> & */", '\tx[0](/y) "z', "```", "a\rb", "end"]
    html = single_listing(Pane(level, "<u>", "\n".join(lines)))
    assert shown(html) == {number: line.replace("\r", "") for number, line in enumerate(lines, 1)}
    assert not re.search(r"<script>|<u>|</pre> |\]\(|\t|\n\n|\n`", html)


def test_the_script_and_style_can_stand_in_markdown():
    assert "\n\n" not in script_and_style()


def test_a_long_listing_keeps_its_proving_lines_and_counts_the_rest():
    text = "\n".join(f"add.s32 %r{number}, %r0, 1;" for number in range(1, 5001))
    html = single_listing(Pane("ptx", "PTX", text, [4000, 2000]), 1000)
    lines = shown(html)
    assert {1995, 2000, 2005, 3995, 4000, 4005} <= lines.keys() and len(lines) < 50
    assert all(f"%r{number}," in line for number, line in lines.items())
    assert len(lines) + sum(map(int, re.findall(r"(\d+) lines are left out", html))) == 5000
    assert re.findall(r'data-line="(\d+)"[^>]*data-opens', html) == ["4000"]


def test_a_proving_line_longer_than_the_limit_is_kept():
    assert shown(single_listing(Pane("cuda", "CUDA", f"a\n{'b' * 50}\nc", [2]), 10)) == {2: "b" * 50}


def test_with_no_links_it_says_why_and_promises_none():
    html = linked_listings([Pane("cuda", "CUDA", "a"), Pane("ptx", "PTX", "b")], LineLinks(notes=["It <differs>."]))
    assert "It &lt;differs&gt;." in html and "Click" not in html
