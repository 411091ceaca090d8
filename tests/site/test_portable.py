import base64
import re
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from tltoolkit.site import markup, portable


def rendered(page):
    return MarkdownIt("commonmark").enable("table").render(portable.markdown(page, ".a > b { fill: red }"))


def test_boxes_folds_and_tabs_become_commonmark():
    listing = markup.fence("HMMA R1;\n\nEXIT;", "nvsass", numbered=True, marked=[1])
    box = markup.nested('!!! success "Checked"', "It holds.", listing, markup.nested('??? note "More"', "Inside."))
    page = rendered(markup.paragraphs(box, markup.nested('=== "Tab"', "In a tab."), "After."))
    quoted, _, after = page.partition("</blockquote>")
    assert "<strong>Checked</strong>" in quoted
    assert '<code class="language-nvsass">HMMA R1;\n\nEXIT;\n</code>' in quoted
    assert "<details><summary>More</summary>\n<p>Inside.</p>\n</details>" in quoted
    assert after.split() == ["<p><strong>Tab</strong></p>", "<p>In", "a", "tab.</p>", "<p>After.</p>"]


def test_code_is_left_as_it_is():
    code = '!!! note "x"\n    a[i](j) { .y }\n<code>z</code>'
    assert portable.markdown(markup.fence(code, "{ .text .wrapped }"), "") == f"```text\n{code}\n```\n"
    assert portable.markdown("`T.ptx[name](a)`", "") == "`T.ptx[name](a)`\n"


def test_only_links_that_work_anywhere_are_kept():
    page = 'See [the `a[0]`\npage](../x.md#y), <a href="/z.html">z</a> and [TVM](https://example.org "t").\n{ .aside }'
    assert portable.markdown(page, "") == 'See the `a[0]`\npage, z and [TVM](https://example.org "t").\n'


def test_a_table_keeps_its_cells():
    page = rendered(markup.table(("A", "B"), [(markup.code("x_y[0]"), markup.code("a|b"))]))
    assert re.findall(r"<td><code>(.*?)</code></td>", page) == ["x_y[0]", "a|b"]


def test_a_figure_takes_its_styles_along():
    svg = '<svg xmlns="http://www.w3.org/2000/svg" aria-label="A ring"><text>1</text></svg>'
    page = rendered(f'<figure class="figure">{svg}<figcaption>What to see.</figcaption></figure>')
    image = re.search(r'<img alt="A ring" [^>]*src="data:image/svg\+xml;base64,([^"]+)"', page)
    style, text = ElementTree.fromstring(base64.b64decode(image[1]))
    assert ".a > b" in style.text
    assert text.text == "1"
    assert "<p>What to see.</p>" in page
