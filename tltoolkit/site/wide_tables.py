"""Markdown tables of long names, which wrap on paper and become one card to a row on a phone."""

from collections.abc import Iterable, Mapping, Sequence

from tltoolkit.site import markup

Rows = Iterable[Sequence[object]]


def wide_table(kind: str, header: Sequence[str], groups: Mapping[str, Rows]) -> str:
    """Each group starts with a row that holds only its title, unless that is empty.

    `assets/wide-tables.css` has the widths and labels of each `kind`. A Markdown table cannot carry a class, so an
    empty paragraph before it does.
    """
    rows: list[Sequence[object]] = []
    for title, members in groups.items():
        if title:
            rows.append([title, *[""] * (len(header) - 1)])
        rows.extend(members)
    marker = f"<span></span>\n{{ .wide-table .{kind} }}"
    return markup.paragraphs(marker, markup.table(header, rows))
