"""Build what claims are about."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from tltoolkit import ptx
from tltoolkit.compiler.kernel import Kernel
from tltoolkit.errors import CompileError, InputError, UndecidedError
from tltoolkit.evidence import folder
from tltoolkit.evidence.record import Verdict
from tltoolkit.files import as_bytes, read_text
from tltoolkit.isa.archs import sm_of
from tltoolkit.mre.building import Built
from tltoolkit.site.claims import Source
from tltoolkit.toolchain.nvdisasm import disassemble
from tltoolkit.toolchain.ptxas import assemble

LLVM = "kernel.ll"
"""The listing of a build for AMD, which makes no result folder."""
_STANDARD_ERROR = 2


@dataclass
class Subject:
    """The listings of one build, or why it was refused."""

    listings: dict[str, str] = field(default_factory=dict)
    """By the names that a result folder gives them."""
    rejection: str | None = None
    why_no_sass: str | None = None
    printed: str = ""
    """What a build that was expected to fail wrote to standard error."""


@dataclass(frozen=True)
class SourceJob:
    source: Source
    assembled: bool
    """Whether a claim needs machine code, or ptxas's opinion."""
    log: Path | None
    """The file that takes the place of standard error. It is the caller's, so that it outlasts a crash."""


def from_built(built: Built) -> Subject:
    texts = {name: as_bytes(content).decode() for name, content in built.artifacts.items() if name != folder.CUBIN}
    failure, sass = built.evidence.check("build"), built.evidence.check("sass")
    return Subject(
        texts, failure.detail if failure else None, sass.detail if sass and sass.status is Verdict.SKIPPED else None
    )


def build_source(job: SourceJob) -> Subject:
    """Runs in a worker process."""
    subject = Subject()
    try:
        with _standard_error_in(job.log) if job.log else nullcontext():
            cubin = _compile(job.source, subject.listings, job.assembled)
        if job.assembled and cubin:
            subject.listings[folder.SASS] = disassemble(cubin)
    except CompileError as error:
        subject.rejection = str(error)
    except UndecidedError as error:
        if folder.PTX not in subject.listings:
            raise
        subject.why_no_sass = str(error)
    return subject


@contextmanager
def _standard_error_in(log: Path) -> Iterator[None]:
    """TVM warns from C++, so it is the descriptor that must change, and not `sys.stderr`."""
    with log.open("wb") as file, os.fdopen(os.dup(_STANDARD_ERROR)) as original:
        os.dup2(file.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), _STANDARD_ERROR)


def _compile(source: Source, listings: dict[str, str], assembled: bool) -> bytes | None:
    product: object
    if source.is_for_amd:
        _for_amd(source, listings)
        return None
    if source.file.suffix == ".py":
        product = _from_python(source, listings)
    elif source.file.suffix == ".cu":
        product = Kernel.compile(read_text(source.file), str(source.target), [f"-I{source.file.resolve().parent}"])
    else:
        product = read_text(source.file)
    if isinstance(product, Kernel):
        listings[folder.CUDA], listings[folder.PTX] = product.cuda, product.ptx
        return product.cubin
    # PTX too new for our ptxas can still be read, so it is assembled only on demand.
    listings[folder.PTX] = text = str(product)
    target = ptx.parse(text, str(source.file)).target
    if source.target and sm_of(source.target) != sm_of(target):
        target, assembled = source.target, True
    return assemble(text, target).cubin if assembled else None


def _for_amd(source: Source, listings: dict[str, str]) -> None:
    from tltoolkit.compiler.build import as_module
    from tltoolkit.compiler.loading import load
    from tltoolkit.compiler.rocm import llvm_ir_in_worker

    module = as_module(load(source.file, source.name))
    listings[folder.TIR_AFTER] = module.script()
    listings[LLVM] = llvm_ir_in_worker((module, str(source.target), source.pipeline))


def _from_python(source: Source, listings: dict[str, str]) -> Kernel | str:
    from tltoolkit.compiler.build import as_module, build
    from tltoolkit.compiler.loading import load

    product = load(source.file, source.name)
    if isinstance(product, Kernel | str):
        return product
    module = as_module(product)
    listings[folder.TIR_AFTER] = module.script()
    try:
        return build(module, str(source.target), tir_pipeline=source.pipeline)
    except InputError as error:  # one of our passes refuses the function
        raise CompileError(str(error)) from None
