"""Find the device code in any binary: a fatbin, a cubin, an object file, a static or shared library, a program."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.files import MAX_FILE_BYTES
from tltoolkit.inputs.model import MAX_UNPACKED_BYTES
from tltoolkit.isa.archs import includes
from tltoolkit.toolchain.cubin import Cubin, is_cubin, read_cubin
from tltoolkit.toolchain.elf import ELF_MAGIC, Elf, has_sections
from tltoolkit.toolchain.fatbin import FATBIN_MAGIC, FATBIN_START, FatbinEntry, Kind, read_fatbin

_ARCHIVE_MAGIC, _THIN_ARCHIVE_MAGIC = b"!<arch>\n", b"!<thin>\n"
_MEMBER = re.compile(rb"(.{16}).{32}(\d[\d ]{9})`\n", re.DOTALL)
_FATBIN_SECTION, _RELOCATABLE_SECTION = ".nv_fatbin", "__nv_relfatbin"
_AMD_SECTION, _AMD_MACHINE = ".hip_fatbin", 224
_MARKS = (FATBIN_START, ELF_MAGIC, b".version")
_PTX_STRING = re.compile(rb"\.version[ \t]+\d+\.\d+\s+(?://.*\s+)*\.target\s[^\0-\x08\x0e-\x1f]*")
_KERNEL_SOURCE = re.compile(
    rb"__global__\s+void\s+(?:__launch_bounds__\s*\([^)\0]{0,99}\)\s*)?(\w+)\s*\([^;{\0]{0,4096}\{"
)


@dataclass
class Unit:
    """The forms of one source file. Kernels of one name in two units need not be the same."""

    name: str
    is_relocatable: bool = False
    """Built with `-rdc`. Its linked machine code is a unit of its own, with no PTX."""
    entries: list[FatbinEntry] = field(default_factory=list)
    ptx: list[str] = field(default_factory=list)
    cubins: list[Cubin] = field(default_factory=list)


class DeviceCode:
    """All that one file holds. Raises InputError, before it unpacks anything, if that is more than the limit."""

    def __init__(self, data: bytes, name: str) -> None:
        self.units: list[Unit] = []
        self.unread: list[ToolkitError] = []
        self.source_kernels = list(dict.fromkeys(each.decode() for each in _KERNEL_SOURCE.findall(data)))
        """Those that it holds as CUDA C++, to compile when it runs."""
        if data.startswith(_THIN_ARCHIVE_MAGIC):
            raise InputError(f"{name} is a thin archive, which only points to its object files; name those")
        for member, content in self._members(data, name) if data.startswith(_ARCHIVE_MAGIC) else [(name, data)]:
            self._read_object(content, member)
        sizes = [entry.unpacked_bytes for unit in self.units for entry in unit.entries]
        if sum(each for each in sizes if each <= MAX_FILE_BYTES) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"the device code of {name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB; "
                "pipe in `cuobjdump -ptx`"
            )
        for unit in self.units:
            for entry in unit.entries:
                try:
                    _unpack(entry, unit)
                except ToolkitError as error:
                    self.unread.append(error)

    def _damaged(self, what: str) -> None:
        self.unread.append(InputError(f"{what} is truncated or damaged; build or copy it again"))

    def _members(self, data: bytes, name: str) -> Iterator[tuple[str, bytes]]:
        """The files of a static library."""
        position, long_names = len(_ARCHIVE_MAGIC), b""
        while position < len(data):
            header = _MEMBER.match(data, position)
            if not header or (end := header.end() + int(header[2].split()[0])) > len(data):
                self._damaged(name)
                yield name, data[position:]
                return
            title, content = header[1].rstrip(), data[header.end() : end]
            if title == b"//":
                long_names = content
            elif title[1:].isdigit():
                title = long_names[int(title[1:]) :].partition(b"\n")[0]
            yield f"{name}({title.rstrip(b'/').decode(errors='replace')})", content
            position = end + end % 2

    def _read_object(self, data: bytes, name: str) -> None:
        """Its sections tell where fatbins must be, and so what is damaged. Code is also found anywhere else."""
        sections = {}
        if has_sections(data) and not is_cubin(data):
            try:
                elf = Elf(data)
            except (struct.error, ValueError, IndexError):
                self._damaged(name)
            else:
                sections = {title: elf.content(title) for title in (_FATBIN_SECTION, _RELOCATABLE_SECTION)}
                rest = bytearray(data)
                for title in filter(sections.get, sections):
                    start = elf.named[title].offset
                    rest[start : start + len(sections[title])] = bytes(len(sections[title]))
                data = bytes(rest)
                if _AMD_SECTION in elf.named or elf.machine == _AMD_MACHINE:
                    self.unread.append(UndecidedError(f"{name} holds kernels for AMD's GPUs, which are not read"))
        elif data.startswith(FATBIN_MAGIC):
            sections, data = {_FATBIN_SECTION: data}, b""
        for title, content in sections.items():
            self._read_fatbins(content, name, is_relocatable=title == _RELOCATABLE_SECTION)
        self._search(data, name)

    def _read_fatbins(self, data: bytes, name: str, *, is_relocatable: bool) -> None:
        """They follow one another, with nothing but zeros between."""
        position, is_whole = 0, True
        while position < len(data):
            start = found if (found := data.find(FATBIN_START, position)) >= 0 else len(data)
            if is_whole and data[position:start].strip(b"\0"):
                self._damaged(f"a fatbin in {name}")
            if start == len(data):
                return
            position, is_whole = self._read_fatbin(data, start, name, is_relocatable=is_relocatable)

    def _read_fatbin(self, data: bytes, start: int, name: str, *, is_relocatable: bool = False) -> tuple[int, bool]:
        fatbin = read_fatbin(data, start)
        self.units.append(unit := Unit(f"{name}, fatbin {len(self.units) + 1}", is_relocatable, fatbin.entries))
        if not fatbin.is_whole:
            self._damaged(unit.name)
        return fatbin.end, fatbin.is_whole

    def _search(self, data: bytes, name: str) -> None:
        """TVM, TileLang and programs that use the driver's API keep fatbins, cubins and PTX as plain data."""
        end = 0
        for start in sorted(chain.from_iterable(_places(data, mark) for mark in _MARKS)):
            if start < end:
                continue
            if data.startswith(FATBIN_START, start):
                end, _ = self._read_fatbin(data, start, name)
            elif is_cubin(data, start):
                try:
                    cubin = read_cubin(data, f"{name}, at byte {start}," if start else name, start)
                except InputError as error:
                    self.unread.append(error)
                    end = start + len(ELF_MAGIC) if start else len(data)
                else:
                    self.units.append(Unit(name, cubins=[cubin]))
                    end = start + len(cubin.data)
            elif string := _PTX_STRING.match(data, start):
                end = string.end()
                if b".entry" in string[0]:  # a string need not end in a NUL, so we cut after its last brace
                    text = string[0][: string[0].rfind(b"}") + 1] or string[0]
                    self.units.append(Unit(f"{name}, at byte {start}", ptx=[text.decode(errors="replace")]))


def _places(data: bytes, mark: bytes) -> Iterator[int]:
    place = -1
    while (place := data.find(mark, place + 1)) >= 0:
        yield place


def _unpack(entry: FatbinEntry, unit: Unit) -> None:
    """Add the entry's PTX or cubin to the unit."""
    name = f"{unit.name}: the entry for sm_{entry.sm}{entry.suffix}"
    if entry.kind == Kind.PTX:
        unit.ptx.append(entry.unpack(name).rstrip(b"\0").decode(errors="replace"))
    elif entry.kind == Kind.CUBIN:
        cubin = read_cubin(entry.unpack(name), name)
        unit.cubins.append(replace(cubin, suffix=cubin.suffix or entry.suffix))
    elif entry.kind != Kind.LTO_IR:
        raise UndecidedError(f"{name} is of an unknown kind, {entry.kind}; give its PTX")
    elif not any(_stands_for(each, entry) for each in unit.entries):
        raise UndecidedError(f"{name} is LTO-IR without its PTX; add code=compute_{entry.sm}{entry.suffix} to -gencode")


def _stands_for(entry: FatbinEntry, lto: FatbinEntry) -> bool:
    """Whether it is PTX that covers the LTO-IR, as it would a cubin."""
    covers = (entry.sm, entry.suffix) == (lto.sm, lto.suffix) or includes(entry.sm, lto.sm, lto.suffix)
    return entry.kind == Kind.PTX and covers
