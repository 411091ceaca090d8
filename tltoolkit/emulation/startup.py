"""What happens in each Python of the program before its own code runs."""

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tltoolkit.emulation import imports
from tltoolkit.errors import UndecidedError

PASSED_ON = "TLTOOLKIT_EMULATE_VARIABLES"
"""The names of the environment variables that a subprocess needs in order to be served."""

_SERVED = {
    "torch": "pytorch",
    "triton": "frameworks.triton",
    "tilelang": "frameworks.tilelang",
    "tvm": "frameworks.tvm",
    "tltoolkit.compiler.host_calling": "frameworks.own_kernels",
}
_NOT_SERVED = ("cupy", "jax", "numba.cuda", "pycuda", "warp")


def start() -> None:
    sys.meta_path.insert(0, imports.Finder())
    for name, ours in _SERVED.items():
        imports.after_import(name, partial(_serve, ours))
    for name in _NOT_SERVED:
        imports.after_import(name, _note_unserved)
    imports.before_import("tvm", lambda: _load("driver.runtime").prepare_for_tvm())
    imports.after_import("subprocess", _keep_environment)
    imports.after_import("unittest.result", _watch_unittest)
    sys.excepthook = partial(_end, sys.excepthook)


def _load(name: str) -> Any:
    if not find_spec("numpy"):
        raise UndecidedError(
            f"tltoolkit emulate needs NumPy in this Python; run: {sys.executable} -m pip install numpy"
        )
    return import_module(f"{__package__}.{name}")


def _serve(ours: str, framework: Any) -> None:
    _load(ours).serve(framework)


def _note_unserved(module: Any) -> None:
    from tltoolkit.emulation import records

    records.note(f"{module.__name__} was imported and is not served: it sees no GPU")


def _keep_environment(subprocess: Any) -> None:
    """A child that is given an environment of its own still gets our variables."""
    original = subprocess.Popen.__init__
    ours = [*os.environ.get(PASSED_ON, "").split(), PASSED_ON]
    at_start = {name: os.environ[name] for name in ours if name in os.environ}

    @wraps(original)
    def start_child(self: Any, *arguments: Any, env: Any = None, **options: Any) -> None:
        if env is not None:
            env = {name: os.environ.get(name, value) for name, value in at_start.items()} | {
                os.fsdecode(name): os.fsdecode(value) for name, value in env.items()
            }
            options["env"] = env
        original(self, *arguments, **options)

    subprocess.Popen.__init__ = start_child


def _watch_unittest(result: Any) -> None:
    def noting(original: Callable[..., None]) -> Callable[..., None]:
        def add(self: object, test: object, error: tuple[Any, ...]) -> None:
            _note_failure(error[1])
            original(self, test, error)

        return add

    for name in ("addError", "addFailure"):
        setattr(result.TestResult, name, noting(getattr(result.TestResult, name)))


def _note_failure(error: BaseException) -> None:
    from tltoolkit.emulation import records

    if type(error).__name__ != "CalledProcessError":  # that child has said why it ended
        records.add(records.ProgramFailure(records.is_refusal(error)))


def _end(show: Callable[..., object], kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    _note_failure(error)
    show(kind, error, traceback)
