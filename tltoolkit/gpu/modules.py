"""A compiled module, loaded on each card that it is called on."""

import threading

from tltoolkit.errors import InputError
from tltoolkit.evidence.launch import Launch
from tltoolkit.gpu import driver
from tltoolkit.isa.archs import loadable_as


class GpuCode:
    """It stays loaded until the process ends, because a CUDA graph may outlive the object that launched into it."""

    def __init__(self, target: str, cuda: str, ptx: str, cubin: bytes) -> None:
        """`cuda` is not loaded. Under `emulate` it gives findings their names."""
        self.target, self.cuda, self.ptx, self.cubin = target, cuda, ptx, cubin
        self._modules: dict[int, int] = {}
        self._shared_bytes: dict[tuple[int, str], int] = {}
        self._lock = threading.Lock()

    def function(self, device: int, launch: Launch) -> int:
        """The handle of the launch's kernel, which may then be launched so. `device` must be the current one."""
        with self._lock:
            if device not in self._modules:
                self._modules[device] = driver.load_module(self._image(device))
            function = driver.find_function(self._modules[device], launch.kernel)
            # The limit belongs to the kernel, so it must stay high enough for the launches that were prepared before.
            shared_bytes = max(launch.shared_bytes, self._shared_bytes.get((device, launch.kernel), 0))
            if shared_bytes > (available := driver.block_shared_bytes(device)):
                raise InputError(
                    f"{launch.kernel} needs {shared_bytes} bytes of shared memory, and GPU {device} gives a block "
                    f"{available}; build it for {driver.card_arch(device)}"
                )
            try:
                driver.allow(function, shared_bytes, launch.cluster)
            except driver.RefusedError:
                raise InputError(
                    f"{launch.kernel} needs {shared_bytes} bytes of shared memory beside its static arrays, and GPU "
                    f"{device} gives a block {available} in all; build it for {driver.card_arch(device)}"
                ) from None
            self._shared_bytes[device, launch.kernel] = shared_bytes
            return function

    def _image(self, device: int) -> bytes:
        card = driver.card_arch(device)
        if (form := loadable_as(self.target, card)) is None:
            raise InputError(f"code for {self.target} cannot run on GPU {device}, which is {card}; build it for {card}")
        return self.cubin if form == "cubin" else self.ptx.encode()
