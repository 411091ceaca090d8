"""Random numbers on the card. They come from the CPU's generator, so they differ from a GPU's for the same seed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tltoolkit.emulation.pytorch.placement import CPU, CUDA, means_device
from tltoolkit.emulation.seams import replace

_Plain = torch.Generator


class _OnDevice(_Plain):  # type: ignore[misc, valid-type]
    device = CUDA
    _offset = 0

    def get_offset(self) -> int:
        """For kernels that draw their own numbers from the seed."""
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = offset

    def clone_state(self) -> Any:
        return _OnDevice().set_state(self.get_state())


class _Either(type):
    """`torch.Generator` stays a type of which every generator is an instance."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Plain)

    def __call__(cls, device: object = CPU) -> Any:
        return _OnDevice() if means_device(device) else _Plain(device)


_default = _OnDevice()


@contextmanager
def device_default() -> Iterator[None]:
    """An operator within it draws from the card's default generator, and leaves the host's as it was."""
    hosts = torch.default_generator.get_state()
    torch.default_generator.set_state(_default.get_state())
    try:
        yield
    finally:
        _default.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(hosts)


def serve() -> None:
    _default.seed()
    replace(torch, "Generator", _Either("Generator", (), {"__module__": "torch"}))
    functions = {
        "manual_seed": lambda seed: _default.manual_seed(int(seed)) and None,
        "seed": lambda: _default.seed() and None,
        "initial_seed": _default.initial_seed,
        "get_rng_state": lambda device=None: _default.get_state(),
        "set_rng_state": lambda new_state, device=None: _default.set_state(new_state) and None,
    }
    functions |= {"manual_seed_all": functions["manual_seed"], "seed_all": functions["seed"]}
    for name, function in functions.items():
        replace(torch.cuda, name, function)
        replace(torch.cuda.random, name, function)
    replace(torch.cuda, "default_generators", (_default,))
