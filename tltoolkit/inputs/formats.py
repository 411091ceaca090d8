"""Tell what a file is from its name and its first bytes."""

import re
from enum import Enum, auto
from pathlib import PurePath

from tltoolkit.files import decode_text

_BINARY_MAGICS = (b"\x7fELF", b"\x50\xed\x55\xba", b"!<arch>\n", b"!<thin>\n")
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSED_MAGICS = (b"\x1f\x8b", b"\xfd7zXZ\0", b"BZh", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"7z\xbc\xaf")
_TAR_MAGIC_AT = 257
_LINKER_SCRIPT = rb"\A[^\0]*\b(?:GROUP|INPUT)\s*\("


class FileKind(Enum):
    PTX = auto()
    CUDA = auto()
    BINARY = auto()
    ZIP = auto()
    PACKED = auto()
    """A tar file, or one compressed file. We unpack neither."""
    TEXT = auto()


SUFFIXES = {
    ".ptx": FileKind.PTX,
    ".cu": FileKind.CUDA,
    **dict.fromkeys((".cubin", ".fatbin", ".o", ".a", ".so"), FileKind.BINARY),
    **dict.fromkeys((".whl", ".zip"), FileKind.ZIP),
}
"""What a file claims to be. If it is not, it may be a damaged one."""


def format_by_magic(data: bytes) -> FileKind | None:
    if data.startswith(_BINARY_MAGICS):
        return FileKind.BINARY
    if data.startswith(_ZIP_MAGICS):
        return FileKind.ZIP
    if data.startswith(_COMPRESSED_MAGICS) or data.startswith((b"ustar\0", b"ustar  \0"), _TAR_MAGIC_AT):
        return FileKind.PACKED
    return None


def format_in_folder(head: bytes, name: str) -> FileKind:
    """Stricter than for a file that is named: a page that quotes PTX is not PTX."""
    if known := format_by_magic(head):
        return known
    if known := SUFFIXES.get(PurePath(name).suffix.lower()):
        return FileKind.TEXT if known is FileKind.BINARY and re.search(_LINKER_SCRIPT, head) else known
    opening = r"(?:\s|//[^\n]*+|/\*.*?\*/)*+(?:\.version\s+\d|(?:member [^\n]*\s+)?Fatbin \w+ code:\n.*\n\.version\s)"
    if re.match(opening, decode_text(head), re.DOTALL):
        return FileKind.PTX
    is_wide_text = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return FileKind.BINARY if b"\0" in head and not is_wide_text else FileKind.TEXT
