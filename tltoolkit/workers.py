"""Run jobs in worker processes, so that one that crashes or hangs takes no other with it.

A compiler can segfault, and a faulting kernel poisons its CUDA context for good. `concurrent.futures` would fail
every pending job when a worker dies, and could not say which job killed it. `multiprocessing.Process` would run the
caller's own script again in each worker, and fix the caller's start method.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import spawn
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, TypeVar

from tltoolkit.errors import ToolkitError, missing_package

Job = TypeVar("Job")
Result = TypeVar("Result")

_START = (
    "import sys; _, descriptor, parent, *sys.path[:] = sys.argv; "
    f"from {__name__} import _serve; _serve(int(descriptor), int(parent))"
)
_PR_SET_PDEATHSIG = 1
_STANDARD_ERROR = 2


class WorkerError(ToolkitError):
    """A job crashed its process, ran out of time, or raised an error that we did not foresee."""


def _serve(descriptor: int, parent: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and stops us
    # The kernel can end us in the middle of a compiler's call. A thread of ours would have to wait for the GIL.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() == parent:
        with contextlib.suppress(EOFError, ConnectionError):
            _answer_jobs(Connection(descriptor))
    os._exit(0)  # unloading TVM or CUDA in good order takes long and gains nothing


def _answer_jobs(connection: Connection) -> None:
    if script := connection.recv():
        spawn.import_main_path(script)
    work, prepare = connection.recv()
    while True:
        job = connection.recv()
        try:
            if prepare:
                prepare()
                prepare = None
            connection.send(work(job))
        except ToolkitError as error:
            connection.send(error)
        except ModuleNotFoundError as error:
            connection.send(missing_package(error))
        except Exception as error:
            connection.send(WorkerError(f"{type(error).__name__}: {error}"))


@dataclass
class _Worker:
    process: subprocess.Popen[bytes]
    connection: Connection
    job: int = -1
    deadline: float = 0.0

    @classmethod
    def start(cls, work: Callable[[Any], Any], prepare: Callable[[], None] | None) -> "_Worker":
        ours, theirs = Pipe()
        command = spawn.get_command_line()
        python_with_flags = command[: command.index("-c")]
        with theirs:
            process = subprocess.Popen(
                [*python_with_flags, "-c", _START, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # standard output belongs to the result, whatever a user's file prints
                pass_fds=[theirs.fileno()],
            )
        # A script is loaded in the worker only if the work is defined in it.
        worker = cls(process, ours)
        worker.send(sys.modules["__main__"].__file__ if getattr(work, "__module__", "") == "__main__" else None)
        worker.send((work, prepare))
        return worker

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # it has died, and `receive` will say how
            self.connection.send(message)

    def stop(self, grace_seconds: float = 0) -> None:
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_seconds)
        self.process.kill()
        self.process.wait()

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            code = self.process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return WorkerError(f"the worker process crashed ({cause})")


def run_isolated(
    work: Callable[[Job], Result],
    jobs: Sequence[Job],
    processes: int,
    timeout_seconds: float,
    prepare: Callable[[], None] | None = None,
) -> Iterator[tuple[int, Result | ToolkitError]]:
    """Yield `(index, work(jobs[index]))` as jobs finish, or the error in place of the result.

    A worker serves many jobs, and is replaced after a `WorkerError`. It calls `prepare` once, before the first.
    It is killed when the thread that started it ends, however that ends, so iterate in one thread.
    """
    pending = deque(range(len(jobs)))
    idle: list[_Worker] = []
    busy: list[_Worker] = []
    try:
        while pending or busy:
            while pending and len(busy) < processes:
                worker = idle.pop() if idle else _Worker.start(work, prepare)
                worker.job, worker.deadline = pending.popleft(), time.monotonic() + timeout_seconds
                busy.append(worker)
                worker.send(jobs[worker.job])
            patience = max(0.0, min(each.deadline for each in busy) - time.monotonic())
            ready = wait([each.connection for each in busy], patience)
            for worker in [each for each in busy if each.connection in ready or each.deadline <= time.monotonic()]:
                late = WorkerError(f"no result within the limit of {timeout_seconds:g} seconds")
                outcome = worker.receive() if worker.connection.poll() else late
                busy.remove(worker)
                if isinstance(outcome, WorkerError):
                    worker.stop()
                else:
                    idle.append(worker)
                yield worker.job, outcome
    finally:
        for worker in busy:
            worker.stop()
        for worker in idle:
            worker.stop(grace_seconds=10)
