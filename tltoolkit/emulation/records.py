"""What the program's processes tell the supervisor and the pytest plugin, by appending to a log."""

import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from tltoolkit.errors import UndecidedError
from tltoolkit.findings.acceptance import Sorted
from tltoolkit.sim.profile import ProfileRow
from tltoolkit.sim.schedules import Coverage

LOG = "TLTOOLKIT_EMULATE_LOG"
"""The variable that names the log. Each pytest process starts another, for itself and its children."""
SUFFIX = ".log"
_SIGNATURE = "tltoolkit emulate cannot decide:"

Status = Literal["pass", "fail", "undecided"]


@dataclass(frozen=True)
class Launched:
    kernel: str
    status: Status
    found: Sorted
    reason: str = ""
    """Why it is undecided."""
    folder: Path | None = None
    test: str = ""
    configuration: str = ""
    """The autotuner's, if this launch only tried one."""
    schedules: Coverage | None = None
    profile: Sequence[ProfileRow] = ()


@dataclass(frozen=True)
class Note:
    """Something that was not checked, or was served in another way."""

    text: str


CONFIGURATION_LEFT_OUT = Note("an autotuner's configuration was left out by --autotune")


@dataclass(frozen=True)
class Unserved:
    text: str


@dataclass(frozen=True)
class ProgramFailure:
    """A test has failed, or a process has ended in an exception."""

    is_ours: bool
    """Whether a refusal or an undecided launch caused it."""


@dataclass(frozen=True)
class Progress:
    text: str


Record = Launched | Note | Unserved | ProgramFailure | Progress
_logs = [os.environ.get(LOG, os.devnull)]
"""The last is the current one. A test may have cleared the environment."""
_noted: set[str] = set()


def add(record: Record) -> None:
    """In one write, so that processes which share a log do not mix their records."""
    with open(_logs[-1], "ab", buffering=0) as log:  # noqa: PTH123
        log.write(pickle.dumps(record, 5))


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """For this process, and the children that it starts."""
    _logs.append(str(path))
    os.environ[LOG] = _logs[-1]
    try:
        yield
    finally:
        _logs.pop()
        os.environ[LOG] = _logs[-1]


def note(text: str) -> None:
    """Once in each process. The summary counts a `Note` that is added again."""
    if text not in _noted:
        _noted.add(text)
        add(Note(text))


def undecided(reason: str) -> UndecidedError:
    """The exception for the program."""
    return UndecidedError(f"{_SIGNATURE} {reason}")


def refuse(what: str, advice: str = "") -> NoReturn:
    text = f"{what} is not served" + f"; {advice}" * bool(advice)
    add(Unserved(text))
    raise undecided(text)


def is_refusal(error: BaseException | None) -> bool:
    """By its words, since a framework may have put those into an exception of its own."""
    return error is not None and (_SIGNATURE in str(error) or is_refusal(error.__cause__ or error.__context__))


class Reader:
    """Follows a log as it grows."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def fresh(self) -> list[Record]:
        found = []
        with self._path.open("rb") as log:
            log.seek(self._position)
            while True:
                try:
                    found.append(pickle.load(log))
                except (EOFError, pickle.UnpicklingError):  # the rest is still being written
                    return found
                self._position = log.tell()
