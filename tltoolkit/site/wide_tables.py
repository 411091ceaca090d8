"""Markdown tables of long names, which wrap on paper and become one card to a row on a phone."""

from collections.abc import Iterable, Mapping, Sequence

from tltoolkit.site import markup

Rows = Iterable[Sequence[object]]


def wide_table(kind: str, header: Sequence[str], groups: Mapping[str, Rows]) -> str:
    """Each group starts with a row that holds only its title, unless that is empty.

    `assets/wide-tables.css` has the widths and labels of each `kind`. A Markdown table cannot carry a class, so the
    paragraph before it does, and the part brings its style to whichever page it stands on.
    """
    rows: list[Sequence[object]] = []
    for title, members in groups.items():
        if title:
            rows.append([title, *[""] * (len(header) - 1)])
        rows.extend(members)
    marker = f'<link rel="stylesheet" href="/assets/wide-tables.css">\n{{ .wide-table .{kind} }}'
    return markup.paragraphs(marker, markup.table(header, rows))
