"""PyTorch with a GPU that is the CPU.

Every tensor is a CPU tensor. One whose storage has an allocation of the card claims to be on `cuda:0`. `functions`
keeps that up for what Python calls, and `operators` for all that reaches the dispatcher, as in a backward pass.
"""

from typing import Any

from tltoolkit.emulation.driver.runtime import start_serving
from tltoolkit.emulation.pytorch import cuda, dlpack, extensions, generators, modes, placement, storages
from tltoolkit.emulation.seams import Framework

_TESTED = ("2.13", "2.14")


def serve(torch: Any) -> None:
    with Framework("PyTorch", torch.__version__, _TESTED).seams():
        if hasattr(torch._C, "_cuda_getDeviceCount"):
            torch._C._cuda_getDeviceCount()  # the C++ of the CUDA build keeps this first answer, which is none
        start_serving()
        for part in (placement, storages, cuda, generators, dlpack, extensions, modes):
            part.serve()
