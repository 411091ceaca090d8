"""The card, and waiting for it without waiting for ever."""

import time
from typing import Any

import cupy

LAUNCH_TIMEOUT_SECONDS = 60
_NOT_READY = 600
"""cudaErrorNotReady."""


def describe_card() -> dict[str, Any]:
    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    driver = cupy.cuda.runtime.driverGetVersion()
    return {
        "name": properties["name"].decode(),
        "arch": f"sm_{properties['major']}{properties['minor']}",
        "multiprocessors": properties["multiProcessorCount"],
        "cuda_driver": f"{driver // 1000}.{driver % 1000 // 10}",
        "cupy": cupy.__version__,
    }


def card_arch() -> str:
    """Such as `sm_90`. It need not have a row in `isa/`."""
    return f"sm_{cupy.cuda.Device().compute_capability}"


def attribute(name: str) -> int:
    return int(cupy.cuda.Device().attributes[name])


def finish() -> None:
    """Wait for all queued work. A hung kernel raises TimeoutError, and ends only with its process."""
    stream, deadline = cupy.cuda.get_current_stream(), time.monotonic() + LAUNCH_TIMEOUT_SECONDS
    while cupy.cuda.runtime.streamQuery(stream.ptr) == _NOT_READY:  # `stream.done` stays false after a fault
        if time.monotonic() > deadline:
            raise TimeoutError(f"the kernel did not finish within {LAUNCH_TIMEOUT_SECONDS} seconds")
        time.sleep(0.0002)
    stream.synchronize()  # raises if a kernel faulted
