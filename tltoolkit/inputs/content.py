"""Read one file's bytes as PTX, CUDA C++ or a binary."""

import re
from collections.abc import Iterator
from pathlib import Path

from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.files import decode_text
from tltoolkit.inputs.compiled import NoDeviceCodeError, from_ptx, with_neighbours
from tltoolkit.inputs.formats import FileKind, format_by_magic
from tltoolkit.inputs.model import BuildOptions, Input

_PTX_START = re.compile(r"^[ \t]*\.version\s", re.MULTILINE)


def read_content(data: bytes, name: str, options: BuildOptions, path: Path | None) -> Iterator[Input | ToolkitError]:
    """At most one input, and an error for each piece that it lacks. Raises if there is nothing to read.

    A name without a known suffix leaves it to the content. `path` is where its headers and its launch lie.
    """
    known = format_by_magic(data)
    if known is FileKind.PACKED:
        raise InputError(f"{name} is a tar file or a compressed file; unpack it")
    text, suffix = "" if known else decode_text(data), Path(name).suffix.lower()
    is_ptx = suffix == ".ptx" or _PTX_START.search(text.partition("\0")[0])
    if known or ("\0" in text and not is_ptx):
        if not (found := read_binary(data, name, path)):
            raise NoDeviceCodeError(f"{name} is neither text nor a cubin, and holds no kernel; was it built by nvcc?")
        yield from found
    elif suffix in (".cu", ".cuh") or ("__global__" in text and not is_ptx):
        from tltoolkit.inputs.sources import from_cuda  # the compilers take longer to load than PTX to check

        yield from_cuda(text, name, (path or Path()).parent, options)
    else:
        yield with_neighbours(from_ptx(text, name), path) if path else from_ptx(text, name)


def read_binary(data: bytes, name: str, path: Path | None) -> list[Input | ToolkitError]:
    """Empty if it holds no device code."""
    from tltoolkit.inputs.binaries import from_binary

    return [
        with_neighbours(each, path) if path and isinstance(each, Input) else each for each in from_binary(data, name)
    ]
