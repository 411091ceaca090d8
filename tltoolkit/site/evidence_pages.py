"""The evidence matrix, and a page for each result folder."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tltoolkit import ptx
from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.evidence import folder as files
from tltoolkit.evidence.folder import ResultFolder, folders_in
from tltoolkit.evidence.gpu_coverage import never_run
from tltoolkit.evidence.record import Line
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import ARCHS
from tltoolkit.isa.dtypes import INPUT_TYPES
from tltoolkit.isa.instructions import SASS_MULTIPLIES, TensorPath
from tltoolkit.isa.spellings import multiplies_in
from tltoolkit.mre import simulation
from tltoolkit.mre.cases import Case, expand, problem_in_words
from tltoolkit.mre.runner import run_cases
from tltoolkit.site import markup
from tltoolkit.site.gpu_records import GpuRecords, Record, is_current
from tltoolkit.toolchain.nvdisasm import read_sass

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
_TABS = {
    files.PTX: "PTX",
    files.SASS: "SASS",
    files.CUDA: "CUDA",
    files.TIR_AFTER: "Scheduled TIR",
    files.TIR_LOWERED: "Lowered TIR",
    files.TIR_BEFORE: "Plain TIR",
}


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
        """Architecture and path by input type, at 16x16x16. A cell names the SASS that was found."""

        def cell(case: Case) -> str:
            if case.obstacle:
                return f'<abbr title="{markup.text(case.obstacle)}">no</abbr>'
            folder = self.folders[case.name]
            multiplies = [each.text.split()[each.text.startswith("@")] for each in _check_lines(folder, "sass")]
            label = multiplies[0].partition(".")[0] if multiplies else "PTX"
            ran = any(is_current(each, folder) and each["status"] == "pass" for each in self.records(folder))
            return f"[{label}](/evidence/{case.name}.md){'&nbsp;&#10003;' if ran else ''}"

        rows = [
            (path.target(arch), path, *(cell(Case(Gemm.parse("16", dtype.name), arch, path)) for dtype in INPUT_TYPES))
            for arch in ARCHS
            for path in TensorPath
            if path.exists_on(arch)
        ]
        table = markup.table(("Target", "Path", *map(str, INPUT_TYPES)), rows)
        return markup.paragraphs(table, *map(markup.text, never_run(map(str, ARCHS))))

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
        return "; ".join(dict.fromkeys(_verdict(each, folder) for each in self.records(folder))) or "not run"

    def pages(self) -> Iterator[tuple[str, str]]:
        for name, folder in self.folders.items():
            yield name, self._page(folder)

    def _page(self, folder: ResultFolder) -> str:
        evidence, text = folder.evidence, markup.text
        problem = problem_in_words(evidence.gemm, evidence.multiprocessors)
        checks = [(text(each.name), each.status, text(each.detail)) for each in evidence.checks]
        records = [
            (text(each["card"]["name"]), text(each["kind"]), _verdict(each, folder), text(each["reason"]))
            for each in self.records(folder)
        ]
        listings = {name: folder.read(name).decode() for name in _TABS if name in evidence.hashes}
        tabs = (
            markup.nested(
                f'=== "{_TABS[name]}"',
                markup.fence(source, markup.LANGUAGES[name], numbered=True, marked=_marked(folder, name, source)),
            )
            for name, source in listings.items()
        )
        proofs = (
            markup.fence(f"// line {line.line}\n{line.text}", markup.LANGUAGES[line.file])
            for name in ("instruction", "sass")
            for line in _check_lines(folder, name)[:1]
        )
        return markup.paragraphs(
            "---\nsearch:\n  exclude: true\n---",
            f"# {text(evidence.gemm.dtype)} {problem} on {text(evidence.path)}, {text(evidence.target)}",
            f"Status: **{evidence.status}**. It sums in {evidence.gemm.acc} and stores {evidence.gemm.out}, in layout "
            f"{evidence.gemm.layout}. A {text(evidence.selection['why'])}. [All evidence](index.md).",
            markup.fence(evidence.command, "sh"),
            *proofs,
            "## Checks",
            markup.table(("Check", "Result", "Detail"), checks),
            ", ".join(f"{text(value)} {text(key.replace('_', ' '))}" for key, value in evidence.resources.items()),
            "## On a GPU",
            markup.table(("Card", "Command", "Result", "Detail"), records)
            if records
            else "This kernel has not been run.",
            *map(text, never_run([evidence.arch])),
            "## Listings",
            "The proving lines are marked.",
            *tabs,
            "## Tools",
            ", ".join(f"{text(tool)} {text(version)}" for tool, version in evidence.tools.items()),
        )


def build_catalogue(records: GpuRecords, scratch: Path, local_evidence: Path, tell: Callable[[str], None]) -> Catalogue:
    catalogue = Catalogue(records.by_kernel())
    for result in run_cases(_SMALL + _LARGE + _FUSED, scratch):
        if result.folder is None or result.status != "pass":
            raise ToolkitError(f"{result.case.name} fails its checks: {result.reason}")
        catalogue.add(result.folder)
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


def _check_lines(folder: ResultFolder, name: str) -> tuple[Line, ...]:
    check = folder.evidence.check(name)
    return check.lines if check else ()


def _cpu_summary(folder: ResultFolder) -> str:
    check = folder.evidence.check(simulation.CHECK)
    return markup.text(check.detail) if check else "not run"


def _verdict(record: Record, folder: ResultFolder) -> str:
    return markup.text(record["status"]) if is_current(record, folder) else "**out of date**"


def _marked(folder: ResultFolder, name: str, source: str) -> list[int]:
    """Every line of the kind that the checks cite. The evidence itself keeps only the first few."""
    cited = [line for check in folder.evidence.checks for line in check.lines if line.file == name]
    if name == files.PTX:
        instructions = list(ptx.parse(source).instructions())
        opcodes = {each.opcode for each in instructions if each.line in {line.line for line in cited}}
        return [each.line for each in instructions if each.opcode in opcodes]
    if name == files.SASS:
        return [each.line for each in read_sass(source) if each.mnemonic in SASS_MULTIPLIES]
    return [number for number, _ in multiplies_in(source)]
