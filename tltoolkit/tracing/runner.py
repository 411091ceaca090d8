"""Take a trace in a worker process. The worker saves as it goes, so that a crash in TVM loses only its own step."""

import pickle
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.files import read_text, write_atomically
from tltoolkit.inputs.reading import split_script
from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript
from tltoolkit.tracing.record import Failure, Trace
from tltoolkit.workers import WorkerError, run_isolated

TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Request:
    subject: str
    """`FILE.py` or `FILE.py:NAME`."""
    target: str
    pipeline: str | None = None
    config: dict[str, Any] = field(default_factory=dict)

    def split(self) -> tuple[Path, str | None]:
        return split_script(self.subject)


def _work(job: tuple[Request, Path, Path]) -> Trace:
    from tltoolkit.tracing.tracer import Tracer

    request, path, checkpoint = job

    def save(trace: Trace, step: str) -> None:
        write_atomically(checkpoint, pickle.dumps((trace, step)))

    return Tracer(request, save).run(path)


def take_trace(request: Request) -> Trace:
    """Raises InputError if there is nothing to trace. What goes wrong after that is part of the trace."""
    path, _ = request.split()
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        source = read_text(path)
        if str(path) == "-":
            write_atomically(path := Path(folder, "stdin.py"), source)
        elif path.suffix.lower() != ".py":
            raise InputError(f"{path} is not a .py file; trace takes Python that defines a TVM function")
        checkpoint = Path(folder, "checkpoint")
        outcome: Trace | ToolkitError
        ((_, outcome),) = run_isolated(_work, [(request, path, checkpoint)], 1, TIMEOUT_SECONDS, speed_up_tvmscript)
        if not isinstance(outcome, ToolkitError):
            return outcome
        if not isinstance(outcome, WorkerError):
            raise outcome
        if not checkpoint.exists():
            raise WorkerError(f"{request.subject} did not get as far as a pass: {outcome}")
        saved: tuple[Trace, str] = pickle.loads(checkpoint.read_bytes())
    trace, step = saved
    trace.failure = Failure(step, str(outcome))
    return trace
