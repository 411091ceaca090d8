"""Run a program under `emulate`, and write each of its launches to a file, for a GPU host that lacks its framework.

tltoolkit emulate -- PYTHON scripts/capture_launches.py PROGRAM     writes launch-N.json in the working directory
"""

import itertools
import json
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tltoolkit.emulation.card import Code, EmulatedCard
from tltoolkit.emulation.heap import HEAP, Allocation, host_bytes
from tltoolkit.emulation.seams import around
from tltoolkit.isa.descriptors import TiledMap
from tltoolkit.sim import tensor_maps
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.names import Names

_numbers = itertools.count()
_maps: dict[bytes, tuple[TiledMap, int]] = {}
"""What each of the executor's tensor maps was made from. A GPU's driver must encode it anew."""


def _encode(encode: Callable[..., bytes], box: Sequence[int], *, address: int, **fields: Any) -> bytes:
    encoded = encode(box, address=address, **fields)
    _maps[bytes(encoded)] = TiledMap(box=tuple(box), **fields), address
    return encoded


def _contents(allocation: Allocation) -> str:
    host, size, _ = allocation.locate()
    return host_bytes(host, size).tobytes().hex()


def _set_ranges(allocation: Allocation) -> list[list[int]]:
    """The start and the end of each run of bytes that the program has written."""
    size = allocation.locate()[1]
    marks = allocation.marks(size)
    is_set = np.ones(size, bool) if marks is None else marks[:size] == 0
    edges: list[list[int]] = np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2).tolist()
    return edges


def _launch(
    launch: Callable[..., None],
    card: EmulatedCard,
    code: Code,
    kernel: str,
    arguments: Sequence[bytes],
    shape: LaunchShape,
    names: Names,
    *rest: Any,
) -> None:
    allocations: dict[str, Allocation] = {}
    described = []
    for at, value in enumerate(arguments):
        tiled, address = _maps.get(bytes(value), (None, int.from_bytes(value, "little")))
        if allocation := HEAP.find(address):
            known = (name for name, each in allocations.items() if each is allocation)
            name = next(known, names.views[at].name if at in names.views else f"argument {at}")
            allocations[name] = allocation
            described.append({"buffer": name, "offset": address - allocation.address, "map": tiled})
        else:
            described.append({"bits": address})
    buffers = {name: {"before": _contents(each), "set": _set_ranges(each)} for name, each in allocations.items()}
    try:
        launch(card, code, kernel, arguments, shape, names, *rest)
    finally:
        for name, allocation in allocations.items():
            buffers[name]["after"] = _contents(allocation)
        captured = {"kernel": kernel, "ptx_file": code.file, **asdict(shape), "arguments": described}
        Path(f"launch-{next(_numbers)}.json").write_text(json.dumps(captured | {"buffers": buffers}))


if __name__ == "__main__":
    around(tensor_maps, "encode_tiled", _encode)
    around(EmulatedCard, "launch", _launch)
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
