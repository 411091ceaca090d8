"""The built site, opened from disk in a real browser."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, tltoolkit_cli

KINDS = ("index", "fragments", "pitfalls", "pipeline", "mapping", "stages/tensorize_mma", "rules/hang", "api/index")


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


def test_the_site_works_offline(browser, tmp_path):
    """One test, so that parallel workers do not each build the site."""
    site = Path(os.environ.get("TLTOOLKIT_TEST_SITE") or tmp_path / "site")
    if not (site / "index.html").exists():
        done = tltoolkit_cli("docs", "build", "--site-dir", site, cwd=ROOT)
        assert done.returncode == 0, done.stdout + done.stderr
    assert (site / "api" / "objects.inv").exists()
    assert broken_links(site) == []

    page, problems = browser.new_page(viewport={"width": 375, "height": 700}, color_scheme="dark"), []
    page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: problems.append(str(error)))
    # Leaving a page aborts what it was still fetching, such as its icon.
    page.on("requestfailed", lambda each: None if "ERR_ABORTED" in each.failure else problems.append(each.url))
    page.route(re.compile("^https?:"), lambda route: (problems.append(route.request.url), route.abort()))
    for name in (*KINDS, "evidence/sm_90-wgmma-f16-f32-f32-row.col-16x16x16"):
        page.goto((site / f"{name}.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, f"{name} is wider than a phone"

    # The last page shows numbered listings, whose lines must stand beside their numbers.
    numbers, code = (page.locator(f".highlighttable {part} pre").first.bounding_box() for part in (".linenos", ".code"))
    assert code["height"] == pytest.approx(numbers["height"], abs=40)

    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto((site / "index.html").as_uri())
    assert page.get_attribute("body", "data-md-color-scheme") == "slate"
    page.click(".md-search__input")
    page.wait_for_selector(".md-search-result__meta:has-text('Type to start')")
    page.keyboard.type("swizzle", delay=30)
    page.wait_for_selector(".md-search-result__link[href*='fragments']")
    assert problems == []


def broken_links(site):
    pages = {path.resolve(): path.read_text() for path in site.rglob("*.html") if path.name != "404.html"}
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
