"""CUDA C++ to PTX.

NVRTC is loaded from its wheel by path. `cuda-bindings` would load the NVRTC of its own major version, and
beside a CUDA 13 PyTorch that is one without sm_70.
"""

import ctypes
from collections.abc import Sequence
from functools import cache

from tltoolkit.errors import CompileError
from tltoolkit.toolchain.wheels import find_in_wheel

_HEADER_WHEELS = {"cuda_runtime": "cuda_headers", "cuda_nvcc": "ptxas", "cuda_cccl": "cccl"}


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


def compile_cuda(source: str, target: str, options: Sequence[str] = ()) -> str:
    """Compile `source` to PTX for a target such as `sm_89`."""
    library = _library()
    includes = [f"-I{find_in_wheel(f'{folder}/include', tool)}" for folder, tool in _HEADER_WHEELS.items()]
    flags = [f"--gpu-architecture={target.replace('sm_', 'compute_')}", "-std=c++17", "-w", *options, *includes]
    program = ctypes.c_void_p()
    status = library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    if status:
        raise CompileError(f"NVRTC failed: {library.nvrtcGetErrorString(status).decode()}")
    try:
        encoded = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        if status := library.nvrtcCompileProgram(program, len(flags), encoded):
            log = _read(program, "ProgramLog").strip() or library.nvrtcGetErrorString(status).decode()
            raise CompileError(f"NVRTC refused the kernel: {log}")
        return _read(program, "PTX")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
