"""What a cubin says of itself: its target, the resources of its kernels, and the PTX that it may carry."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tltoolkit.errors import InputError

ELF_MAGIC = b"\x7fELF"
FATBIN_MAGIC = b"\x50\xed\x55\xba"

_CUDA_MACHINE = (190).to_bytes(2, "little")
_HEADER = struct.Struct("<8xB31xQI6xHHH")
_SECTION = struct.Struct("<II16xQQI20x")
_SYMBOL = struct.Struct("<IxB18x")
_SYMBOL_TABLE, _NO_BITS = 2, 8
_IS_KERNEL, _IS_SPECIFIC = 0x10, 0x800
_SIZED_ATTRIBUTE, _STACK_ATTRIBUTE, _REGISTERS_ATTRIBUTE = 4, 0x11, 0x2F
_PTX_SECTION = ".nv_debug_ptx_txt"
_LONGEST_NAME = 2**16


class CubinKernel(NamedTuple):
    registers: int | None
    stack_bytes: int
    """Local arrays and spills."""
    shared_bytes: int
    """Static shared memory, with what the architecture reserves."""


@dataclass(frozen=True)
class Cubin:
    data: bytes
    sm: int
    is_specific: bool
    """Whether its flags tie it to one architecture, as for sm_90a."""
    kernels: dict[str, CubinKernel]
    ptx: tuple[str, ...]
    """The modules that `-lineinfo` keeps. Their lines are numbered as in the original, but `.loc` is gone."""


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


def find_cubins(data: bytes, name: str) -> Iterator[Cubin]:
    """The file itself if it is a cubin, else each that lies uncompressed in a fatbin, object file or library."""
    start = data.find(ELF_MAGIC)
    while start >= 0:
        length = len(ELF_MAGIC)
        if data.startswith(_CUDA_MACHINE, start + 18):
            try:
                cubin, length = _read(data, start)
            except (struct.error, ValueError, IndexError):
                raise InputError(f"{name} is a truncated, damaged or compressed cubin; build it again") from None
            yield cubin
        start = data.find(ELF_MAGIC, start + length)


def _read(data: bytes, start: int) -> tuple[Cubin, int]:
    abi, table, flags, entry_bytes, count, names = _HEADER.unpack_from(data, start)
    if entry_bytes != _SECTION.size or start + table > len(data):
        raise ValueError("no section table")
    sections = [_Section(*_SECTION.unpack_from(data, start + table + i * entry_bytes)) for i in range(count)]
    programs, program_bytes, program_count = struct.unpack_from("<Q14xHH", data, start + 32)
    ends = [each.offset + each.size for each in sections if each.kind != _NO_BITS]
    length = max(table + count * entry_bytes, programs + program_bytes * program_count, *ends)
    elf = data[start : start + length]
    if len(elf) < length:
        raise ValueError("truncated")

    def content(section: _Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    def string(strings: _Section, offset: int) -> str:
        first = min(strings.offset + offset, length)
        return elf[first : elf.index(0, first, first + _LONGEST_NAME)].decode(errors="replace")

    named = {string(sections[names], each.name): each for each in sections}
    attributes = dict(_attributes(content(named[".nv.info"]))) if ".nv.info" in named else {}
    kernels = {}
    if symbols := next((each for each in sections if each.kind == _SYMBOL_TABLE), None):
        for index, (offset, other) in enumerate(_SYMBOL.iter_unpack(content(symbols))):
            if other & _IS_KERNEL and f".text.{(kernel := string(sections[symbols.link], offset))}" in named:
                shared = named.get(f".nv.shared.{kernel}")
                registers, stack = (
                    attributes.get((_REGISTERS_ATTRIBUTE, index)),
                    attributes.get((_STACK_ATTRIBUTE, index), 0),
                )
                kernels[kernel] = CubinKernel(registers, stack, shared.size if shared else 0)
    texts = (content(section) for title, section in named.items() if title.startswith(_PTX_SECTION))
    ptx = tuple(text.replace(b"\0", b"\n").decode(errors="replace") for text in texts)
    sm, is_specific = (flags >> 8 & 0xFF, False) if abi >= 8 else (flags & 0xFF, bool(flags & _IS_SPECIFIC))
    return Cubin(elf, sm, is_specific, kernels, ptx), length


def _attributes(info: bytes) -> Iterator[tuple[tuple[int, int], int]]:
    """The values in `.nv.info`, by attribute and symbol."""
    position = 0
    while position < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, position)
        position += 4
        if form == _SIZED_ATTRIBUTE:
            if size == 8:
                symbol, value = struct.unpack_from("<II", info, position)
                yield (attribute, symbol), value
            position += size
