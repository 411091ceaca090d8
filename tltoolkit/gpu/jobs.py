"""Take result folders to the GPU and file what it says. CuPy is loaded only in the worker process."""

import ctypes
import importlib.util
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from tltoolkit.errors import ToolkitError, UndecidedError
from tltoolkit.evidence.folder import CUBIN, PTX, ResultFolder
from tltoolkit.evidence.report import refresh_report
from tltoolkit.gpu import INSTALL_EXTRA
from tltoolkit.workers import run_isolated

JOB_TIMEOUT_SECONDS = 600

Record = dict[str, Any]


class JobKind(StrEnum):
    RUN = "run"
    BENCH = "bench"


def _require_intact(folder: ResultFolder) -> None:
    """A record vouches for the PTX with a given hash, so only that PTX and its cubin may run."""
    if PTX in folder.evidence.hashes and CUBIN in folder.evidence.hashes:
        folder.read(PTX)
        folder.read(CUBIN)
        folder.launch_plan()


def _require_gpu() -> None:
    """A quick answer for the usual machine without one. The worker finds out the rest."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UndecidedError("no GPU here: the NVIDIA driver does not load; copy the folders to a GPU host") from None
    if importlib.util.find_spec("cupy") is None:
        raise UndecidedError(f"CuPy is not installed, so the GPU cannot be used; {INSTALL_EXTRA}")


def _work(job: tuple[JobKind, ResultFolder] | None) -> Record:
    try:
        from tltoolkit.gpu import benchmark, device, validation
    except ImportError as error:
        raise UndecidedError(
            f"CuPy or NumPy does not load, so the GPU cannot be used ({error}); {INSTALL_EXTRA}"
        ) from None
    if job is None:
        return device.describe_card()
    kind, folder = job
    if CUBIN not in folder.evidence.hashes:
        raise UndecidedError("there is no kernel to run, because its build failed")
    return validation.validate(folder) if kind is JobKind.RUN else benchmark.benchmark(folder)


def run_on_gpu(
    kind: JobKind,
    folders: Sequence[ResultFolder],
    *,
    processes: int = 1,
    on_record: Callable[[ResultFolder, Record], None] = lambda *_: None,
) -> list[Record]:
    """One record per folder, with the status `pass`, `fail` or `undecided`. Decided ones are filed in the folder."""
    for folder in folders:
        _require_intact(folder)
    _require_gpu()
    jobs = [None, *((kind, folder) for folder in folders)]
    ((_, card),) = run_isolated(_work, jobs[:1], 1, JOB_TIMEOUT_SECONDS)
    if isinstance(card, ToolkitError):
        raise UndecidedError(f"no usable GPU here: {card}")
    records: dict[int, Record] = {}
    for index, outcome in run_isolated(_work, jobs[1:], processes, JOB_TIMEOUT_SECONDS):
        folder = folders[index]
        if isinstance(outcome, ToolkitError):
            outcome = {"status": "undecided" if isinstance(outcome, UndecidedError) else "fail", "reason": str(outcome)}
        records[index] = record = {
            "kind": kind.value,
            "spec": folder.evidence.spec(),
            "ptx_sha256": folder.evidence.hashes.get(PTX),
            "card": card,
            "date": datetime.now(UTC).date().isoformat(),
            **outcome,
        }
        if record["status"] != "undecided":
            _file(folder, record)
        on_record(folder, record)
    for root in {folder.path.resolve().parent for folder in folders}:
        refresh_report(root)
    return [records[index] for index in range(len(folders))]


def _file(folder: ResultFolder, record: Record) -> None:
    try:
        folder.add_gpu_record(record)
    except OSError as error:
        record["reason"] += f" (not recorded: cannot write to {folder.path}: {error.strerror})"
