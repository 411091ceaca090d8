"""What the docs print about the CPU executor."""

import json
import lzma
from pathlib import Path

from tltoolkit.sim.instructions import FAMILIES
from tltoolkit.sim.table import TABLE
from tltoolkit.site import markup

_LINKED = {"dispatch": "call (indirect)", "exit": "exit ret"}


def instruction_tables() -> str:
    parts = []
    for family in FAMILIES:
        opcodes: dict[str, list[str]] = {}
        for row in (row for rows in TABLE.values() for row in rows if row.build.__module__ == family.__name__):
            opcodes.setdefault(row.modifiers, []).append(_LINKED.get(row.opcode, row.opcode))
        rows = [
            (
                ", ".join(map(markup.code, dict.fromkeys(names))),
                ", ".join(map(markup.code, dict.fromkeys(modifiers.split()))),
            )
            for modifiers, names in opcodes.items()
        ]
        title = (family.__doc__ or "").partition(". ")[0].rstrip(".").replace("`", "")
        parts.append(markup.nested(f'??? note "{title}"', markup.table(("Instructions", "Further modifiers"), rows)))
    return markup.paragraphs(*parts)


def probe_summary(record: Path) -> str:
    data = json.loads(lzma.decompress(record.read_bytes()))
    programs = sum(name.startswith("program ") for name in data["probes"])
    counts = f"{len(data['probes']) - programs} probes and {programs} random programs"
    return f"{counts} are on record, from an {markup.text(data['card']['name'])}."
