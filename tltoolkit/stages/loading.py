"""Run a user's Python file and take a TVM function from it."""

import contextlib
import runpy
import sys
from pathlib import Path
from typing import Any

import tvm
from tvm import s_tir, tirx

from tltoolkit.errors import CompileError, InputError


class ScriptError(CompileError):
    """The user's own code raised an error."""


def load(path: Path, name: str | None = None) -> Any:
    """The object called `name`, or the result of calling it if it is a plain function. Else the file's one subject.

    The file does not run as `__main__`, and what it prints goes to standard error.
    """
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    loaded_before = set(sys.modules)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            names = _guarded(path, lambda: runpy.run_path(str(path), run_name="__tltoolkit__"))
            chosen = _only_subject(path, names) if name is None else names.get(name)
            if chosen is None:
                raise InputError(f"{path} defines nothing named {name}")
            return chosen if _is_subject(chosen) or not callable(chosen) else _guarded(path, chosen)
    finally:
        sys.path.remove(folder)
        # The next file may have neighbours of the same names.
        for module in set(sys.modules) - loaded_before:
            if str(Path(getattr(sys.modules[module], "__file__", None) or "").parent) == folder:
                del sys.modules[module]


def _guarded(path: Path, action: Any) -> Any:
    try:
        return action()
    except (Exception, SystemExit) as error:
        raise ScriptError(f"{path.name} raised {type(error).__name__}: {error}") from error


def _is_subject(value: Any) -> bool:
    return isinstance(value, tirx.PrimFunc | tvm.IRModule | s_tir.Schedule)


def _only_subject(path: Path, names: dict[str, Any]) -> Any:
    """A schedule is meant rather than the function that it started from."""
    subjects = {name: value for name, value in names.items() if _is_subject(value)}
    subjects = {name: value for name, value in subjects.items() if isinstance(value, s_tir.Schedule)} or subjects
    if not subjects:
        raise InputError(f"{path} defines no PrimFunc, IRModule or Schedule at its top level")
    if len(subjects) > 1:
        raise InputError(f"{path} defines {', '.join(subjects)}; choose one, as in {path.name}:{next(iter(subjects))}")
    return next(iter(subjects.values()))
