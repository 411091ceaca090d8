"""The page of `tltoolkit trace`, opened from disk. The expected lines are found in the listings' own text."""

import pytest
from support import ROOT

from tltoolkit import Kernel
from tltoolkit.listings import Pane, link_lines, linked_listings, script_and_style
from tltoolkit.tracing.page import write_page
from tltoolkit.tracing.runner import Request
from tltoolkit.tracing.tracer import Tracer

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "color_scheme": "dark"}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
_IS_SEEN = """line => {
    const box = line.closest("pre").getBoundingClientRect(), own = line.getBoundingClientRect();
    return own.top >= box.top - 1 && own.bottom <= box.bottom + 1 && box.top >= 0 && box.bottom <= innerHeight;
}"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    request = Request(f"{ROOT / 'tests' / 'data' / 'traced.py'}:tensorized", "sm_80")
    trace, path = Tracer(request).run(request.split()[0]), tmp_path_factory.mktemp("trace") / "trace.html"
    write_page(trace, path)

    def lines_with(level, words):
        return [number for number, line in enumerate(trace.listings[level].text.split("\n"), 1) if words in line]

    return path.as_uri(), lines_with, trace


def opened(browser, address, device):
    page, problems = browser.new_page(**device), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.goto(address)
    page.wait_for_selector(".listing .selected")
    return page, problems


def line(page, level, number):
    return page.locator(f'.listing[data-level="{level}"] [data-line="{number}"]')


def having(page, level, state="lit"):
    lines = page.locator(f'.listing[data-level="{level}"] .{state}')
    return lines.evaluate_all("lines => lines.map(each => Number(each.dataset.line))")


@pytest.mark.parametrize("device", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_a_line_lights_the_others_in_both_directions(device, browser, traced):
    address, lines_with, _ = traced
    page, problems = opened(browser, address, device)

    def press(level, number):
        target = line(page, level, number)
        (target.tap if device is PHONE else target.click)(position={"x": 20, "y": 8})

    call, helper = lines_with("cuda", "_ptx_mma_sync")[-1], lines_with("cuda", '"mma.sync')[0]
    multiplies, machine = lines_with("ptx", "mma.sync"), lines_with("sass", "HMMA")
    assert (having(page, "ptx", "selected"), page.evaluate("scrollY")) == (multiplies[:1], 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]

    press("cuda", lines_with("cuda", "__syncthreads")[0])
    assert having(page, "sass")[:1] == lines_with("sass", "BAR.SYNC")[:1]
    assert line(page, "ptx", lines_with("ptx", "bar.sync")[0]).evaluate(_IS_SEEN)

    press("cuda", call)
    assert set(having(page, "ptx")) - set(lines_with("ptx", "mov.f32")) == set(multiplies)
    assert having(page, "sass") == machine
    assert line(page, "ptx", multiplies[0]).evaluate(_IS_SEEN) and line(page, "sass", machine[0]).evaluate(_IS_SEEN)

    press("sass", lines_with("sass", "STG")[0])
    (store,) = having(page, "cuda")
    assert having(page, "ptx") == lines_with("ptx", "st.global")[:1] and store == lines_with("cuda", "*(float4*)(")[-1]
    assert line(page, "cuda", store).evaluate(_IS_SEEN)

    press("ptx", multiplies[1])
    assert (having(page, "cuda"), having(page, "sass")) == ([helper, call], machine[1:])
    assert line(page, "cuda", call).evaluate(_IS_SEEN)
    assert f"came from CUDA line {call}" in page.inner_text(".listings-status")

    press("cuda", call - 1)
    assert having(page, "ptx") == [] and "has no link" in page.inner_text(".listings-status")
    assert problems == []


def test_links_fragments_the_keyboard_and_copying(browser, traced):
    address, lines_with, trace = traced
    load, machine = lines_with("ptx", "ldmatrix")[0], lines_with("sass", "HMMA")
    page, problems = opened(
        browser, f"{address}#ptx-{load}", DESKTOP | {"permissions": ["clipboard-read", "clipboard-write"]}
    )
    page.wait_for_selector(f'[data-level="ptx"] .selected[data-line="{load}"]')
    assert having(page, "sass") == lines_with("sass", "LDSM.16.M88")
    assert line(page, "ptx", load).evaluate(_IS_SEEN)

    page.click(f'a[href="#sass-{machine[0]}"]')
    page.keyboard.press("ArrowDown")
    assert having(page, "sass", "selected") == [machine[0] + 1] and page.url.endswith(f"#sass-{machine[0] + 1}")
    page.keyboard.press("Escape")
    assert page.locator(".lit, .selected").count() == 0

    page.click('[data-level="ptx"] [data-do="copy"]')
    page.wait_for_selector("button:has-text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()").rstrip() == trace.listings["ptx"].text.rstrip()

    page.click("#tir > summary b")  # folded away until now, it still opens at its multiply
    page.wait_for_function("document.querySelector('#tir pre').scrollTop > 0")
    page.locator("#tir .listings").scroll_into_view_if_needed()
    assert line(page, "tir", trace.listings["tir"].lines[0]).evaluate(_IS_SEEN)
    assert problems == []


def test_every_line_of_an_asm_statement_is_linked(browser, tmp_path):
    """TVM's own intrinsics print theirs over several lines, and NVRTC names only the last."""
    cuda = (
        '__global__ void f(int* p) {\nint x;\nasm volatile(\n"brev.b32 %0, %1;"\n: "=r"(x)\n: "r"(p[1]));\n*p = x;\n}'
    )
    kernel = Kernel.compile(cuda, "sm_80")
    panes = [Pane("cuda", "CUDA", cuda), Pane("ptx", "PTX", kernel.ptx), Pane("sass", "SASS", kernel.sass)]
    html = linked_listings(panes, link_lines(cuda, kernel.ptx, kernel.sass, "sm_80"))
    (tmp_path / "page.html").write_text(f"<!doctype html>{script_and_style()}{html}")
    page = browser.new_page(**DESKTOP)
    page.goto((tmp_path / "page.html").as_uri())

    line(page, "cuda", 4).click()
    page.locator('[data-level="sass"] .lit', has_text="BREV").click()
    assert having(page, "cuda") == [3, 4, 5, 6]
