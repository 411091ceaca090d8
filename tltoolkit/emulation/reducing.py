"""Cut a failing launch down to the blocks and the pages of memory that its findings need, and save it."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from tltoolkit.emulation.heap import HEAP, host_bytes
from tltoolkit.emulation.saved_launch import LaunchRequest, SavedBuffer, save
from tltoolkit.emulation.settings import settings
from tltoolkit.errors import ToolkitError
from tltoolkit.files import sha256
from tltoolkit.findings import Finding, Rule
from tltoolkit.isa.arrays import Array
from tltoolkit.sim.executor import Executor
from tltoolkit.sim.memory import TOUCHED_BYTES, Span
from tltoolkit.sim.running import found_before
from tltoolkit.sim.watch import Watch

_LONGEST_NAME = 60


def leave_folder(
    executor: Executor, request: LaunchRequest, failing: Sequence[Finding], first: Watch, test: str
) -> Path:
    """Memory must be as it was before the launch, and stays so."""
    for clusters in _candidates(request, failing, first.clusters):
        reduced = replace(request, clusters=clusters)
        with executor.memory.noting_pages() as touched, Watch(first.show_progress, first.budget) as watch:
            try:
                findings = reduced.run(executor, watch).findings
            except ToolkitError as error:
                findings = found_before(error)
            watch.swap()
        if _faults(failing) <= _faults(findings):
            break
    pointers = [view.address for view in request.names.views.values()]
    passed = {executor.memory.attached_at(each) for each in pointers}
    buffers = [_buffer(span, pages) for span, pages in touched.items() if span in passed or pages.any()]
    lines = [f"{request.kernel.name}, {reduced.scope}" + f", from {test}" * bool(test), *map(str, failing)]
    if executor.has_variables(request.module):
        lines.append("The replay starts the module's own variables at their initial values.")
    text = "\n\n".join([*lines, "To replay, with no GPU and no framework, run in this folder: tltoolkit sim ."]) + "\n"
    name = re.sub(r"\W", "_", request.kernel.name, flags=re.ASCII)[:_LONGEST_NAME]
    folder = settings().out / f"{name}-{sha256(request.ptx + text + str(request.arguments))[:8]}"
    save(folder, reduced, executor, buffers, text)
    return folder


def _candidates(request: LaunchRequest, failing: Sequence[Finding], involved: set[int]) -> Iterator[list[int] | None]:
    """The smallest first. A block that waits for others would hang in any part of the grid, which proves nothing."""
    total = prod(request.shape.clusters)
    if involved and not any(each.rule == str(Rule.HANG) for each in failing):
        if len(involved) < total:
            yield sorted(involved)
        if len(involved) < max(involved) + 1 < total:
            yield list(range(max(involved) + 1))
    yield None


def _faults(findings: Iterable[Finding]) -> set[Hashable]:
    every = [each for finding in findings for each in (finding, *finding.consequences)]
    return {(each.rule, each.severity, frozenset(site.place for site in each.sites)) for each in every}


def _buffer(span: Span, flags: Array) -> SavedBuffer:
    pages, marks = np.flatnonzero(flags), HEAP.marks_of(span)
    data = host_bytes(span.host, span.size)
    return SavedBuffer(span, pages, _rows(data, pages), None if marks is None else _rows(marks[: span.size], pages))


def _rows(data: Array, pages: Array) -> Array:
    whole = len(data) // TOUCHED_BYTES
    rows = np.zeros((len(pages), TOUCHED_BYTES), np.uint8)
    rows[pages < whole] = data[: whole * TOUCHED_BYTES].reshape(whole, TOUCHED_BYTES)[pages[pages < whole]]
    rows[pages == whole, : len(data) % TOUCHED_BYTES] = data[whole * TOUCHED_BYTES :]
    return rows
