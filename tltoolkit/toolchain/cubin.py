"""What a cubin says of itself: its target, the resources of its kernels, and the PTX that it may carry."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tltoolkit.errors import InputError
from tltoolkit.toolchain.elf import ELF_MAGIC, Elf

_CUDA_MACHINE = (190).to_bytes(2, "little")
_SYMBOL = struct.Struct("<IxB18x")
_IS_KERNEL = 0x10
# CUDA 13, and CUDA 12 from sm_100 on, write ABI 8, which has other flags.
_NEW_ABI, _OLD_SPECIFIC_FLAG, _NEW_SPECIFIC_FLAG = 8, 0x800, 0x8
_SIZED_FORM = 4
_SPECIFIC_ATTRIBUTE, _FRAME_ATTRIBUTE, _STACK_ATTRIBUTE, _REGISTERS_ATTRIBUTE = 0x09, 0x11, 0x12, 0x2F
_UNBOUNDED_STACK = 2**32 - 1
_SOURCE_SM_IN_NOTE = slice(26, 28)
_PTX_SECTION = ".nv_debug_ptx_txt"


class CubinKernel(NamedTuple):
    registers: int | None
    stack_bytes: int
    """Local arrays and spills, with those of its callees. Under recursion, or before linking, only its own."""
    shared_bytes: int
    """Static shared memory, with what the architecture reserves."""


@dataclass(frozen=True)
class Cubin:
    data: bytes
    sm: int
    suffix: str
    """`a` if it is tied to one architecture, as for sm_90a. `f` if to a family, which only a fatbin tells."""
    source_sm: int
    """The target of the PTX that it was assembled from: 80 for `-gencode arch=compute_80,code=sm_86`."""
    kernels: dict[str, CubinKernel]
    ptx: tuple[str, ...]
    """The modules that `-lineinfo` keeps. Their lines are numbered as in the original, but `.loc` is gone."""

    @property
    def target(self) -> str:
        return f"sm_{self.sm}{self.suffix}"


def is_cubin(data: bytes, start: int = 0) -> bool:
    return data.startswith(ELF_MAGIC, start) and data.startswith(_CUDA_MACHINE, start + 18)


def read_cubin(data: bytes, name: str, start: int = 0) -> Cubin:
    """The cubin that begins at `start`. `name` stands for it in errors."""
    try:
        if is_cubin(data, start):
            return _read(Elf(data, start))
    except (struct.error, ValueError, IndexError):
        pass
    raise InputError(f"{name} is a truncated or damaged cubin; build it again")


def _read(elf: Elf) -> Cubin:
    texts = (elf.content(title) for title in elf.named if title.startswith(_PTX_SECTION))
    ptx = tuple(text.replace(b"\0", b"\n").decode(errors="replace") for text in texts)
    if elf.abi >= _NEW_ABI:
        sm = elf.flags >> 8 & 0xFF
        note = elf.content(".note.nv.cuinfo") or elf.content(".note.nv.cuver")
        source_sm = int.from_bytes(note[_SOURCE_SM_IN_NOTE], "little")
        is_specific = elf.flags & _NEW_SPECIFIC_FLAG or any(
            dict(_attributes(elf.content(".nv.compat"))).get(_SPECIFIC_ATTRIBUTE, b"")
        )
    else:
        sm, source_sm, is_specific = elf.flags & 0xFF, elf.flags >> 16 & 0xFF, elf.flags & _OLD_SPECIFIC_FLAG
    return Cubin(elf.data, sm, "a" if is_specific else "", source_sm or sm, dict(_kernels(elf)), ptx)


def _kernels(elf: Elf) -> Iterator[tuple[str, CubinKernel]]:
    values = {}
    for attribute, content in _attributes(elf.content(".nv.info")):
        if len(content) == 8:
            symbol, value = struct.unpack("<II", content)
            values[attribute, symbol] = value
    for symbol, (offset, other) in enumerate(_SYMBOL.iter_unpack(elf.content(".symtab"))):
        if other & _IS_KERNEL:
            kernel = elf.string(elf.sections[elf.named[".symtab"].link], offset)
            stack = values.get((_STACK_ATTRIBUTE, symbol), _UNBOUNDED_STACK)
            if stack == _UNBOUNDED_STACK:
                stack = values.get((_FRAME_ATTRIBUTE, symbol), 0)
            shared = elf.named.get(f".nv.shared.{kernel}")
            if f".text.{kernel}" in elf.named:
                yield (
                    kernel,
                    CubinKernel(values.get((_REGISTERS_ATTRIBUTE, symbol)), stack, shared.size if shared else 0),
                )


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    """Each attribute in `.nv.info` or `.nv.compat`, with its value."""
    position = 0
    while position < len(section):
        form, attribute, size = struct.unpack_from("<BBH", section, position)
        first, end = (position + 4, position + 4 + size) if form == _SIZED_FORM else (position + 2, position + 4)
        yield attribute, section[first:end]
        position = end
