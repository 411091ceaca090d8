"""Tell what kind of input a name is, and read it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.files import read_bytes
from tltoolkit.inputs.content import read_content
from tltoolkit.inputs.formats import FileKind, format_by_magic
from tltoolkit.inputs.model import BuildOptions, Input


def read_inputs(names: Iterable[str], options: BuildOptions) -> Iterator[Input | ToolkitError]:
    """An input for each file, and an error for whatever may hold a kernel and is not read. None costs the others."""
    for name in dict.fromkeys(names):
        try:
            yield from _read(name, options)
        except ToolkitError as error:
            yield error


def read_data(
    data: bytes, name: str, options: BuildOptions, path: Path | None = None
) -> Iterator[Input | ToolkitError]:
    """The bytes of any file, a wheel too. Raises if there is nothing to read."""
    if format_by_magic(data) is FileKind.ZIP:
        from tltoolkit.inputs.folders import read_zip

        return read_zip(data, name, options)
    return read_content(data, name, options, path)


def split_script(name: str) -> tuple[Path, str | None]:
    """The parts of `FILE.py` or `FILE.py:NAME`. A colon may also be part of the file's name."""
    file, colon, member = name.rpartition(":")
    if colon and member.replace(".", "_").isidentifier() and not os.path.exists(name):  # noqa: PTH110
        return Path(file), member
    return Path(name), None


def _read(name: str, options: BuildOptions) -> Iterable[Input | ToolkitError]:
    if not name:
        raise InputError("the name of an input is empty; give a file or a folder")
    if name != "-" and os.path.isdir(name):  # noqa: PTH112
        from tltoolkit.inputs.folders import read_folder

        return read_folder(Path(name), options)
    script, member = split_script(name)
    if script.suffix.lower() == ".py":
        from tltoolkit.inputs.sources import from_python

        read_bytes(script)  # a missing file is refused before TVM loads
        return [from_python(script, member, name, options)]
    return read_data(read_bytes(Path(name)), name, options, None if name == "-" else Path(name))
