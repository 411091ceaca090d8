"""The same GEMM in cuBLASLt, which alone in cuBLAS covers all our types. CuPy has no bindings for it."""

import ctypes
from functools import cache
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from tltoolkit.errors import UndecidedError
from tltoolkit.gemm import Gemm
from tltoolkit.gpu import INSTALL_EXTRA
from tltoolkit.isa.dtypes import BF16, E4M3, E5M2, F16, F32, S8, S32, TF32, DType

ALGORITHMS = 8

_DATA_TYPES = {F32: 0, TF32: 0, F16: 2, S8: 3, S32: 10, BF16: 14, E4M3: 28, E5M2: 29}
_COMPUTE_TYPES = {F16: 64, F32: 68, S32: 72}
_COMPUTE_TF32 = 77
_TRANSPOSE_A, _TRANSPOSE_B, _FAST_ACCUMULATION = 3, 4, 25
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE_BYTES = 1
_WORKSPACE_BYTES = 32 * 2**20  # what NVIDIA recommends for Hopper


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", ctypes.c_uint64 * 8),
        ("workspace_bytes", ctypes.c_size_t),
        ("state", ctypes.c_int),
        ("waves", ctypes.c_float),
        ("reserved", ctypes.c_int * 4),
    )


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except DynamicLibNotFoundError:
        raise UndecidedError(f"cuBLAS is not installed; {INSTALL_EXTRA}") from None
    library.cublasLtGetVersion.restype = ctypes.c_size_t
    library.cublasLtGetStatusString.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise UndecidedError(
            f"cuBLAS has no such GEMM to compare with: {_library().cublasLtGetStatusString(status).decode()}"
        )


def _create(name: str, *arguments: Any) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(f"{name}Create", ctypes.byref(handle), *arguments)
    return handle


def _set(name: str, handle: ctypes.c_void_p, attribute: int, value: Any) -> None:
    _call(f"{name}SetAttribute", handle, attribute, ctypes.byref(value), ctypes.c_size_t(ctypes.sizeof(value)))


@cache
def _context() -> tuple[ctypes.c_void_p, Any]:
    return _create(""), cupy.cuda.Memory(_WORKSPACE_BYTES)


def _layout(dtype: DType, shape: tuple[int, ...], batch: int) -> ctypes.c_void_p:
    """Row-major matrices, one behind the other. Column-major cuBLAS sees each as its transpose."""
    rows, cols = shape[-2:]
    layout = _create(
        "MatrixLayout", _DATA_TYPES[dtype], ctypes.c_uint64(cols), ctypes.c_uint64(rows), ctypes.c_int64(cols)
    )
    if batch > 1:
        _set("MatrixLayout", layout, _BATCH_COUNT, ctypes.c_int32(batch))
        _set("MatrixLayout", layout, _BATCH_STRIDE, ctypes.c_int64(rows * cols))
    return layout


def version() -> str:
    number = _library().cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


class CublasGemm:
    """Computes the transpose of C as B's transpose times A's. With a `batch`, each pointer has that many matrices."""

    def __init__(self, gemm: Gemm, a: int, b: int, c: int, batch: int = 1) -> None:
        handle, workspace = _context()
        compute = _COMPUTE_TF32 if gemm.dtype == TF32 else _COMPUTE_TYPES[gemm.acc]
        operation = _create("MatmulDesc", compute, _DATA_TYPES[gemm.acc])
        _set("MatmulDesc", operation, _TRANSPOSE_A, ctypes.c_int(gemm.layout.b_k_major))
        _set("MatmulDesc", operation, _TRANSPOSE_B, ctypes.c_int(not gemm.layout.a_k_major))
        if gemm.dtype in (E4M3, E5M2):
            # Like our kernels, keep the whole sum in the Tensor Cores instead of moving it to f32 now and then.
            _set("MatmulDesc", operation, _FAST_ACCUMULATION, ctypes.c_int8(1))
        first, second = _layout(gemm.dtype, gemm.b_shape, batch), _layout(gemm.dtype, gemm.a_shape, batch)
        result = _layout(gemm.out, gemm.c_shape, batch)

        preference, ranked, found = _create("MatmulPreference"), (_Heuristic * ALGORITHMS)(), ctypes.c_int()
        _set("MatmulPreference", preference, _MAX_WORKSPACE_BYTES, ctypes.c_uint64(_WORKSPACE_BYTES))
        layouts = (first, second, result, result)
        _call(
            "MatmulAlgoGetHeuristic", handle, operation, *layouts, preference, ALGORITHMS, ranked, ctypes.byref(found)
        )
        if not found.value:
            raise UndecidedError("cuBLAS has no such GEMM to compare with: it offers no algorithm")
        self._ranked = ranked[: found.value]

        self._scales = np.array([1, 0], gemm.acc.storage)
        alpha, beta = (ctypes.c_void_p(self._scales[index:].ctypes.data) for index in (0, 1))
        output = (ctypes.c_void_p(c), result)
        operands = (ctypes.c_void_p(b), first, ctypes.c_void_p(a), second)
        self._arguments = (handle, operation, alpha, *operands, beta, *output, *output)
        self._workspace = (ctypes.c_void_p(workspace.ptr), ctypes.c_size_t(_WORKSPACE_BYTES))

    @property
    def algorithms(self) -> int:
        """How many cuBLAS offers, up to `ALGORITHMS`."""
        return len(self._ranked)

    def enqueue(self, rank: int = 0) -> None:
        """On CuPy's current stream, with the algorithm that cuBLAS ranks so."""
        stream = ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
        _call("Matmul", *self._arguments, ctypes.byref(self._ranked[rank]), *self._workspace, stream)
