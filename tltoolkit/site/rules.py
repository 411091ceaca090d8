"""The table of rules, and where each rule's pages are."""

from pathlib import Path

from tltoolkit import hazards
from tltoolkit.errors import ToolkitError
from tltoolkit.files import read_text
from tltoolkit.findings import Rule
from tltoolkit.site import markup

_FOLDER = "rules"


def page_of(rule: Rule) -> str:
    """From the root of the site. A static rule's page is its literate module."""
    return f"{'hazards' if str(rule) in hazards.RULES else _FOLDER}/{rule.name.lower()}.md"


def example_pages(docs: Path) -> dict[Path, Rule]:
    """The pages in `docs/rules/`. Every rule that is not static needs one, and a static rule may have one too."""
    pages = {docs / _FOLDER / f"{rule.name.lower()}.md": rule for rule in Rule}
    for page, rule in pages.items():
        if not page.is_file() and str(rule) not in hazards.RULES:
            raise ToolkitError(f"the rule {rule} has no page; write {page}")
    return {page: rule for page, rule in pages.items() if page.is_file()}


def rule_table(docs: Path) -> str:
    """Every rule, with links to its pages."""
    second_pages = {rule for rule in example_pages(docs).values() if str(rule) in hazards.RULES}

    def name(rule: Rule) -> str:
        second = f"<br>and [more forms]({_FOLDER}/{rule.name.lower()}.md)" if rule in second_pages else ""
        return f"[{markup.code(rule)}]({page_of(rule)}){second}"

    rows = [(name(rule), markup.text(rule.summary), rule.severity, markup.text(rule.fix)) for rule in Rule]
    return markup.table(("Rule", "Finds", "Severity", "Fix"), rows)


def macro_listing(docs: Path) -> str:
    return markup.nested('??? quote "macros.cuh"', markup.fence(read_text(docs / _FOLDER / "macros.cuh"), "cuda"))
