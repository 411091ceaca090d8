"""A `Kernel` as a folder, which is read back with neither TVM nor NVIDIA's compilers.

The files have other names than those of a result folder, so that neither is taken for the other.
"""

import json
import os
from pathlib import Path
from typing import Any

from tltoolkit.compiler.host_program import HostProgram, Parameter
from tltoolkit.compiler.kernel import Kernel
from tltoolkit.errors import InputError
from tltoolkit.files import as_bytes, json_text, read_bytes, sha256, write_atomically

_SCHEMA = 1
"""It rises with any change to the host program's nodes that an older `host_running.py` would misread."""
_FORMAT = "tltoolkit kernel"
_MANIFEST = "module.json"
_FILES = _CUDA, _PTX, _CUBIN, _HOST = "module.cu", "module.ptx", "module.cubin", "module.host.json"
_REMEDY = "save the kernel again"


def save(kernel: Kernel, folder: str | os.PathLike[str]) -> None:
    path = _path(folder)
    functions = [
        each._asdict() | {"parameters": [one._asdict() for one in each.parameters]} for each in kernel._programs
    ]
    host = json.dumps({"target": kernel.target, "functions": functions}, allow_nan=False) + "\n"
    files = {_CUDA: as_bytes(kernel.cuda), _PTX: as_bytes(kernel.ptx), _CUBIN: kernel.cubin, _HOST: as_bytes(host)}
    manifest = {"schema": _SCHEMA, "format": _FORMAT, "hashes": {name: sha256(each) for name, each in files.items()}}
    try:
        taken = [path / name for name in (_MANIFEST, *_FILES) if os.path.lexists(path / name)]
        if taken and _manifest(path) is None:
            raise InputError(f"{taken[0]} is not part of a saved kernel; move it away, or choose another folder")
        # The manifest goes first. What an interruption leaves is then known as ours, and its hashes fail.
        for name, content in ({_MANIFEST: as_bytes(json_text(manifest))} | files).items():
            write_atomically(path / name, content)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot save to {path}: {cause}") from None


def load(folder: str | os.PathLike[str]) -> Kernel:
    """The kernel that `kernel.save(folder)` wrote. Loading and calling it need neither TVM nor NVIDIA's compilers.

    Raises InputError for a folder that holds none, is damaged, or was saved by a newer tltoolkit.
    """
    path = _path(folder)
    if not os.path.isdir(path):  # noqa: PTH112  (`Path.is_dir` raises for a name that is too long)
        raise InputError(f"{path} is not a folder")
    if not os.path.lexists(path / _MANIFEST):
        raise InputError(f"{path} holds no {_MANIFEST}, so it was not written by kernel.save")
    if (manifest := _manifest(path)) is None:
        raise InputError(f"{path / _MANIFEST} is damaged or unreadable, or was not written by kernel.save")
    if isinstance(schema := manifest.get("schema"), int) and schema > _SCHEMA:
        raise InputError(f"{path} has schema {schema}, and this tltoolkit reads {_SCHEMA}; upgrade tltoolkit")
    if schema != _SCHEMA or not isinstance(hashes := manifest.get("hashes"), dict):
        raise InputError(f"{path / _MANIFEST} is damaged; {_REMEDY}")
    files = {name: read_bytes(path / name) for name in _FILES}
    for name, content in files.items():
        if sha256(content) != hashes.get(name):
            raise InputError(f"{path / name} has changed since it was saved; {_REMEDY}")
    try:
        host = json.loads(files[_HOST])
        programs = tuple(map(_program, host["functions"]))
        return Kernel(host["target"], files[_CUDA].decode(), files[_PTX].decode(), files[_CUBIN], programs)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged; {_REMEDY}") from None


def _path(folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise InputError(f"expected the path of a folder, not {folder!r}")
    return Path(folder).expanduser()


def _manifest(path: Path) -> dict[str, Any] | None:
    """None unless the folder has one of ours."""
    try:
        manifest = json.loads(read_bytes(path / _MANIFEST))
    except (ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == _FORMAT else None


def _program(fields: dict[str, Any]) -> HostProgram:
    parameters = tuple(Parameter(**each) for each in fields["parameters"])
    return HostProgram(fields["name"], parameters, _tuples(fields["body"]), _tuples(fields["blocks"]))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
