"""`torch.cuda` and `torch.accelerator`, for one card on which all work has ended when its call returns."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch

from tltoolkit.emulation import records, timing
from tltoolkit.emulation.properties import properties
from tltoolkit.emulation.pytorch.general import is_only_a_shape
from tltoolkit.emulation.pytorch.placement import CUDA, means_device
from tltoolkit.emulation.seams import around, refusing, replace, returning

_CUDA_VERSION = "13.0"
"""What a CPU build claims."""
_NOTHING = """synchronize empty_cache init _lazy_init ipc_collect reset_peak_memory_stats reset_max_memory_allocated
    reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode _sleep"""
_MEMORY_COUNTS = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
_LEGACY_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


class _LegacyType(type):
    """Such as `torch.cuda.FloatTensor`."""

    def __call__(cls, *arguments: object, device: object = None) -> Any:
        tensor = getattr(torch, cls.__name__)(*arguments).cuda(device)
        return torch.empty_like(tensor) if is_only_a_shape(arguments) else tensor

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.Tensor) and instance.type() == f"torch.cuda.{cls.__name__}"


def _set_default_type(_original: object, kind: Any) -> None:
    *place, name = (kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}").split(".")
    torch.set_default_dtype(getattr(torch, name).dtype)
    torch.set_default_device(CUDA if "cuda" in place else None)


class CardEvent:
    device = CUDA

    def __init__(self, *_: object, **__: object) -> None:
        self.record = self.wait = self.synchronize = returning(None)
        self.query = returning(True)

    def elapsed_time(self, end_event: "CardEvent") -> float:
        return timing.unmeasured()


class Stream:
    device, device_index, priority = CUDA, 0, 0
    priority_range = staticmethod(returning((0, 0)))
    _numbers = itertools.count()

    def __init__(self, *_: object, **__: object) -> None:
        self.cuda_stream = self.stream_id = self.native_handle = next(self._numbers)
        self.wait_event = self.wait_stream = self.synchronize = returning(None)
        self.query, self.is_capturing = returning(True), returning(False)

    def record_event(self, event: CardEvent | None = None) -> CardEvent:
        return event or CardEvent()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.cuda_stream == self.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __enter__(self) -> "Stream":
        _current.streams.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.streams.pop()


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, *_: object, **__: object) -> None:
        super().__init__()
        self.cuda_stream = stream_ptr


_DEFAULT_STREAM = Stream()


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams = [_DEFAULT_STREAM]


_current = _Current()


def _current_stream(device: object = None) -> Stream:
    return _current.streams[-1]


def _set_stream(stream: Stream | None) -> None:
    _current.streams[-1] = stream or _current.streams[-1]


@contextmanager
def _using(stream: Stream | None) -> Iterator[None]:
    with stream or _current.streams[-1]:
        yield


def _set_device(device: object) -> int:
    """Also in place of the functions that exchange it, which give the one before."""
    if device is not None and device != -1:
        means_device(device)
    return 0


def _no_count(*_: object, **__: object) -> int:
    records.note("the card's memory was not counted: PyTorch's statistics are all 0")
    return 0


def _no_counts(*_: object, **__: object) -> dict[str, int]:
    return defaultdict(_no_count)


def _profile_the_host(start: Callable[..., None], profiler: object, **options: Any) -> None:
    records.note("no time was measured: PyTorch's profiler saw only the CPU")
    start(profiler, **options | {"activities": [torch.profiler.ProfilerActivity.CPU]})


def serve() -> None:
    gpu = properties()
    answers = {
        "is_available": True,
        "is_initialized": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": gpu,
        "get_device_name": gpu.name,
        "get_device_capability": (gpu.major, gpu.minor),
        "get_arch_list": [f"sm_{gpu.major}{gpu.minor}"],
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (gpu.total_memory, gpu.total_memory),
        "memory_summary": "",
        "cudart": SimpleNamespace(cudaProfilerStart=returning(0), cudaProfilerStop=returning(0)),
        "default_stream": _DEFAULT_STREAM,
    }
    functions: dict[str, object] = {name: returning(answer) for name, answer in answers.items()}
    functions |= dict.fromkeys(_NOTHING.split(), returning(None)) | dict.fromkeys(_MEMORY_COUNTS.split(), _no_count)
    functions |= dict.fromkeys(("set_device", "_exchange_device", "_maybe_exchange_device"), _set_device)
    functions |= {"Stream": Stream, "ExternalStream": ExternalStream, "Event": CardEvent, "stream": _using}
    functions |= {"set_stream": _set_stream, "current_stream": _current_stream}
    functions |= {"memory_stats": _no_counts, "_lazy_call": returning(None)}
    for name, function in functions.items():
        replace(torch.cuda, name, function)
        for part in (torch.cuda.memory, torch.cuda.random, torch.cuda.streams):
            if name in vars(part):
                setattr(part, name, function)
    for name in ("CUDAGraph", "graph"):
        getattr(torch.cuda, name).__new__ = refusing("a CUDA graph")
    replace(torch.cuda, "make_graphed_callables", refusing("a CUDA graph"))

    functions |= {"current_accelerator": returning(torch.device("cuda")), "current_device_index": returning(0)}
    functions |= {"set_device_index": _set_device, "device_index": torch.cuda.device}
    for name in functions.keys() & vars(getattr(torch, "accelerator", object)).keys() - {"get_device_capability"}:
        setattr(torch.accelerator, name, functions[name])
    torch._C._get_accelerator = returning(torch.device("cuda"))
    torch._C._cuda_getCurrentRawStream = lambda _device: _current.streams[-1].cuda_stream
    torch.version.cuda = torch.version.cuda or _CUDA_VERSION
    around(torch, "set_default_tensor_type", _set_default_type)
    torch.cuda._initialized = True
    around(torch.profiler.profile, "__init__", _profile_the_host)
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        replace(torch.cuda.nvtx, name, returning(0))
    # PyTorch keeps tables in which these are other classes than those of `torch.cuda`.
    torch.Stream, torch.Event = type("Stream", (Stream,), {}), type("Event", (CardEvent,), {})
    torch.backends.cudnn.is_acceptable = returning(False)
    for name in _LEGACY_TYPES.split():
        setattr(torch.cuda, f"{name}Tensor", _LegacyType(f"{name}Tensor", (), {"__module__": "torch.cuda"}))
