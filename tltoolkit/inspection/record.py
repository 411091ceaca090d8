"""What `inspect` reports."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from tltoolkit.inputs import Origin
from tltoolkit.ptx.census import KINDS


class Category(StrEnum):
    TENSOR_CORES = "tensor cores"
    FRAGMENTS = "fragments"
    ASYNC_COPIES = "async copies"
    LOADS_AND_STORES = "loads, stores"
    BARRIERS = "barriers"
    FENCES = "fences, waits"
    LOCAL = "local memory"
    OTHER = "other"
    """Counted for the slow paths, and not shown."""


@dataclass(frozen=True)
class Use:
    """One opcode, and how often it stands in a kernel."""

    group: Category
    opcode: str
    line: int
    """Of the first."""
    count: int = 1
    kind: str | None = None
    """Its key in `counts`."""
    shape: str | None = None
    inputs: tuple[str, ...] = ()
    accumulator: str | None = None
    width_bytes: int | None = None
    """What one thread moves, or the size of a bulk copy."""


def merge(uses: Iterable[Use]) -> tuple[Use, ...]:
    """One entry per opcode and width, in the order of the file."""
    merged: dict[tuple[str, int | None], Use] = {}
    for use in sorted(uses, key=lambda each: each.line):
        first = merged.get(key := (use.opcode, use.width_bytes))
        merged[key] = replace(first, count=first.count + use.count) if first else use
    return tuple(merged.values())


def count_kinds(uses: Iterable[Use]) -> dict[str, int]:
    counts = Counter[str | None]()
    for use in uses:
        counts[use.kind] += use.count
    return {kind: counts[kind] for kind in KINDS}


@dataclass(frozen=True)
class KnownResources:
    """None stands for what the input does not say."""

    threads: int | None = None
    """The most that a block may have."""
    static_shared_bytes: int = 0
    dynamic_shared_bytes: int | None = 0
    local_bytes: int | None = None
    """Declared in the PTX, per thread."""
    registers: int | None = None
    stack_bytes: int | None = None
    """Local memory in the machine code, spills included."""


@dataclass(frozen=True)
class SlowPath:
    name: str
    message: str
    line: int | None = None


@dataclass(frozen=True)
class KernelReport:
    """A kernel with all that it calls, or a device function that no kernel calls."""

    name: str
    is_kernel: bool
    target: str
    from_sass: bool
    line: int
    calls: tuple[str, ...]
    uses: tuple[Use, ...]
    resources: KnownResources
    sums_products: bool = False
    """Whether it has no Tensor Core instruction, and does what a matmul does on the ordinary cores."""
    slow_paths: tuple[SlowPath, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "target": self.target,
            "listing": "sass" if self.from_sass else "ptx",
            "line": self.line,
            "calls": self.calls,
            "counts": count_kinds(self.uses),
            "instructions": [vars(use) for use in self.uses if use.group is not Category.OTHER],
            "resources": asdict(self.resources),
            "slow_paths": [asdict(each) for each in self.slow_paths],
        }


@dataclass(frozen=True)
class FileReport:
    file: str
    origin: Origin
    counts: dict[str, int]
    """Each instruction once, however many kernels reach it."""
    kernels: tuple[KernelReport, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "origin": self.origin,
            "counts": self.counts,
            "kernels": [each.to_json() for each in self.kernels if each.is_kernel],
            "functions": [each.to_json() for each in self.kernels if not each.is_kernel],
        }
