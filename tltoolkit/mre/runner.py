"""Build many cases in parallel, and write a result folder for each."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tltoolkit.errors import InputError, ToolkitError, UndecidedError
from tltoolkit.evidence.filing import file_build
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.evidence.report import require_no_foreign_page, write_report
from tltoolkit.mre import cache
from tltoolkit.mre.building import Built, build_case, failed
from tltoolkit.mre.cases import Case
from tltoolkit.tir.compat.building_speed import speed_up_building
from tltoolkit.tir.compat.versions import require_tested_tvm
from tltoolkit.workers import run_isolated

BUILD_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Result:
    case: Case
    folder: ResultFolder | None
    """None if the case is unsupported."""
    cached: bool = False

    @property
    def status(self) -> str:
        return self.folder.evidence.status if self.folder else "unsupported"

    @property
    def reason(self) -> str:
        return self.folder.evidence.reason if self.folder else str(self.case.obstacle)

    def to_json(self) -> dict[str, Any]:
        case = self.case
        summary = {
            "arch": str(case.arch),
            "target": case.path.target(case.arch),
            "path": case.path,
            **case.gemm.to_json(),
            **({"multiprocessors": case.multiprocessors} if case.multiprocessors else {}),
        }
        summary |= {"status": self.status, "reason": self.reason, "dir": self.folder and str(self.folder.path)}
        if self.folder:
            evidence = self.folder.evidence
            summary |= {
                "cached": self.cached,
                "instruction": evidence.selection["instruction"],
                "kernel": evidence.selection["kernel"],
                "resources": evidence.resources,
                "checks": {check.name: check.status for check in evidence.checks},
                "gpu_coverage": evidence.gpu_coverage and asdict(evidence.gpu_coverage),
            }
        return summary


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to {out} ({cause}); choose another folder with --out") from None


def build_cases(
    cases: Sequence[Case],
    *,
    jobs: int | None = None,
    use_cache: bool = True,
    simulates: bool = True,
    build: Callable[..., Built] = build_case,
) -> Iterator[tuple[Case, Built | ToolkitError, bool]]:
    """Each case with its build, or what stopped its worker, and whether it came from the cache. Those come first."""
    missing = []
    for case in dict.fromkeys(cases):
        if use_cache and (built := cache.load(case, simulates)):
            yield case, built, True
        else:
            missing.append(case)
    if missing:
        require_tested_tvm()
    build = build if simulates else partial(build, simulates=False)
    for index, outcome in run_isolated(
        build, missing, jobs or len(os.sched_getaffinity(0)), BUILD_TIMEOUT_SECONDS, speed_up_building
    ):
        if use_cache and isinstance(outcome, Built):
            cache.store(missing[index], outcome, simulates)
        yield missing[index], outcome, False


def run_cases(
    cases: Sequence[Case],
    out: Path,
    *,
    jobs: int | None = None,
    use_cache: bool = True,
    simulates: bool = True,
    on_result: Callable[[Result], None] = lambda _: None,
    build: Callable[..., Built] = build_case,
) -> list[Result]:
    """One result per case, in order. Each folder is written as its build ends, and `index.html` after the last."""
    results = {case: Result(case, None) for case in cases if case.obstacle}
    if len(results) == len(cases):
        return list(results.values())
    with _writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
        require_no_foreign_page(out)

    possible = [case for case in cases if case not in results]
    for case, outcome, cached in build_cases(
        possible, jobs=jobs, use_cache=use_cache, simulates=simulates, build=build
    ):
        if isinstance(outcome, UndecidedError):
            raise outcome  # a tool is missing, which is no fault of this kernel
        built = failed(case, outcome) if isinstance(outcome, ToolkitError) else outcome
        with _writing_to(out):
            results[case] = Result(case, file_build(out, case.name, built.evidence, built.artifacts), cached)
        on_result(results[case])

    with _writing_to(out):
        write_report(out, {case.name: result.reason for case, result in results.items() if not result.folder})
    return [results[case] for case in cases]
