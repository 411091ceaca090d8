"""The sections of a 64-bit little-endian ELF file, which cubins, objects, libraries and programs all are."""

import struct
from typing import NamedTuple

ELF_MAGIC = b"\x7fELF"
ELF64_MAGIC = ELF_MAGIC + b"\x02\x01"

_HEADER = struct.Struct("<8xB9xH12xQQI2xHHHHH")
_SECTION = struct.Struct("<II16xQQI20x")
# Sections that take no room in the file. An unlinked cubin has its own for global, local and shared memory.
_NO_BITS = {8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015}
_NAMES_ELSEWHERE = 0xFFFF
_LONGEST_NAME = 2**16


class ElfSection(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


class Elf:
    """The file that begins at `start`. Raises struct.error, ValueError or IndexError if it is cut off or damaged."""

    def __init__(self, data: bytes, start: int = 0) -> None:
        header = _HEADER.unpack_from(data, start)
        self.abi, self.machine, programs, table, self.flags, program_bytes, program_count = header[:7]
        entry_bytes, count, names = header[7:]
        if entry_bytes != _SECTION.size or start + table > len(data):
            raise ValueError("no section table")

        def section(index: int) -> ElfSection:
            return ElfSection(*_SECTION.unpack_from(data, start + table + index * entry_bytes))

        # What does not fit the header's 16 bits stands in the first section.
        self.sections = [section(index) for index in range(count or section(0).size)]
        names = section(0).link if names == _NAMES_ELSEWHERE else names
        ends = [each.offset + each.size for each in self.sections if each.kind not in _NO_BITS]
        length = max(table + len(self.sections) * entry_bytes, programs + program_bytes * program_count, *ends)
        self.data = data[start : start + length]
        if len(self.data) < length:
            raise ValueError("truncated")
        self.named = {self.string(self.sections[names], each.name): each for each in self.sections}

    def content(self, name: str) -> bytes:
        """Empty if there is no such section."""
        section = self.named.get(name)
        if not section or section.kind in _NO_BITS:
            return b""
        return self.data[section.offset : section.offset + section.size]

    def string(self, strings: ElfSection, offset: int) -> str:
        first = min(strings.offset + offset, len(self.data))
        return self.data[first : self.data.index(0, first, first + _LONGEST_NAME)].decode(errors="replace")


def has_sections(data: bytes) -> bool:
    """Whether it begins as such a file, and its section table was not stripped."""
    return data.startswith(ELF64_MAGIC) and data[40:48] != bytes(8)
