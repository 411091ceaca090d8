"""The standard streams of the command line's own process, which may be closed, full or unable to encode a name."""

import io
import os
import sys
from typing import Any, TextIO


class OutputLost(BaseException):
    """Standard output cannot be written. Not an OSError, which Click and Rich would turn into exit code 1."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(f"cannot write to standard output: {cause.strerror}")
        self.is_reader_gone = isinstance(cause, BrokenPipeError)


class _Sink(io.FileIO):
    """Drops everything after a failed write, so that Python's flush at exit has nothing to complain of."""

    has_failed = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self.has_failed else super().write(data)
        except OSError as error:
            self.has_failed = True
            if self.fileno() == 1:
                raise OutputLost(error) from None
            return len(data)


def guard_streams() -> None:
    """From here on a failed write raises OutputLost on standard output, and is ignored on standard error."""
    # A closed descriptor gets /dev/null, or the next file to be opened would take its number. The first two are
    # opened the wrong way round, so that using them still fails.
    for stream, mode in ((sys.stdin, os.O_WRONLY), (sys.stdout, os.O_RDONLY), (sys.stderr, os.O_WRONLY)):
        if stream is None:
            os.set_inheritable(os.open(os.devnull, mode), True)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)), "utf-8")
    sys.stdout, sys.stderr = _guarded(1, sys.stdout), _guarded(2, sys.stderr)


def _guarded(descriptor: int, stream: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Sink(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding if stream else "utf-8", "backslashreplace", line_buffering=True)
