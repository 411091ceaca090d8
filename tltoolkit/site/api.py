"""Make what Sphinx wrote for the API a page of the site, so that it shares the site's search and colours."""

import re

from tltoolkit.site import markup

_SECTION = re.compile(r'<section id="(?P<id>[^"]+)">\s*(?P<anchors>(?:<span id="[^"]+"></span>)*)<h(\d)>(.*?)</h\3>')
_ENTRY = re.compile(
    r'^(?P<opening><dl class="py \w+">\n<dt [^>]*?) id="(?P<id>[\w.]+)"'
    r'(?=>\n(?:<(?!dd)[^\n]*?)?<span class="sig-prename descclassname">)',
    re.MULTILINE,
)
"""The start of a name that belongs to no class. Only those are printed with what comes before their last dot."""


def api_page(body: str) -> str:
    """Each section and each name gets a Markdown heading, which search and the table of contents then find."""

    def section(match: re.Match[str]) -> str:
        return f"\n\n{'#' * int(match[3])} {match[4]} {{ #{match['id']} }}\n\n{match['anchors']}\n\n"

    def entry(match: re.Match[str]) -> str:
        name = re.sub(r"^tltoolkit\.(testing\.)?", "", match["id"])
        return f"\n\n### {markup.text(name)} {{ #{match['id']} }}\n\n{match['opening']}"

    return _ENTRY.sub(entry, _SECTION.sub(section, body)).replace("</section>", "").strip() + "\n"
