"""Load the compiled core, and call it. `core/interface.h` documents the other side."""

import ctypes
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_uint64, c_void_p
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.sim.regions import Regions

_LIBRARIES = {0: "plain", 3: "x86-64-v3", 4: "x86-64-v4"}
_ANSWERS = json.JSONDecoder(object_hook=lambda each: SimpleNamespace(**each))
_REBUILD = "in a clone of tltoolkit, run `pip install .` or `pip install -e .`, which needs a C++ compiler"


class Words(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("count", c_uint64))


class Region(ctypes.Structure):
    _fields_ = (("address", c_uint64), ("size", c_uint64), ("host", c_void_p))


class _Launch(ctypes.Structure):
    _fields_ = tuple(
        (name, kind)
        for names, kind in (
            ("code numbers constants presets initial steering", Words),
            ("own_rows block_threads block_warps cluster_blocks clusters resident_clusters", c_uint64),
            ("samples", Words),
            ("max_steps max_work schedule profiles", c_uint64),
            ("readable writable unset touched", Words),
            ("parameters constant_memory frame", Region),
            ("shared_arrays", Words),
            ("block_shared_bytes smallest_access generic_base generic_shared_base rank_shift can_undo", c_uint64),
            ("warps_stay_whole", c_uint64),
            ("bounds bound_numbers", Words),
        )
        for name in names.split()
    )


class Operation(NamedTuple):
    code: int
    results: int
    sources: int
    """Both in rows; -1 where they vary."""


class Vocabulary(NamedTuple):
    """The numbers that the core knows things by."""

    operations: Mapping[str, Operation]
    spaces: Mapping[str, int]
    elements: Mapping[str, int]
    updates: Mapping[str, int]
    roundings: Mapping[str, int]
    tallies: Mapping[str, int]
    queues: Mapping[str, int]
    fences: Mapping[str, int]
    traits: Mapping[str, int]


def open_library(path: Path) -> ctypes.CDLL:
    core = ctypes.CDLL(str(path))
    for name, result, parameters in (
        ("describe", c_char_p, ()),
        ("start", c_void_p, (POINTER(_Launch),)),
        ("advance", c_char_p, (c_void_p,)),
        ("locate", c_void_p, (c_void_p, c_int, c_uint64, POINTER(c_uint64))),
        ("undo", None, (c_void_p,)),
        ("free", None, (c_void_p,)),
    ):
        function = getattr(core, f"tlt_{name}")
        function.restype, function.argtypes = result, parameters
    return core


def usable_libraries() -> list[Path]:
    """The builds that this processor can run, the one with the widest vectors last."""
    spec = PathFinder.find_spec("_tltoolkit_core")
    folder = Path(next(iter(spec.submodule_search_locations or ()), "")) if spec else None
    if folder is None or not (folder / "plain.so").exists():
        raise UndecidedError(f"the CPU executor's core is not built; {_REBUILD}")
    level = ctypes.CDLL(str(folder / "plain.so")).tlt_vector_level()
    paths = [folder / f"{name}.so" for needed, name in _LIBRARIES.items() if needed <= level]
    return [each for each in paths if each.exists()]


@cache
def library() -> ctypes.CDLL:
    core = open_library(usable_libraries()[-1])
    sources = [each for pattern in ("*.cc", "*.h") for each in Path(__file__).with_name("core").rglob(pattern)]
    digests = ";".join(sorted(hashlib.sha256(each.read_bytes()).hexdigest() for each in sources))
    if json.loads(core.tlt_describe())["sources"] != hashlib.sha256(digests.encode()).hexdigest():
        raise UndecidedError(f"the CPU executor's core was built from other sources than these; {_REBUILD}")
    return core


@cache
def vocabulary() -> Vocabulary:
    described = json.loads(library().tlt_describe())
    operations = {
        each["name"]: Operation(code, each["results"], each["sources"])
        for code, each in enumerate(described["operations"])
    }
    return Vocabulary(operations, *(described[name] for name in Vocabulary._fields[1:]))


class CoreRun:
    """One launch inside the core."""

    def __init__(self, core: ctypes.CDLL, handle: int) -> None:
        self._core, self._handle = core, handle

    def advance(self) -> Any:
        """Comes back within some tens of milliseconds, so that Python can act on Ctrl-C."""
        answer = _ANSWERS.decode(self._core.tlt_advance(self._handle).decode())
        if answer.state == "out_of_memory":
            raise UndecidedError("this machine has too little memory for the blocks that must run together")
        if answer.state == "bug":
            raise RuntimeError(f"a bug in the CPU executor: {answer.what}")
        return answer

    def bytes_at(self, thread: int, address: int) -> memoryview:
        """Some of what lies at a generic address, in place. It is empty if the thread cannot read there."""
        room = c_uint64()
        host = self._core.tlt_locate(self._handle, thread, address, room)
        return memoryview((ctypes.c_char * room.value).from_address(host) if room.value else b"").cast("B")

    def undo(self) -> None:
        """A second call undoes the first."""
        self._core.tlt_undo(self._handle)


@contextmanager
def started(**fields: Any) -> Iterator[CoreRun]:
    """`fields` are those of `tlt_launch`, with arrays for its words and `Regions` for its lists of regions."""
    core, launch, alive = library(), _Launch(), list[object]()
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            alive.append(words := np.ascontiguousarray(value, np.uint32))
            value = Words(words.ctypes.data, words.size)
        elif isinstance(value, Regions):
            alive.append(value.table)
            value = Words(value.table.ctypes.data, len(value.table))
        setattr(launch, name, value)
    handle = core.tlt_start(launch)
    if not handle:
        raise MemoryError
    try:
        yield CoreRun(core, handle)
    finally:
        core.tlt_free(handle)
