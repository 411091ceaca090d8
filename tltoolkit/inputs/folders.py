"""Read the kernels under a folder or in a wheel.

A file is left out only if it holds no kernel, or is another form of code that is read. All else that is not read is
named in an error.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.files import MAX_FILE_BYTES, read_bytes
from tltoolkit.inputs.content import read_binary, read_content
from tltoolkit.inputs.folder_sources import FolderSources, is_source_in_tilelang_cache
from tltoolkit.inputs.formats import SUFFIXES, FileKind, format_by_magic, format_in_folder
from tltoolkit.inputs.model import BuildOptions, Input
from tltoolkit.inputs.same_code import code_of
from tltoolkit.inputs.source_text import why_unread

Results = Iterator[Input | ToolkitError]

_HEAD_BYTES = 2**16
_DATA_SUFFIXES = {".csv", ".json", ".jsonl", ".log", ".npy", ".npz", ".pyc", ".safetensors"}
_MACOS_ATTRIBUTES, _GIT_LFS_POINTER = b"\0\x05\x16\x07", b"version https://git-lfs"


def read_folder(root: Path, options: BuildOptions) -> Results:
    """In a stable order. Raises InputError if it holds nothing at all."""
    return _at_least_one(_Walk(root, str(root), options).read(), str(root))


def read_zip(data: bytes, name: str, options: BuildOptions) -> Results:
    """The same for a wheel. Its files are named `NAME/PATH`."""
    return _at_least_one(_read_zip(data, name, options), name)


def _at_least_one(results: Results, name: str) -> Results:
    if (first := next(results, None)) is None:
        raise InputError(f"{name} holds no .ptx, .cubin or .cu file and no library with a kernel")
    yield first
    yield from results


def _read_zip(data: bytes, name: str, options: BuildOptions) -> Results:
    import tempfile

    from tltoolkit.inputs.zips import unpack

    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        yield from unpack(data, name, Path(folder))
        yield from _Walk(Path(folder), name, options, is_in_zip=True).read()


class _Walk:
    def __init__(self, root: Path, name: str, options: BuildOptions, *, is_in_zip: bool = False) -> None:
        self._root, self._root_name, self._options, self._is_in_zip = root, name, options, is_in_zip
        self._cubins = set[int]()
        self._code = set[int]()
        """The hashes of the cubins, and the fingerprints of the PTX, in the binaries read so far."""
        self._sources = FolderSources(options)
        self._texts: list[Path] = []
        """Judged last, because a header counts as read once any .cu file has built it."""

    def read(self) -> Results:
        folders = [self._root]
        while folders:
            folder = folders.pop()
            try:
                paths = sorted(folder.iterdir())
            except OSError as error:
                yield self._unreadable(folder, error)
                continue
            if folder != self._root and folder / "pyvenv.cfg" in paths:
                yield self._skipped(
                    folder, "is a Python environment, which is not searched; name it, or what is beside it"
                )
                continue
            below = {each for each in paths if os.path.isdir(each) and not each.is_symlink()}  # noqa: PTH112
            folders += sorted((each for each in below if each.name != ".git"), reverse=True)
            yield from self._read_files(each for each in paths if each not in below)
        for path in self._texts:
            yield from self._judge_text(path)

    def _read_files(self, paths: Iterable[Path]) -> Results:
        """The files of one folder: PTX first, so that a kernel is read in its most telling form."""
        files = []
        for path in paths:
            try:
                if kind := self._format(path):
                    files.append((path, kind))
            except ToolkitError as error:
                yield error
        order = [FileKind.PTX, FileKind.BINARY, FileKind.ZIP, FileKind.CUDA, FileKind.TEXT]
        beside: dict[Path, Input | None] = {}
        for path, kind in sorted(files, key=lambda each: order.index(each[1])):
            try:
                yield from self._read_file(path, kind, beside)
            except ToolkitError as error:
                yield error

    def _format(self, path: Path) -> FileKind | None:
        """None if it holds no kernel. Raises if it may, and cannot be read."""
        suffixes = [each.lower() for each in path.suffixes]
        is_code = not SUFFIXES.keys().isdisjoint(suffixes)
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):
                if path.resolve().is_relative_to(self._root.resolve()):
                    return None
                raise self._skipped(path, "is a link to a folder elsewhere, which is not followed; name it")
            if not stat.S_ISREG(status.st_mode):
                if is_code:
                    raise self._skipped(path, "is a pipe or a device, which is read only if you name it")
                return None
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
        except OSError as error:
            raise self._unreadable(path, error) from None
        kind = format_in_folder(head, path.name)
        is_data = not is_code and not _DATA_SUFFIXES.isdisjoint(suffixes[-2 if kind is FileKind.PACKED else -1 :])
        if head.startswith(_MACOS_ATTRIBUTES) or (is_data and kind is not FileKind.PTX):
            return None
        if is_code and head.startswith(_GIT_LFS_POINTER):
            raise InputError(f"{self._name(path)} is only a pointer of Git LFS; run git lfs pull")
        if kind is FileKind.PACKED or (kind is FileKind.ZIP and self._is_in_zip):
            raise self._skipped(path, "is an archive that is not searched; unpack it")
        if status.st_size > MAX_FILE_BYTES and kind is not FileKind.TEXT:
            raise InputError(f"{self._name(path)} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return kind

    def _read_file(self, path: Path, kind: FileKind, beside: dict[Path, Input | None]) -> Results:
        """`beside` gains the input that the file gives, also where that is left out as a copy."""
        name = self._name(path)
        if is_source_in_tilelang_cache(path, beside):
            return
        if kind is FileKind.TEXT:
            self._texts.append(path)
        elif kind is FileKind.ZIP:
            yield from _read_zip(read_bytes(path), name, self._options)
        elif kind is FileKind.CUDA:
            yield from filter(None, [self._sources.read(path, name, beside)])
        elif kind is FileKind.BINARY:
            yield from self._read_binary(path, beside)
        else:
            for each in read_content(read_bytes(path), name, self._options, path):
                if isinstance(each, Input):
                    beside[path] = each
                    self._cubins.update(hash(cubin.data) for cubin in each.cubins)
                yield each

    def _read_binary(self, path: Path, beside: dict[Path, Input | None]) -> Results:
        data, name = read_bytes(path), self._name(path)
        if hash(data) in self._cubins:
            beside[path] = None
            return
        results = read_binary(data, name, path)
        if not results and path.suffix.lower() in SUFFIXES and not format_by_magic(data):
            raise InputError(f"{name} is damaged, or is no cubin, fatbin, ELF file or archive; build it again")
        for each in results:
            if isinstance(each, Input):
                beside[path] = each
                cubins, code = {hash(cubin.data) for cubin in each.cubins}, code_of([each])
                is_copy = cubins <= self._cubins and code <= self._code and len(results) == 1
                self._cubins |= cubins
                self._code |= code
                if is_copy:
                    continue
            yield each

    def _judge_text(self, path: Path) -> Iterator[ToolkitError]:
        try:
            if not self._sources.have_built(path) and (why := why_unread(path, self._options)):
                yield self._skipped(path, why)
        except InputError as error:
            yield error

    def _name(self, path: Path) -> str:
        return str(Path(self._root_name, path.relative_to(self._root)))

    def _skipped(self, path: Path, why: str) -> UndecidedError:
        return UndecidedError(f"{self._name(path)} {why}")

    def _unreadable(self, path: Path, error: OSError) -> InputError:
        is_broken = isinstance(error, FileNotFoundError) and path.is_symlink()
        return InputError(f"cannot read {self._name(path)}: {'the link is broken' if is_broken else error.strerror}")
