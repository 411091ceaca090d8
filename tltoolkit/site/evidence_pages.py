"""The result folders that the site shows, and the parts and pages that are made of them."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.evidence.folder import ResultFolder, folders_in
from tltoolkit.mre import simulation
from tltoolkit.mre.cases import Case, expand
from tltoolkit.mre.runner import run_cases
from tltoolkit.site import markup
from tltoolkit.site.evidence_matrix import evidence_matrix
from tltoolkit.site.evidence_page import evidence_page, gpu_verdict
from tltoolkit.site.gpu_records import GpuRecords, Record

if TYPE_CHECKING:
    from tltoolkit.site.material import Material

_SMALL = [case for case in expand(shapes=["16"], dtypes=["all"]) if not case.obstacle]
_LARGE = expand(["90"], ["4096"])
_FUSED = [
    *expand(["70"], ["64"], out_dtype="f16", path="mma", batch="2", epilogue="bias,relu"),
    *expand(["89"], ["100x256x128"], out_dtype="f16", path="mma", batch="4", epilogue="bias,gelu,residual"),
    *expand(["90"], ["2048x2048x128"], out_dtype="f16", path="wgmma", batch="32"),
    *expand(["90"], ["2048x14336x4096"], out_dtype="f16", path="wgmma", epilogue="bias,silu,gate"),
]


@dataclass
class Catalogue:
    """The result folders on the site, by the name of their page."""

    committed_records: dict[str, list[Record]]
    folders: dict[str, ResultFolder] = field(default_factory=dict)
    local: list[str] = field(default_factory=list)
    """Those that the user built."""

    def add(self, folder: ResultFolder, *, is_local: bool = False) -> None:
        name = re.sub(r"[^\w.-]", "_", folder.path.name, flags=re.ASCII)
        if is_local:
            self.local.append(name := f"local-{name}")
        self.folders[name] = folder

    def records(self, folder: ResultFolder) -> list[Record]:
        return folder.gpu_records() + self.committed_records.get(folder.path.name, [])

    def matrix(self) -> str:
        return evidence_matrix(self.folders, self.records)

    def listing(self, names: list[str]) -> str:
        rows = [
            (
                f"[{markup.text(folder.path.name)}]({name}.md)",
                folder.evidence.status,
                _cpu_summary(folder),
                self._gpu_summary(folder),
            )
            for name in names
            for folder in [self.folders[name]]
        ]
        return markup.table(("Kernel", "Status", "On the CPU", "On a GPU"), rows)

    def _gpu_summary(self, folder: ResultFolder) -> str:
        return "; ".join(dict.fromkeys(gpu_verdict(each, folder) for each in self.records(folder))) or "not run"

    def pages(self) -> Iterator[tuple[str, str]]:
        """In threads, as most of a page's time is spent waiting for the compilers that link its listings."""
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            pages = pool.map(lambda folder: evidence_page(folder, self.records(folder)), self.folders.values())
            yield from zip(self.folders, pages, strict=True)


def build_catalogue(records: GpuRecords, scratch: Path, local_evidence: Path, tell: Callable[[str], None]) -> Catalogue:
    catalogue = Catalogue(records.by_kernel())
    for folder in _built(_SMALL + _LARGE + _FUSED, scratch):
        catalogue.add(folder)
    for path in folders_in(local_evidence) if local_evidence.is_dir() else ():
        try:
            folder = ResultFolder.open(path)
            folder.artifacts(), folder.gpu_records()
            catalogue.add(folder, is_local=True)
        except InputError as error:
            tell(f"Leaving out a result folder: {error}")
    return catalogue


def parts(material: "Material") -> markup.Parts:
    def local_kernels() -> str:
        catalogue = material.catalogue
        return catalogue.listing(catalogue.local) if catalogue.local else "There were none."

    return {
        "evidence matrix": lambda: material.catalogue.matrix(),
        "large kernels": lambda: material.catalogue.listing([case.name for case in _LARGE]),
        "batched and fused kernels": lambda: material.catalogue.listing([case.name for case in _FUSED]),
        "your kernels": local_kernels,
    }


def _built(cases: list[Case], scratch: Path) -> Iterator[ResultFolder]:
    for result in run_cases(cases, scratch):
        if result.folder is None or result.status != "pass":
            raise ToolkitError(f"{result.case.name} fails its checks: {result.reason}")
        yield result.folder


def _cpu_summary(folder: ResultFolder) -> str:
    check = folder.evidence.check(simulation.CHECK)
    return markup.text(check.detail) if check else "not run"
