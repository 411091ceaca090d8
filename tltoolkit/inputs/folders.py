"""Find the kernels under a folder, each in its most telling form."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from tltoolkit.errors import InputError
from tltoolkit.files import decode_text, read_bytes

_BINARIES = (".cubin", ".fatbin")
_TILELANG_SOURCE, _TILELANG_LIBRARY = "device_kernel.cu", "executable.so"


def find_kernel_files(root: Path) -> list[Path]:
    """In a stable order. Python files are left out: reading one means running it."""
    found: list[Path] = []
    for parent, folders, files in os.walk(root, onerror=_refuse):
        is_environment = "pyvenv.cfg" in files and parent != str(root)
        folders[:] = [] if is_environment else sorted(set(folders) - {".git"})
        found += _choose([path for name in sorted(files) if (path := Path(parent, name)).is_file()])
    if not found:
        raise InputError(f"{root} holds no .ptx, .cubin or .cu file with a kernel; a .py file must be named")
    return found


def _refuse(error: OSError) -> NoReturn:
    raise InputError(f"cannot read {error.filename}: {error.strerror}")


def _choose(files: list[Path]) -> Iterator[Path]:
    files = [file for file in files if not file.name.startswith("._")]  # macOS leaves these in archives
    as_ptx = {file.stem for file in files if file.suffix.lower() == ".ptx"}
    # `gemm.sm_80.cubin` is a build of `gemm.cu`.
    built = {file.name.partition(".")[0] for file in files if file.suffix.lower() in (".ptx", *_BINARIES)}
    for file in files:
        suffix = file.suffix.lower()
        if (
            suffix == ".ptx"
            or (suffix in _BINARIES and file.stem not in as_ptx)
            or (suffix == ".cu" and file.name.partition(".")[0] not in built and _is_own_kernel(file))
            or (file.name == _TILELANG_LIBRARY and file.with_name(_TILELANG_SOURCE) in files)
        ):
            yield file


def _is_own_kernel(source: Path) -> bool:
    """TileLang's sources need its headers, and its cache has their cubins."""
    text = decode_text(read_bytes(source))
    return "__global__" in text and "<tl_templates/" not in text
