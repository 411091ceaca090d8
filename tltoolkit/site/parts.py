"""The generated parts of pages. A line `<!-- generated: NAME -->` becomes the table or figure of that name."""

import re
from functools import partial
from pathlib import Path

from tltoolkit.errors import InputError
from tltoolkit.hazards import walkthrough
from tltoolkit.site import (
    evidence_pages,
    examples,
    executor,
    faults,
    figures,
    ladder,
    markup,
    pitfalls,
    profile,
    rules,
    source_map,
    speed,
    tvm_tables,
)
from tltoolkit.site.markup import Parts
from tltoolkit.site.material import CommandHelp, Material

_PLACEHOLDER = re.compile(r"^<!-- generated: (.+?) -->$", re.MULTILINE)


def all_parts(material: Material) -> Parts:
    data, records = material.checkout.root / "tests" / "data", material.records
    return {
        **evidence_pages.parts(material),
        **tvm_tables.parts(material),
        **source_map.parts(material),
        **figures.parts(material),
        **faults.parts(material),
        **pitfalls.parts(material),
        **examples.parts(material),
        **ladder.parts(records),
        **speed.parts(records),
        **walkthrough.SECTIONS,
        **profile.sections(data / "nsight_counts.json.xz"),
        "gpu matrix": records.section("matrix.jsonl", records.matrix_summary),
        "gpu passes": records.section("passes.jsonl", records.passes_table),
        "tensor pipe": records.section("tensor-pipe.jsonl", records.tensor_pipe_table),
        **rules.parts(material),
        "executor instructions": executor.instruction_tables,
        "executor probes": partial(executor.probe_summary, data / "hopper_outputs.json.xz"),
        "command help": partial(_command_help, material.commands),
    }


def fill_in(text: str, parts: Parts, file: Path) -> str:
    if unknown := set(_PLACEHOLDER.findall(text)) - parts.keys():
        raise InputError(f"{file}: nothing generates {unknown.pop()!r}; use one of {', '.join(parts)}")
    return _PLACEHOLDER.sub(lambda match: parts[match[1]](), text)


def _command_help(commands: CommandHelp) -> str:
    return markup.paragraphs(
        *(
            markup.paragraphs(
                f"### {name}",
                markup.text(summary),
                markup.table(
                    ("Option", "Meaning"), [(markup.code(flag), markup.text(meaning)) for flag, meaning in options]
                ),
            )
            for name, summary, options in commands
        )
    )
