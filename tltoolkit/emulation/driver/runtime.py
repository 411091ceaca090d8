"""Answer the calls that `stand_in.cc` passes on."""

import _thread
import atexit
import ctypes
import importlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_size_t, c_void_p
from functools import cache
from typing import Any

from tltoolkit.emulation import records
from tltoolkit.emulation.card import LaunchError
from tltoolkit.emulation.driver import device_calls, memory_calls  # noqa: F401  (they fill the table)
from tltoolkit.emulation.driver.calls import CALLS
from tltoolkit.emulation.driver.launch_calls import current_call
from tltoolkit.emulation.settings import home
from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.sim import native
from tltoolkit.sim.names import View

_SUCCESS, _NO_DEVICE, _FAILED = 0, 100, 719
_MOST_ARGUMENTS = 15


class _LastError(threading.local):
    """An exception cannot cross C. The call fails, and the framework asks for these words."""

    error: BaseException | None = None
    words = ctypes.create_string_buffer(b"no error")


_last = _LastError()


@ctypes.CFUNCTYPE(c_size_t, c_char_p, POINTER(c_size_t))
def _answer(name: bytes, words: Any) -> int:
    if name in (b"cuGetErrorName", b"cuGetErrorString"):
        c_void_p.from_address(words[1]).value = ctypes.addressof(_last.words)
        return _SUCCESS
    if name == b"cuInit":  # only a library that we do not serve asks
        return _NO_DEVICE
    try:
        if name.decode() not in CALLS:
            records.refuse(f"compiled code that calls CUDA's {name.decode()}")
        CALLS[name.decode()](*words[:_MOST_ARGUMENTS])
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            _thread.interrupt_main()
        elif isinstance(error, Exception) and not isinstance(error, LaunchError | InputError | UndecidedError):
            records.add(records.Unserved(f"a bug in tltoolkit, in {name.decode()}: {error!r}"))
        _last.error, _last.words = error, ctypes.create_string_buffer(str(error).encode(errors="replace"))
        return _FAILED
    return _SUCCESS


@cache
def start_serving() -> None:
    library = ctypes.CDLL(str(home() / "libcuda.so.1"), ctypes.RTLD_GLOBAL)
    library.tlt_serve(_answer, c_size_t(_SUCCESS))
    atexit.register(library.tlt_serve, None, c_size_t(_SUCCESS))  # memory and modules are freed after Python has gone


@cache
def prepare_for_tvm() -> None:
    """PyTorch's CUDA build needs the real libcudart, so ours takes that name only after PyTorch has loaded."""
    importlib.import_module("tvm_ffi")  # which imports PyTorch, if that is installed
    start_serving()
    for path in native.usable_libraries()[0].parent.glob("runtime*.so"):
        ctypes.CDLL(str(path))


@contextmanager
def host_code(views: Iterable[View]) -> Iterator[None]:
    """For a call of host code with these tensors. Our own exception replaces what the framework makes of it."""
    __tracebackhide__ = True
    outer, _last.error = current_call.views, None
    current_call.views = list(views)
    try:
        yield
    except Exception:
        if _last.error is None:
            raise
    finally:
        current_call.views = outer
    error, _last.error = _last.error, None
    if error is not None:
        raise error
