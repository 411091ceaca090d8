"""The table of rules, where each rule's pages are, and what other pages take from them."""

from functools import partial
from pathlib import Path

from tltoolkit import hazards
from tltoolkit.errors import ToolkitError
from tltoolkit.files import read_text
from tltoolkit.findings import Rule
from tltoolkit.hazards.demonstration import PRELUDE
from tltoolkit.site import markup
from tltoolkit.site.material import Material
from tltoolkit.site.rule_examples import show_example

_FOLDER = "rules"
_BORROWED = {"mirror_rows": Rule.SHARED_RACE, "transpose": Rule.BANK_CONFLICT}
"""The examples that also open the page of a command, each with the rule on whose page it stands."""


def parts(material: Material) -> markup.Parts:
    docs = material.checkout.docs

    def borrowed(kernel: str, rule: Rule) -> str:
        return show_example(read_text(docs / page_of(rule)), kernel, rule, docs / _FOLDER, material.command_line)

    return {
        "rules": partial(rule_table, docs),
        "example macros": partial(macro_listing, docs),
        **{f"example: {kernel}": partial(borrowed, kernel, rule) for kernel, rule in _BORROWED.items()},
    }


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
    listings = {
        "The macros of the static rules": PRELUDE.strip(),
        "macros.cuh": read_text(docs / _FOLDER / "macros.cuh"),
    }
    return markup.paragraphs(
        *(markup.nested(f'??? quote "{title}"', markup.fence(source, "cuda")) for title, source in listings.items())
    )
