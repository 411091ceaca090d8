"""What a call needs of PyTorch and of CuPy. Neither is imported here: whoever has its tensors has imported it."""

import sys
from collections.abc import Hashable
from functools import cache
from math import prod
from typing import Any, NamedTuple, Protocol

from tltoolkit.errors import InputError
from tltoolkit.gpu import driver


class GpuTensor(NamedTuple):
    device: int
    dtype: str
    """NumPy's name for it, or that of ml_dtypes."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""

    @property
    def is_dense(self) -> bool:
        """And row-major. No stride matters where there is no second element to reach by it."""
        axes = enumerate(zip(self.shape, self.strides, strict=True), 1)
        return 0 in self.shape or all(size == 1 or stride == prod(self.shape[inner:]) for inner, (size, stride) in axes)


class Library(Hashable, Protocol):
    def signature(self, tensor: Any) -> tuple[Any, ...]:
        """What `describe` needs, in the form that is quickest to read and to hash."""

    def describe(self, signature: tuple[Any, ...], name: str) -> GpuTensor:
        """Raises InputError for a tensor that no kernel can be given."""

    def address(self, tensor: Any) -> int: ...

    def current_stream(self, device: int) -> int: ...

    def allocate(self, device: int, size_bytes: int) -> tuple[object, int]:
        """The owner and the address of memory for the current stream. The owner may go once the work is queued."""


class _PyTorch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def signature(self, tensor: Any) -> tuple[Any, ...]:
        is_plain = tensor.layout is self._torch.strided and not (tensor.is_nested or tensor.is_neg())
        return (tensor.device, tensor.dtype, tensor.shape, tensor.stride()) if is_plain else ()

    def describe(self, signature: tuple[Any, ...], name: str) -> GpuTensor:
        if not signature:
            raise InputError(f"{name} is a sparse, nested or lazily negated tensor; give a plain one")
        device, dtype, shape, strides = signature
        if device.type != "cuda":
            raise InputError(f"{name} is on the device {device}, not on a GPU; kernel.simulate runs on the CPU")
        return GpuTensor(device.index, str(dtype).removeprefix("torch."), tuple(shape), strides)

    def address(self, tensor: Any) -> int:
        return int(tensor.data_ptr())

    def current_stream(self, device: int) -> int:
        # The public `torch.cuda.current_stream` takes longer than a launch. Triton and Inductor call this one too.
        return int(self._torch._C._cuda_getCurrentRawStream(device))

    def allocate(self, device: int, size_bytes: int) -> tuple[object, int]:
        """During a capture, PyTorch takes it from the graph's own pool."""
        owner = self._torch.empty(size_bytes, dtype=self._torch.uint8, device=self._torch.device("cuda", device))
        return owner, owner.data_ptr()


class _CuPy:
    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda
        self._captured: dict[tuple[int, int, int], Any] = {}

    def signature(self, tensor: Any) -> tuple[Any, ...]:
        return tensor.data.device_id, tensor.dtype, tensor.shape, tensor.strides

    def describe(self, signature: tuple[Any, ...], name: str) -> GpuTensor:
        device, dtype, shape, stride_bytes = signature
        if any(each % dtype.itemsize for each in stride_bytes):
            raise InputError(f"the strides of {name}, {stride_bytes} bytes, are not whole elements")
        return GpuTensor(device, dtype.name, shape, tuple(each // dtype.itemsize for each in stride_bytes))

    def address(self, tensor: Any) -> int:
        return int(tensor.data.ptr)

    def current_stream(self, device: int) -> int:
        return int(self._cuda.get_current_stream(device).ptr)

    def allocate(self, device: int, size_bytes: int) -> tuple[object, int]:
        """CuPy's pool knows nothing of graphs, and would hand out memory that a replay still writes. So what a
        capture takes is never given back, and its calls on one stream share it."""
        stream = self.current_stream(device)
        if (capture := driver.capture_id(stream)) is None:
            owner = self._cuda.alloc(size_bytes)
        elif (owner := self._captured.get((capture, stream, size_bytes))) is None:
            with driver.beside_capture():
                owner = self._captured[capture, stream, size_bytes] = self._cuda.alloc(size_bytes)
        return owner, owner.ptr


_pytorch, _cupy = cache(_PyTorch), cache(_CuPy)


@cache
def library_of(kind: type) -> Library | None:
    """The library whose tensors have this type."""
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        return _pytorch(torch)
    if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        return _cupy(cupy)
    return None
