"""Run the kernels that Nsight Compute has measured, and print how the counts of `--profile` compare."""

import json
import lzma
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tltoolkit import ptx
from tltoolkit.isa.archs import parse_arch
from tltoolkit.ptx import Module
from tltoolkit.sim.executor import Executor, choose_kernel
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import Memory
from tltoolkit.sim.options import RunOptions
from tltoolkit.sim.profile import ProfileRow
from tltoolkit.site import markup

_OPTIONS = RunOptions(schedules=1, profile=True)


class MeasuredLaunch(NamedTuple):
    """Our profile of a launch, and the totals of Nsight Compute."""

    name: str
    profile: Sequence[ProfileRow]
    theirs: Mapping[str, int]

    @property
    def ours(self) -> dict[str, int]:
        """The requests are those to global memory."""
        shared, in_global = ([row for row in self.profile if row.space == each] for each in ("shared", "global"))
        return {
            "wavefronts": sum(row.count for row in shared),
            "sectors": sum(row.count for row in in_global),
            "requests": sum(row.requests for row in in_global),
        }

    def agrees(self, *counts: str) -> bool:
        return all(self.ours[each] == self.theirs[each] for each in counts or self.ours)


@cache
def _read(record: Path) -> Any:
    return json.loads(lzma.decompress(record.read_bytes()))


@cache
def compare(record: Path, group: str) -> list[MeasuredLaunch]:
    """`scripts/gpu_profile.py` writes the record, which holds the kernels and their launches too."""
    stored = _read(record)["groups"][group]
    modules = {text: ptx.parse(text, group) for text in {kernel["ptx"] for kernel in stored["kernels"]}}
    runs = [(each["name"], run) for each in stored["kernels"] for run in _profiles(modules[each["ptx"]], each)]
    return [MeasuredLaunch(*run, theirs) for run, theirs in zip(runs, stored["counts"], strict=True)]


def _profiles(module: Module, kernel: Mapping[str, Any]) -> Iterator[Sequence[ProfileRow]]:
    executor, function = (
        Executor(parse_arch("sm_90"), Memory(is_private=True)),
        choose_kernel([module], kernel["entry"])[1],
    )
    arrays: dict[int, Any] = {}

    def passed(position: int, argument: Mapping[str, Any]) -> object:
        if "value" in argument:
            return argument["value"]
        if position not in arrays:
            shape = argument.get("shape") or [len(argument["values"])]
            arrays[position] = executor.memory.allocate_array(f"arg{position}", shape, np.dtype(argument["dtype"]))
        arrays[position][...] = argument.get("values", 0)
        return arrays[position]

    for launch in kernel["launches"]:
        shape = LaunchShape.of(function, launch["grid"], launch["block"], None, launch["shared_bytes"])
        arguments = [passed(*each) for each in enumerate(launch["arguments"])]
        run = executor.launch(module, function, arguments, shape, _OPTIONS)
        assert run.finished, run.findings
        yield run.profile


def sections(record: Path) -> dict[str, Callable[[], str]]:
    tables = {"agreement": summary, "kernels": kernel_table, "patterns": pattern_table}
    return {f"profile {name}": partial(table, record) for name, table in tables.items()}


def summary(record: Path) -> str:
    data = _read(record)
    titles = {
        "regular": "Regular patterns, on which the model was fitted",
        "random": "Random patterns",
        "kernels": "Small kernels",
        "gemms": "GEMMs",
    }
    rows = []
    for group, title in titles.items():
        launches = compare(record, group)
        agreeing = [sum(each.agrees(count) for each in launches) for count in ("wavefronts", "sectors", "requests")]
        rows.append((title, len(launches), *agreeing, sum(each.agrees() for each in launches)))
    return markup.paragraphs(
        f"On an {markup.text(data['card']['name'])}, with Nsight Compute {markup.text(data['ncu'])}:",
        markup.table(("Group", "Launches", "Same wavefronts", "Same sectors", "Same requests", "All the same"), rows),
    )


def kernel_table(record: Path) -> str:
    def cell(launch: MeasuredLaunch, count: str) -> str:
        ours, theirs = launch.ours[count], launch.theirs[count]
        from_sass = launch.theirs.get(f"{count}_from_sass", theirs)
        aside = f" ({from_sass})" if from_sass != theirs else ""
        return (str(ours) if ours == theirs else f"**{ours} / {theirs}**") + aside

    counts = ("wavefronts", "sectors", "requests")
    launches = [*compare(record, "kernels"), *compare(record, "gemms")]
    rows = [(markup.code(each.name), *(cell(each, count) for count in counts)) for each in launches]
    return markup.table(("Kernel", *map(str.capitalize, counts)), rows)


def pattern_table(record: Path) -> str:
    """Only the instructions that differ somewhere."""
    forms: dict[str, list[MeasuredLaunch]] = {}
    for each in (*compare(record, "regular"), *compare(record, "random")):
        forms.setdefault(each.name, []).append(each)
    rows = [
        (
            markup.code(name),
            len(some),
            *(sum(each.agrees(count) for each in some) for count in ("wavefronts", "sectors")),
        )
        for name, some in forms.items()
        if not all(each.agrees() for each in some)
    ]
    return markup.paragraphs(
        f"Of {len(forms)} instructions, {len(forms) - len(rows)} agree on every pattern. The others:",
        markup.table(("Instruction", "Patterns", "Same wavefronts", "Same sectors"), rows),
    )
