"""CUDA C++ to PTX.

NVRTC is loaded from its wheel by path. `cuda-bindings` would load the NVRTC of its own major version, and
beside a CUDA 13 PyTorch that is one without sm_70.
"""

import ctypes
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tltoolkit.errors import CompileError, ToolkitError
from tltoolkit.toolchain.signals import SignalKeeper
from tltoolkit.toolchain.wheels import find_in_wheel
from tltoolkit.workers import run_isolated

SOURCE_NAME = "kernel.cu"
"""What NVRTC calls the source, in its messages and in line information."""
_LESS_OPTIMISATION = ("-G", "--device-debug", "-Ofc", "--Ofast-compile")
"""After a build with such an option NVRTC optimises all later ones differently, so it gets a process of its own."""
_TIMEOUT_SECONDS = 600
_KEEPING_SIGNALS = SignalKeeper()
_HEADER_WHEELS = {"cuda_runtime": "cuda_headers", "cuda_nvcc": "ptxas", "cuda_cccl": "cccl"}
# NVRTC declares printf, assert and the maths functions itself. Each header also goes by its C++ name.
_STANDARD_HEADERS = {
    "assert": "",
    "float": "#define FLT_MAX 0x1.fffffep127f\n#define FLT_MIN 0x1p-126f\n#define FLT_EPSILON 0x1p-23f\n",
    "limits": "#include <cuda/std/climits>\n",
    "math": "#define INFINITY __int_as_float(0x7f800000)\n#define NAN __int_as_float(0x7fffffff)\n",
    "stddef": "#include <cuda/std/cstddef>\n",
    "stdint": "#include <cuda/std/cstdint>\n",
    "stdio": "",
    "stdlib": "",
}


@cache
def _library() -> ctypes.CDLL:
    path = find_in_wheel("cuda_nvrtc/lib/libnvrtc.so.12", "nvrtc")
    # NVRTC opens its builtins by bare name, which finds them only once they are loaded.
    for builtins in path.parent.glob("libnvrtc-builtins.so.12.*"):
        ctypes.CDLL(str(builtins))
    library = ctypes.CDLL(str(path))
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library


def _read(program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(_library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(_library(), f"nvrtcGet{what}")(program, text)
    return text.value.decode(errors="replace")


@contextmanager
def standard_headers() -> Iterator[Path]:
    """A folder with the C headers that kernels commonly include, none of which NVRTC has."""
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        for name, text in _STANDARD_HEADERS.items():
            for file in (f"{name}.h", f"c{name}"):
                Path(folder, file).write_text(text)
        yield Path(folder)


def compile_cuda(source: str, target: str, options: Sequence[str] = ()) -> str:
    """Compile `source` to PTX for a target such as `sm_89`."""
    if not any(option.startswith(_LESS_OPTIMISATION) for option in options):
        return _compile_here((source, target, options))
    ((_, outcome),) = run_isolated(_compile_here, [(source, target, list(options))], 1, _TIMEOUT_SECONDS)
    if isinstance(outcome, ToolkitError):
        raise outcome
    return outcome


def _compile_here(job: tuple[str, str, Sequence[str]]) -> str:
    source, target, options = job
    library = _library()
    includes = [f"-I{find_in_wheel(f'{folder}/include', tool)}" for folder, tool in _HEADER_WHEELS.items()]
    flags = [f"--gpu-architecture={target.replace('sm_', 'compute_')}", "-std=c++17", "-w", *options, *includes]
    program = ctypes.c_void_p()
    status = library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), SOURCE_NAME.encode(), 0, None, None)
    if status:
        raise CompileError(f"NVRTC failed: {library.nvrtcGetErrorString(status).decode()}")
    try:
        encoded = (ctypes.c_char_p * len(flags))(*(os.fsencode(flag) for flag in flags))
        # NVRTC also lifts the stack limit until it returns. With that turned off, deep nesting crashes the process.
        with _KEEPING_SIGNALS:
            status = library.nvrtcCompileProgram(program, len(flags), encoded)
        if status:
            log = _read(program, "ProgramLog").strip() or library.nvrtcGetErrorString(status).decode()
            raise CompileError(f"NVRTC refused the kernel: {log}")
        return _read(program, "PTX")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
