"""Inputs from CUDA C++ and from TVM functions."""

import json
import re
from dataclasses import replace
from pathlib import Path

from tltoolkit.compiler.kernel import Kernel
from tltoolkit.errors import CompileError, InputError, ToolkitError, UndecidedError
from tltoolkit.inputs.compiled import from_ptx
from tltoolkit.inputs.model import BuildOptions, Input, Origin
from tltoolkit.tir.compat.parsing_speed import speed_up_tvmscript
from tltoolkit.toolchain import nvcc
from tltoolkit.toolchain.nvrtc import compile_cuda, standard_headers
from tltoolkit.toolchain.ptxas import assemble
from tltoolkit.workers import run_isolated

_TIMEOUT_SECONDS = 600


def from_cuda(text: str, name: str, folder: Path, options: BuildOptions) -> Input:
    """Compile a source that lies in `folder` with NVRTC. What that refuses, such as host code, goes to nvcc on PATH."""
    source = f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{text}".encode(errors="replace").decode()
    flags = ["-lineinfo", *(f"-I{each}" for each in (folder, *options.includes))]
    flags += [f"-D{each}" for each in options.defines]
    try:
        try:
            with standard_headers() as headers:
                listing = compile_cuda(source, options.target, [*flags, f"-I{headers}"])
        except (CompileError, UndecidedError):
            if not nvcc.is_on_path():
                raise
            return from_ptx(nvcc.compile_cuda(source, options.target, flags), name, Origin.NVCC)
        return from_ptx(listing, name, Origin.NVRTC, assemble(listing, options.target).cubin)
    except CompileError as error:
        remedy = "check -I, -D and --arch, or give the PTX of your own build (nvcc -ptx -lineinfo)"
        raise InputError(f"cannot compile {name} for {options.target}: {_first_error(str(error))}; {remedy}") from None


def _first_error(log: str) -> str:
    lines = log.partition("refused the kernel: ")[2].splitlines() or [log]
    return next((line for line in lines if re.search(r"\b(error|fatal)\b", line)), lines[0]).strip()


def from_python(path: Path, member: str | None, name: str, options: BuildOptions) -> Input:
    """Run the file in a worker, so that neither TVM nor a crash of it reaches this process."""
    ((_, built),) = run_isolated(_build, [(path, member, options.target)], 1, _TIMEOUT_SECONDS, speed_up_tvmscript)
    if isinstance(built, InputError | UndecidedError):
        raise built
    if isinstance(built, ToolkitError):
        raise InputError(f"cannot build {name}: {str(built)[:500]}; `tltoolkit trace` shows how far it gets")
    return replace(from_ptx(built.ptx, name, Origin.TVM, built.cubin), blocks=built._blocks)


def _build(job: tuple[Path, str | None, str]) -> Kernel:
    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.loading import ScriptError, load

    path, member, target = job
    try:
        product = load(path, member)
    except ScriptError as error:
        raise InputError(f"{error}; a .py input is a TVM script, and others must be compiled first") from None
    return product if isinstance(product, Kernel) else build(product, target)
