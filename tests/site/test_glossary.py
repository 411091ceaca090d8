import re

import pytest
from support import ROOT

from tltoolkit.site.glossary import TermLinker, read_terms

GLOSSARY = (ROOT / "docs" / "glossary.md").read_text()
TERMS = read_terms(GLOSSARY)


def links(page):
    return re.findall(r'<a class="term" href="g#([^"]+)"[^>]*>(.*?)</a>', TermLinker(TERMS).link(page, "g"), re.S)


def test_every_heading_is_a_term_with_spellings_of_its_own():
    assert len(TERMS) == GLOSSARY.count("\n### ")
    spellings = [each for term in TERMS for each in term.spellings]
    assert len(spellings) == len(set(spellings))
    assert all(term.gist.endswith(".") and "](" not in term.gist for term in TERMS)


def test_the_words_that_a_newcomer_meets_first_are_there():
    found = links("<p>PTX, SASS, TMA, TIRx, HMMA and a tensor intrinsic</p>")
    assert [anchor for anchor, _ in found] == ["ptx", "sass", "tma", "tirx", "hmma", "tensor-intrinsic"]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<p>PTX and more PTX</p><p>PTX</p>", [("ptx", "PTX")]),
        ("<p>Tensor\nCores</p>", [("tensor-core", "Tensor\nCores")]),
        ("<p>A warpgroup of warps</p>", [("warpgroup", "warpgroup"), ("warp", "warps")]),
        ("<p>Inline PTX</p>", [("inline-ptx", "Inline PTX")]),
        ("<p><code>mma.sync</code></p>", [("mmasync", "<code>mma.sync</code>")]),
        ("<p><code>a PTX file</code> kernel.ptx wmma.mma.sync warp-sync</p>", []),
        ('<h2>PTX</h2><a href="x">SASS</a><pre><code>TMA</code></pre><svg><text>warp</text></svg>', []),
        ('<img alt="PTX"><!-- SASS -->', []),
        ("<details><details>PTX</details>PTX!</details><p>PTXs</p>", [("ptx", "PTXs")]),
    ],
)
def test_only_the_first_use_that_a_reader_sees_in_prose_is_linked(page, expected):
    assert links(page) == expected
    assert re.sub(r'<a class="term"[^>]*>(.*?)</a>', r"\1", TermLinker(TERMS).link(page, "g"), flags=re.S) == page
