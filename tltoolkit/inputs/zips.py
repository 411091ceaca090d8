"""Unpack a wheel or another zip file, so that it can be read as the folder that it is."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tltoolkit.errors import InputError
from tltoolkit.files import MAX_FILE_BYTES
from tltoolkit.inputs.model import MAX_UNPACKED_BYTES

# RuntimeError is for a password or an unknown compression.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)


def unpack(data: bytes, name: str, folder: Path) -> Iterator[InputError]:
    """Write its files into `folder`, and yield an error for each that is left out. Raises if none can be had."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except _ZIP_ERRORS:
        raise InputError(f"{name} is neither text nor a cubin, but a truncated or damaged zip file") from None
    members = [each for each in archive.infolist() if not each.filename.endswith("/")]
    if sum(each.file_size for each in members if each.file_size <= MAX_FILE_BYTES) > MAX_UNPACKED_BYTES:
        limit = MAX_UNPACKED_BYTES // 2**20
        raise InputError(f"{name} unpacks to more than the limit of {limit} MiB; unpack it, and name its libraries")
    for member in members:
        title, inside = f"{name}/{member.filename}", PurePosixPath(member.filename)
        if member.file_size > MAX_FILE_BYTES:
            yield InputError(f"{title} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        elif inside.is_absolute() or ".." in inside.parts:
            yield InputError(f"{title} would lie outside the zip file's folder, and is not read")
        else:
            try:
                with archive.open(member) as packed:
                    content = packed.read(member.file_size + 1)  # never more than it claims
                (folder / inside).parent.mkdir(parents=True, exist_ok=True)
                with (folder / inside).open("xb") as file:  # of two members with one name, neither hides the other
                    file.write(content)
            except _ZIP_ERRORS as error:
                yield InputError(f"cannot unpack {title}: {getattr(error, 'strerror', None) or error}")
