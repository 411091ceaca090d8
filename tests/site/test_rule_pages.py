"""Every rule has a page, and its examples show what the page says."""

import shutil

import pytest
from support import ROOT

from tltoolkit.cli.reference import transcript
from tltoolkit.errors import ToolkitError
from tltoolkit.findings import Rule
from tltoolkit.site import rules
from tltoolkit.site.rule_examples import show_example, show_examples

DOCS = ROOT / "docs"
PAGES = rules.example_pages(DOCS)


def shown(text, rule):
    return show_examples(text, rule, DOCS / "rules", transcript)


def test_each_rule_is_linked_from_the_table_and_the_navigation():
    table, navigation = rules.rule_table(DOCS), (ROOT / "mkdocs.yml").read_text()
    assert set(PAGES) == set((DOCS / "rules").glob("*.md"))
    for page in {*map(rules.page_of, Rule), *(f"rules/{each.name}" for each in PAGES)}:
        assert (DOCS / page).is_file() or "show_rule(" in (ROOT / "tltoolkit" / page).with_suffix(".py").read_text()
        assert f"]({page})" in table
        assert f"- {page}\n" in navigation


def test_a_rule_with_no_page_is_refused(tmp_path):
    shutil.copytree(DOCS / "rules", tmp_path / "rules", ignore=shutil.ignore_patterns("hang.md"))
    with pytest.raises(ToolkitError, match="the rule hang has no page"):
        rules.example_pages(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_break_their_rule_and_are_clean_once_fixed(page):
    text = shown(page.read_text(), PAGES[page])
    assert f" [{PAGES[page]}] in " in text
    assert "hl_lines=" in text, "the finding names no line of the listing"
    assert "/tltoolkit-" not in text
    assert str(ROOT) not in text


def test_another_page_can_show_one_example_by_its_name():
    page, arguments = (DOCS / "rules" / "bad_mask.md").read_text(), (Rule.BAD_MASK, DOCS / "rules", transcript)
    text = show_example(page, "short_sum", *arguments)
    assert "error [bad-mask] in short_sum" in text
    assert "half_sums" not in text
    with pytest.raises(ToolkitError, match="no example called long_sum"):
        show_example(page, "long_sum", *arguments)


@pytest.mark.parametrize(
    ("rule", "old", "new", "complaint"),
    [
        (Rule.MISALIGNED, "", "", "should give only that error"),
        (Rule.OUT_OF_BOUNDS, "> error", "> warning", "should give only that warning"),
        (Rule.OUT_OF_BOUNDS, "> error: ", "> error: not ", 'with "not '),
        (Rule.OUT_OF_BOUNDS, "i + 1 < n", "i <= n", "not clean with its fix"),
        (Rule.OUT_OF_BOUNDS, "$ tltoolkit", "tltoolkit", "malformed"),
    ],
)
def test_an_example_that_shows_something_else_is_refused(rule, old, new, complaint):
    with pytest.raises(ToolkitError, match=complaint):
        shown((DOCS / "rules" / "out_of_bounds.md").read_text().replace(old, new), rule)
