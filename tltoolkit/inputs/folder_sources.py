"""The .cu files of a folder. One is left out where it is shown to be the source of code beside it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.files import decode_text, read_bytes
from tltoolkit.inputs.compiled import NoDeviceCodeError
from tltoolkit.inputs.model import BuildOptions, Input
from tltoolkit.inputs.same_code import code_of
from tltoolkit.inputs.source_text import defines_kernel, may_compile_to_kernel
from tltoolkit.isa.archs import DEFAULT_TARGET, find_arch

Beside = Mapping[Path, Input | None]
"""The files of one folder that hold PTX or machine code. None stands for a copy that was not read again."""

_TILELANG_HEADERS = "<tl_templates/"
_TILELANG_SOURCES = ("device_kernel.cu", "host_kernel.cu", "kernel.py")
_TILELANG_BUILDS = ("executable.so", "kernel_lib.so", "kernel.cubin")


class FolderSources:
    def __init__(self, options: BuildOptions) -> None:
        self._options = options
        self._compiled = set[str]()

    def have_built(self, header: Path) -> bool:
        """Whether a source that was read has code from this file."""
        return os.path.realpath(header) in self._compiled

    def read(self, path: Path, name: str, beside: Beside) -> Input | ToolkitError | None:
        """None if it may be left out."""
        text = decode_text(read_bytes(path))
        builds = [each for file, each in beside.items() if each and _stem(file) == _stem(path)]
        if _is_sealed(path) or _is_tilelang_source_of(builds, text) or not may_compile_to_kernel(path, self._options):
            return None
        known = code_of(filter(None, beside.values()))
        outcomes = {}
        for target in self._targets(builds):
            outcomes[target] = outcome = self._compile(text, name, path.parent, target)
            if isinstance(outcome, Input) and code_of([outcome]) <= known:
                return None
        outcome = outcomes[self._options.target]
        if isinstance(outcome, NoDeviceCodeError) and not defines_kernel(path, self._options):
            return None
        if isinstance(outcome, ToolkitError) and builds:
            return UndecidedError(f"{name} is not shown to be the source of {builds[0].name}: {outcome}")
        return outcome

    def _targets(self, builds: list[Input]) -> list[str]:
        """That of a build beside the source, unless `--arch` asks for another, and then the one asked for."""
        built_for = [module.target for each in builds for module in each.modules if find_arch(module.target)]
        first = built_for[:1] if self._options.target == DEFAULT_TARGET else []
        return list(dict.fromkeys([*first, self._options.target]))

    def _compile(self, text: str, name: str, folder: Path, target: str) -> Input | ToolkitError:
        from tltoolkit.inputs.sources import from_cuda

        try:
            built = from_cuda(text, name, folder, self._options._replace(target=target))
        except ToolkitError as error:
            return error
        self._compiled.update(os.path.realpath(each) for module in built.modules for each in module.files.values())
        return built


def _stem(path: Path) -> str:
    """`gemm.sm_80.cubin` may be a build of `gemm.cu`."""
    return path.name.partition(".")[0]


def is_source_in_tilelang_cache(path: Path, beside: Beside) -> bool:
    """Whether it lies in a folder of TileLang's cache whose build was read. Those sources need TileLang's headers."""
    if path.name not in _TILELANG_SOURCES or not any(path.with_name(each) in beside for each in _TILELANG_BUILDS):
        return False
    device_source = path.with_name(_TILELANG_SOURCES[0])
    return device_source.is_file() and _TILELANG_HEADERS.encode() in read_bytes(device_source)


def _is_tilelang_source_of(builds: list[Input], text: str) -> bool:
    """Whether TileLang wrote the text, and the builds have each of its kernels."""
    named = set(re.findall(r"__global__ void (?:__launch_bounds__\([^)]*\) )?(\w+)\(", text))
    built = {kernel.name for each in builds for module in each.modules for kernel in module.kernels}
    return _TILELANG_HEADERS in text and bool(named) and named <= built


def _is_sealed(source: Path) -> bool:
    """Whether it is the source in a result folder, and the evidence shows it and its PTX unchanged."""
    if source.name != "kernel.cu" or not source.with_name("evidence.json").is_file():
        return False
    from tltoolkit.evidence.folder import ResultFolder

    try:
        folder = ResultFolder.open(source.parent)
        return all(map(folder.read, ("kernel.cu", "kernel.ptx")))
    except InputError:
        return False
