"""The errors that callers can act on, each with the exit code of the command line."""


class ToolkitError(Exception):
    """Base of every error that tltoolkit raises on purpose."""

    exit_code = 1


class CompileError(ToolkitError):
    """TVM, NVRTC or ptxas refused a kernel."""


class InputError(ToolkitError, ValueError):
    """The request is malformed or cannot be met. The message names the cause and the remedy."""

    exit_code = 2


class UndecidedError(ToolkitError):
    """This machine cannot answer: it lacks a GPU, a library or a tool."""

    exit_code = 3


def missing_package(error: ModuleNotFoundError) -> UndecidedError:
    """What to tell someone who installed tltoolkit without all of its dependencies."""
    package = (error.name or "a package").partition(".")[0]
    return UndecidedError(f"this needs {package}, which is not installed; in a clone of tltoolkit, run: pip install .")
