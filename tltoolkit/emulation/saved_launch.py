"""A launch with all that it needs, in memory and as the folder that `tltoolkit sim DIR` replays."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import prod
from operator import index
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tltoolkit.errors import InputError
from tltoolkit.files import json_text, read_bytes, read_text, write_atomically
from tltoolkit.isa.archs import Arch, parse_arch
from tltoolkit.isa.arrays import Array
from tltoolkit.ptx import Function, Module, parse
from tltoolkit.sim.addresses import PRIVATE_SHIFT
from tltoolkit.sim.executor import Executor, choose_kernel
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import TOUCHED_BYTES, Memory, Span
from tltoolkit.sim.names import Names, View
from tltoolkit.sim.options import RunOptions
from tltoolkit.sim.running import Simulation
from tltoolkit.sim.watch import Watch

PTX, LAUNCH, INPUTS, FINDINGS = "kernel.ptx", "replay.json", "inputs.npz", "findings.txt"
_SCHEMA = 1
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, EOFError)


@dataclass(frozen=True)
class LaunchRequest:
    ptx: str
    module: Module
    kernel: Function
    arguments: Sequence[bytes]
    shape: LaunchShape
    names: Names
    options: RunOptions
    clusters: Sequence[int] | None = None
    """The numbers of those that run, if not all do."""

    def run(self, executor: Executor, watch: Watch | None = None) -> Simulation:
        launch = self.arguments, self.shape, self.options, self.clusters, self.names
        return executor.launch(self.module, self.kernel, *launch, watch)

    @property
    def scope(self) -> str:
        """Such as `2 of 128 blocks`."""
        total = prod(self.shape.grid)
        ran = total if self.clusters is None else len(self.clusters) * prod(self.shape.cluster)
        return f"{ran} of {total} block{'s' * (total > 1)}"


class SavedBuffer(NamedTuple):
    """An allocation, of which only the pages that the launch reaches are kept."""

    span: Span
    pages: Array
    """Their numbers."""
    data: Array
    marks: Array | None
    """Both with a row for each page."""


def save(
    folder: Path, request: LaunchRequest, executor: Executor, buffers: Sequence[SavedBuffer], findings: str
) -> None:
    arrays: dict[str, Any] = {}
    for at, (_, pages, data, marks) in enumerate(buffers):
        arrays |= {f"pages{at}": pages, f"data{at}": data} | ({} if marks is None else {f"unset{at}": marks})
    np.savez_compressed(inputs := io.BytesIO(), **arrays)
    names = request.names
    launch = {
        "schema": _SCHEMA,
        "kernel": request.kernel.name,
        "arch": str(executor.arch),
        "multiprocessors": executor.multiprocessors,
        **asdict(request.shape),
        "clusters": request.clusters,
        **{name: getattr(request.options, name) for name in ("max_steps", "schedules", "seed")},
        "arguments": [each.hex() for each in request.arguments],
        "buffers": [
            {"name": each.span.name, "address": each.span.address, "bytes": each.span.size} for each in buffers
        ],
        "views": {position: view._asdict() for position, view in names.views.items()},
        "shared_buffers": {symbol: [each._asdict() for each in views] for symbol, views in names.shared.items()},
        "has_programs": names.has_programs,
    }
    write_atomically(folder / PTX, request.ptx)
    write_atomically(folder / INPUTS, inputs.getvalue())
    write_atomically(folder / FINDINGS, findings)
    write_atomically(folder / LAUNCH, json_text(launch))


def find_saved(path: Path) -> list[Path]:
    """`path` if it is such a folder, or else those in it."""
    return [path] if (path / LAUNCH).exists() else sorted(each.parent for each in path.glob(f"*/{LAUNCH}"))


class SavedLaunch:
    """The PTX is taken as it now is, so that one can try a fix."""

    def __init__(self, folder: Path) -> None:
        text, described = read_text(folder / PTX), read_text(folder / LAUNCH)
        module, inputs = parse(text, str(folder / PTX)), read_bytes(folder / INPUTS)
        self._memory, self._marks = Memory(is_private=True), list[Array]()
        try:
            launch = json.loads(described)
            if launch["schema"] != _SCHEMA:
                raise InputError(f"{folder / LAUNCH} has schema {launch['schema']!r}; it needs a newer tltoolkit")
            self.request = _request(text, module, launch)
            self._arch: Arch = parse_arch(launch["arch"])
            self._multiprocessors = max(1, index(launch["multiprocessors"]))
            buffers = [(str(each["name"]), index(each["address"]), index(each["bytes"])) for each in launch["buffers"]]
            if not all(0 < address < 2**63 and 0 <= size < 1 << PRIVATE_SHIFT - 1 for _, address, size in buffers):
                raise ValueError("a buffer has an impossible address or size")
        except InputError:
            raise
        except (*_DAMAGE, RecursionError) as error:
            raise InputError(f"{folder / LAUNCH} is damaged ({error!r}); run emulate again") from None
        try:
            with np.load(io.BytesIO(inputs)) as arrays:
                self._buffers = [self._attach(*each, at, arrays) for at, each in enumerate(buffers)]
        except (*_DAMAGE, OSError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{folder / INPUTS} is damaged ({error!r}); run emulate again") from None

    def _attach(self, name: str, address: int, size: int, at: int, arrays: Mapping[str, Array]) -> Span:
        def spread(rows: Array) -> Array:
            whole = np.zeros((size // TOUCHED_BYTES + 1, TOUCHED_BYTES), np.uint8)
            whole[arrays[f"pages{at}"]] = rows
            return whole.reshape(-1)

        data = spread(arrays[f"data{at}"])
        marks = [spread(arrays[f"unset{at}"])] if f"unset{at}" in arrays else []
        self._marks += marks
        self._memory.attach(span := Span(name, address, size, data.ctypes.data, data), *marks)
        return span

    def run(self, options: RunOptions) -> Simulation:
        """Its `buffers` are the bytes of the allocations that the arguments point into."""
        run = replace(self.request, options=options).run(Executor(self._arch, self._memory, self._multiprocessors))
        spans = {at: self._memory.attached_at(view.address) for at, view in self.request.names.views.items()}
        buffers = {at: span.owner[: span.size] for at, span in spans.items() if span and span.owner is not None}
        return replace(run, buffers=buffers)


def _request(text: str, module: Module, launch: Mapping[str, Any]) -> LaunchRequest:
    kernel = choose_kernel([module], launch["kernel"])[1]
    shape = LaunchShape.of(kernel, launch["grid"], launch["block"], launch["cluster"], launch["shared_bytes"])
    clusters = launch["clusters"] and [index(each) for each in launch["clusters"]]
    if clusters == [] or not all(0 <= each < prod(shape.clusters) for each in clusters or ()):
        raise ValueError("clusters must be numbers within the grid, or null")
    names = Names(
        {int(position): _view(each) for position, each in launch["views"].items()},
        {symbol: [_view(each) for each in views] for symbol, views in launch["shared_buffers"].items()},
        bool(launch["has_programs"]),
    )
    options = RunOptions(launch["max_steps"], launch["schedules"], launch["seed"])
    return LaunchRequest(
        text, module, kernel, list(map(bytes.fromhex, launch["arguments"])), shape, names, options, clusters
    )


def _view(fields: Mapping[str, Any]) -> View:
    shape, strides = (list(map(index, fields[name])) for name in ("shape", "strides"))
    view = View(str(fields["name"]), index(fields["address"]), index(fields["element_bytes"]), shape, strides)
    if len(shape) != len(strides) or min(view.element_bytes - 1, *shape, *strides, view.address) < 0:
        raise ValueError(f"the view {view.name} is impossible")
    if view.address + view.reach >= 2**64:
        raise ValueError(f"the view {view.name} is too large")
    return view
