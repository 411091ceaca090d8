"""The built site, opened from disk in a real browser."""

import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
from support import ROOT, tltoolkit_cli

PHONE, DESKTOP = {"width": 390, "height": 700}, {"width": 1280, "height": 800}
EVIDENCE = "evidence/sm_89-mma-f16-f32-f32-row.col-16x16x16"
WITHOUT_FIGURES = ("index", "pitfalls", "mapping", "faults", "for-triton", "rules/hang", "api/index", EVIDENCE)
ILLEGIBLE = Path(__file__).with_name("legibility.js").read_text()
SHOW_ALL_FIGURES = """() => {
    for (const fold of document.querySelectorAll("details:has(figure)")) fold.open = true;
    for (const tab of document.querySelectorAll(".tabbed-block:has(figure)")) tab.style.display = "block";
}"""


def test_the_site_works_offline(browser, tmp_path):
    """One test, so that parallel workers do not each build the site."""
    site = Path(os.environ.get("TLTOOLKIT_TEST_SITE") or tmp_path / "site")
    if not (site / "index.html").exists():
        done = tltoolkit_cli("docs", "build", "--site-dir", site, cwd=ROOT)
        assert done.returncode == 0, done.stdout + done.stderr
    pages = {path.resolve(): path.read_text() for path in site.rglob("*.html") if path.name != "404.html"}
    assert (site / "api" / "objects.inv").exists()
    assert broken_links(pages) == []
    assert leaks_of_the_builders_paths(site) == []

    page, problems = browser.new_page(viewport=PHONE), []
    page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: problems.append(str(error)))
    # Leaving a page aborts what it was still fetching, such as its icon.
    page.on("requestfailed", lambda each: None if "ERR_ABORTED" in each.failure else problems.append(each.url))
    page.route(re.compile("^https?:"), lambda route: (problems.append(route.request.url), route.abort()))

    check_pages_on_a_phone(page, site, pages)
    check_linked_listings(page, site)
    page.set_viewport_size(DESKTOP)
    check_downloads(page, site)
    check_glossary(page, site)
    check_search_and_colours(page, site)
    assert problems == []


def visit(page, site, name):
    page.goto((site / f"{name}.html").as_uri())


def check_pages_on_a_phone(page, site, pages):
    with_figures = [path for path, text in pages.items() if "<figure" in text]
    assert len(with_figures) >= 10
    for path in (*with_figures, *(site / f"{name}.html" for name in WITHOUT_FIGURES)):
        page.goto(path.as_uri())
        page.evaluate(SHOW_ALL_FIGURES)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], f"{path} is wider than a phone"
        assert page.locator("figure svg:not(.drawing)").count() == 0, f"{path} has a figure that is not measured"
        assert page.evaluate("[...document.querySelectorAll('.language-sh code')].every(e => e.scrollWidth <= 390)")
        for scheme in ("default", "slate"):
            page.evaluate("scheme => document.body.dataset.mdColorScheme = scheme", scheme)
            assert page.evaluate(ILLEGIBLE) == [], (path, scheme)


def check_linked_listings(page, site):
    def lines(level, state=""):
        return page.locator(f'.listing[data-level="{level}"] [data-line]{state}')

    def select(level, words):
        lines(level).filter(has_text=words).last.click(position={"x": 20, "y": 8})

    def lit(level):
        return "".join(lines(level, ".lit").all_text_contents())

    for name in ("lessons/walkthrough", EVIDENCE):
        visit(page, site, name)
        assert "mma.sync" in lines("ptx", ".selected").text_content(), "it opens at the proving line"
        select("cuda", "_ptx_ldmatrix")
        assert "ldmatrix" in lit("ptx") and "LDSM" in lit("sass") and "HMMA" not in lit("sass")
        select("sass", "HMMA")
        assert "mma.sync" in lit("ptx") and "_ptx_mma_sync" in lit("cuda") and "ldmatrix" not in lit("cuda")

    link = page.locator('article a[href^="#ptx-"]').first
    link.click()
    assert lines("ptx", ".selected").get_attribute("data-line") == link.get_attribute("href").removeprefix("#ptx-")


def check_downloads(page, site):
    def saved(name):
        visit(page, site, name)
        with page.expect_download() as started:
            page.click("a[download]")
        return started.value.suggested_filename, Path(started.value.path()).read_text()

    for name in ("lessons/walkthrough", "stages/inject_fence_proxy"):
        file_name, text = saved(name)
        assert (file_name, text) == (f"{Path(name).name}.ipynb", (site / f"{name}.ipynb").read_text())
        nbformat.validate(json.loads(text))
        prose = "\n".join(each.source for each in nbformat.reads(text, 4).cells if each.cell_type == "markdown")
        assert "> **Checked: " in prose and "data:image/svg+xml" in prose
        assert not re.search(r"```claim|<!-- |\btvm:|<script", prose)

    file_name, text = saved("report")
    assert (file_name, text) == ("tltoolkit-report.md", (site / "report.md").read_text())
    headings = [each.rstrip("\N{PILCROW SIGN}") for each in page.locator("article h2").all_text_contents()]
    assert re.findall(r"^## (.+)", text, re.MULTILINE) == headings
    for words in ("```mermaid", "codegen_cuda.cc", "llvm.nvvm.wmma", "mma.sync.aligned.m16n8k16", "apache/tvm/pull/"):
        assert words in text
    assert not re.search(r"<!-- |<svg|<link|^(!!!|\?\?\?|===) |\]\((?!https:)\S+\.md", text, re.MULTILINE)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 990})  # A4, within its margins
    cut = "[...document.querySelectorAll('article *')].filter(e => e.clientWidth && e.scrollWidth > e.clientWidth + 1)"
    assert page.evaluate(f"{cut}.filter(e => !e.closest('svg')).map(e => e.outerHTML.slice(0, 80))") == []
    page.emulate_media(media="screen")
    page.set_viewport_size(DESKTOP)


def check_glossary(page, site):
    visit(page, site, "lessons/walkthrough")
    page.click('a.term[href$="#ptx"]')
    page.wait_for_selector("h3#ptx:target")


def check_search_and_colours(page, site):
    visit(page, site, "index")
    page.click('label[title="Switch to dark"]')
    for words, result in (("swizzle", "fragments"), ("simulate", "api/index.html#tltoolkit.simulate")):
        visit(page, site, "index")
        page.click(".md-search__input")
        page.wait_for_selector(".md-search-result__meta:has-text('Type to start')")
        page.keyboard.type(words, delay=30)
        page.wait_for_selector(f".md-search-result__link[href*='{result}']")
    visit(page, site, "api/index")
    assert page.get_attribute("body", "data-md-color-scheme") == "slate"


def leaks_of_the_builders_paths(site):
    paths = re.compile("|".join(re.escape(f"{each}/") for each in (ROOT, sys.prefix)) + r"|/tmp/tltoolkit-")
    texts = (path for path in site.rglob("*") if path.suffix in (".html", ".ipynb", ".md"))
    return [(path.name, found[0]) for path in texts if (found := paths.search(path.read_text()))]


def broken_links(pages):
    broken = []
    for path, text in pages.items():
        for link in set(re.findall(r'<(?:a|link|script|img)\b[^>]*?\b(?:href|src)="([^"]*)"', text)):
            url = urlsplit(link)
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if not url.scheme and not (
                target.exists() and (not url.fragment or f'id="{url.fragment}"' in pages[target])
            ):
                broken.append(f"{path.name}: {link}")
    return broken
