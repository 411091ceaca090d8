"""A fatbin: the forms that nvcc made of one source file, each an entry with its own header and compression.

NVIDIA does not document the format. The fields here agree with `cuobjdump` on what CUDA 11 to 13 write.
"""

import struct
from dataclasses import dataclass
from enum import IntEnum

from tltoolkit.errors import InputError, UndecidedError
from tltoolkit.files import MAX_FILE_BYTES

FATBIN_MAGIC = b"\x50\xed\x55\xba"
FATBIN_START = FATBIN_MAGIC + b"\x01\x00\x10\x00"
"""With its version and the size of its header, which tell a fatbin from chance."""

_HEADER = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQQQ")
_LZ4, _ZSTD, _ANY_COMPRESSION = 0x2000, 0x8000, 0xF000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}


class Kind(IntEnum):
    PTX = 1
    CUBIN = 2
    LTO_IR = 8


@dataclass(frozen=True)
class FatbinEntry:
    kind: int
    """One of `Kind`, or a number that we do not know."""
    sm: int
    flags: int
    is_obfuscated: bool
    stored: memoryview
    unpacked_bytes: int
    """What its header claims."""

    @property
    def suffix(self) -> str:
        return next((suffix for flag, suffix in _SUFFIXES.items() if self.flags & flag), "")

    def unpack(self, name: str) -> bytes:
        """Raises InputError if it is damaged or too large, and UndecidedError if nothing here can unpack it."""
        compression = self.flags & _ANY_COMPRESSION
        if self.is_obfuscated or compression not in (0, _LZ4, _ZSTD):
            raise UndecidedError(f"{name} is obfuscated, or compressed in an unknown way; give its PTX")
        if not compression:
            return bytes(self.stored)
        if self.unpacked_bytes > MAX_FILE_BYTES:
            raise InputError(f"{name} unpacks to more than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        try:
            data = (_from_lz4 if compression == _LZ4 else _from_zstd)(self.stored, self.unpacked_bytes)
        except ModuleNotFoundError:
            raise UndecidedError(f"{name} is compressed; to read it, run: pip install lz4 zstandard") from None
        if data is None or len(data) != self.unpacked_bytes:
            raise InputError(f"{name} is damaged and cannot be decompressed; build it again")
        return data


@dataclass(frozen=True)
class Fatbin:
    entries: list[FatbinEntry]
    end: int
    """Where the last whole entry ends."""
    is_whole: bool
    """False if it is cut off, or a header is damaged. The entries before that are still given."""


def read_fatbin(data: bytes, start: int) -> Fatbin:
    """The fatbin that begins at `start`. Only headers are read."""
    position = start + _HEADER.size
    if position > len(data):
        return Fatbin([], len(data), is_whole=False)
    end = position + _HEADER.unpack_from(data, start)[1]
    entries, limit = [], min(end, len(data))
    while position + _ENTRY.size <= limit:
        kind, header_bytes, padded_bytes, packed_bytes, sm, flags, key, claimed = _ENTRY.unpack_from(data, position)
        first = position + header_bytes
        if header_bytes < _ENTRY.size or first + padded_bytes > limit or packed_bytes > padded_bytes:
            break
        stored_bytes, unpacked_bytes = (packed_bytes, claimed) if flags & _ANY_COMPRESSION else (padded_bytes,) * 2
        entries.append(
            FatbinEntry(kind, sm, flags, bool(key), memoryview(data)[first : first + stored_bytes], unpacked_bytes)
        )
        position = first + padded_bytes
    return Fatbin(entries, position, is_whole=position == end)


def _from_lz4(stored: memoryview, size: int) -> bytes | None:
    from lz4 import block

    try:
        return bytes(block.decompress(stored, uncompressed_size=size))
    except (block.LZ4BlockError, ValueError):
        return None


def _from_zstd(stored: memoryview, size: int) -> bytes | None:
    import zstandard

    try:  # as a stream, because `decompress` allocates whatever the frame claims
        return zstandard.ZstdDecompressor().stream_reader(stored).read(size + 1)
    except zstandard.ZstdError:
        return None
