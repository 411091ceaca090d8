"""Reading text files however they were saved, and writing files so that nobody ever sees half of one."""

import codecs
import contextlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from tltoolkit.errors import InputError

MAX_FILE_BYTES = 256 * 2**20
_SIGNED_WITHIN_BYTES = 1000

_STRING_ENDS = re.compile(r"^\0(?!\0)|(?<=\})\0(?=\n)", re.MULTILINE)


def cache_root() -> Path:
    import platformdirs  # here, so that a GPU host can start the command line without it

    return Path(os.environ.get("TLTOOLKIT_CACHE_DIR") or platformdirs.user_cache_dir("tltoolkit"))


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.{os.urandom(4).hex()}")
    try:
        scratch.write_bytes(as_bytes(content))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def as_bytes(content: str | bytes) -> bytes:
    """UTF-8, even if the text has a file name that the locale could not decode."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def has_signature(path: Path, signature: bytes) -> bool:
    """Whether a page is one of ours, by the mark near its start. Only such a page may be replaced."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature in file.read(_SIGNED_WITHIN_BYTES)


def json_text(data: Any) -> str:
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def sha256(content: str | bytes) -> str:
    import hashlib  # here, because it loads OpenSSL, and reading PTX needs none

    return hashlib.sha256(as_bytes(content)).hexdigest()


def read_bytes(path: Path) -> bytes:
    """`-` is standard input."""
    try:
        is_too_large = str(path) != "-" and path.stat().st_size > MAX_FILE_BYTES
        with contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            data = b"" if is_too_large else file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if is_too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return data


def decode_text(data: bytes) -> str:
    """Text as people save it: any line ends, a BOM, UTF-16, the NUL that ends a C string."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif len(data) > 3 and not (any(data[1:4:2]) and any(data[0:4:2])):  # UTF-16 with no BOM
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8"
    if encoding.startswith("utf-16") and len(data) % 2:
        data = data.removesuffix(b"\0")
    text = data.decode(encoding, errors="replace").replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    return _STRING_ENDS.sub("", text.rstrip("\0")) if "\0" in text else text


def read_text(path: Path) -> str:
    """A text file however it was saved. `-` is standard input."""
    if "\0" in (text := decode_text(read_bytes(path))):
        raise InputError(f"{path} is not a text file")
    return text
