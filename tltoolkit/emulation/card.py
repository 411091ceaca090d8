"""The GPU of one process: it runs a launch, judges it, and tells the supervisor."""

import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from tltoolkit.emulation import records
from tltoolkit.emulation.heap import HEAP
from tltoolkit.emulation.reducing import leave_folder
from tltoolkit.emulation.saved_launch import PTX, LaunchRequest
from tltoolkit.emulation.settings import settings
from tltoolkit.errors import InputError, ToolkitError
from tltoolkit.findings import Finding, Rule, Severity
from tltoolkit.findings.acceptance import Acceptances, Sorted
from tltoolkit.isa.archs import loadable_as
from tltoolkit.ptx import Function, Module, parse
from tltoolkit.sim.executor import Executor, choose_kernel
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.names import Names
from tltoolkit.sim.running import Simulation, found_before
from tltoolkit.sim.watch import Watch

_MOST_DECODED = 64
_STEPS_FOR_EACH_OF_A_TRIAL = 10
"""A configuration that an autotuner only tries gets this share of `--max-steps`, in steps of single warps."""


class LaunchError(RuntimeError):
    """What CUDA would report too: a launch that the driver refuses, or a kernel that has faulted."""


@dataclass(eq=False)
class Code:
    """A loaded module."""

    ptx: str = field(repr=False)
    file: str
    """Where that text can be opened."""
    module: Module | None = field(default=None, repr=False)


class EmulatedCard:
    def __init__(self) -> None:
        self._settings = settings()
        self._executor = Executor(self._settings.arch, HEAP.memory, self._settings.multiprocessors)
        self._acceptances = Acceptances(self._settings.config)
        self._recent: dict[Code, None] = {}
        self._folders: dict[object, Path | None] = {}
        self._make_lock()
        os.register_at_fork(after_in_child=self._make_lock)

    def _make_lock(self) -> None:
        self._lock = threading.RLock()

    def kernel(self, code: Code, name: str) -> Function:
        """Parses the module if need be. Only those that ran lately are kept."""
        with self._lock:
            self._recent.pop(code, None)
            self._recent[code] = None
            if len(self._recent) > _MOST_DECODED:
                del self._recent[oldest := next(iter(self._recent))]
                if oldest.module and self._executor.unload(oldest.module):
                    oldest.module = None
            try:
                code.module = code.module or parse(code.ptx, code.file)
                return choose_kernel([code.module], name)[1]
            except ToolkitError as error:
                records.add(records.Launched(name, "undecided", Sorted(code.file, [], []), str(error), test=_test()))
                raise records.undecided(str(error)) from None

    def launch(
        self, code: Code, name: str, arguments: Sequence[bytes], shape: LaunchShape, names: Names, trial: str = ""
    ) -> None:
        """Raises if the program cannot rely on the results. A race lets it go on, to its own assertions.

        `trial` names a configuration that an autotuner only tries. Then memory is put back, and nothing is raised.
        """
        __tracebackhide__ = True
        with self._lock:
            kernel, arch = self.kernel(code, name), self._settings.arch
            assert code.module
            if loadable_as(code.module.target, str(arch)) is None:
                raise LaunchError(f"{name} is built for {code.module.target}, which does not run on {arch}; see --arch")
            try:
                shape.check(kernel, arch)
            except InputError as error:
                raise LaunchError(f"CUDA would refuse this launch of {name}: {error}") from None
            owners = HEAP.attach_all()
            budget = self._settings.options.max_steps // _STEPS_FOR_EACH_OF_A_TRIAL + 1 if trial else None
            request = LaunchRequest(code.ptx, code.module, kernel, arguments, shape, names, self._settings.options)
            with Watch(lambda line: records.add(records.Progress(line)), budget) as watch:
                record, is_stopped = self._run(request, code.file, watch)
                if trial:
                    watch.swap()
            for view in names.views.values():
                if allocation := HEAP.find(view.address):
                    allocation.drop_spent_marks()
            del owners
        if record:
            records.add(replace(record, configuration=trial))
        if trial or not record:
            return
        if watch.printed:
            print(watch.printed, end="", file=sys.stdout, flush=True)
        if record.reason:
            raise records.undecided(f"{name}: {record.reason}")
        if is_stopped:
            found = [*record.found.findings, *(each.finding for each in record.found.accepted)]
            what = "device-side assert triggered" if any(map(_is_assertion, found)) else "the kernel has faulted"
            raise LaunchError("\n".join([f"CUDA error: {what}", *map(str, found)]))

    def _run(self, request: LaunchRequest, file: str, watch: Watch) -> tuple[records.Launched | None, bool]:
        """Also whether a fault stopped it. A trial that ends its budget with no finding gives no record."""
        run, reason = Simulation({}, (), finished=False, steps=0), ""
        try:
            run = request.run(self._executor, watch=watch)
        except ToolkitError as error:
            run = replace(run, findings=found_before(error))
            reason = str(error)
        except BaseException as error:  # such as a test's timeout
            reason = f"it was interrupted by {type(error).__name__}"
            records.add(records.Launched(request.kernel.name, "undecided", Sorted(file, [], []), reason, test=_test()))
            raise
        found = self._sorted(file, run.findings)
        failing = [each for each in found.findings if self._settings.is_strict or each.severity is Severity.ERROR]
        is_stopped = not (run.finished or reason or watch.is_cut_short)
        if watch.is_cut_short:
            text = "an autotuner's configuration ran only in part, as the launch is large; --max-steps lets more run"
            records.add(records.Note(text))
            if not run.findings:
                return None, False
        if is_stopped and not failing and not any(_is_assertion(each.finding) for each in found.accepted):
            reason = "an accepted fault has stopped it, so the rest of the kernel never ran"
        folder = self._folder(request, failing, watch) if failing else None
        status: records.Status = "fail" if failing else "undecided" if reason else "pass"
        found = found._replace(file=str(folder / PTX)) if folder else found
        record = records.Launched(request.kernel.name, status, found, reason, folder, _test())
        return replace(record, schedules=run.schedules, profile=run.profile), is_stopped

    def _sorted(self, file: str, findings: Sequence[Finding]) -> Sorted:
        """By the `pyproject.toml` that is nearest to the kernel's source."""
        if not findings:
            return Sorted(file, [], [])
        source = next((site.source for each in findings for site in each.sites if site.source), None)
        return self._acceptances.sort(source.rpartition(":")[0] if source else file, findings)._replace(file=file)

    def _folder(self, request: LaunchRequest, failing: Sequence[Finding], watch: Watch) -> Path | None:
        """Launches that repeat a failure within one test or program share its folder."""
        key = hash(request.ptx), _test(), request.shape, tuple(each.message for each in failing)
        if key not in self._folders:
            watch.swap()
            try:
                self._folders[key] = leave_folder(self._executor, request, failing, watch, _test())
            except OSError as error:
                self._folders[key] = None
                records.note(f"no folder could be left in {self._settings.out} ({error.strerror}); see --out")
            finally:
                watch.swap()
        return self._folders[key]


def _is_assertion(finding: Finding) -> bool:
    """A GPU stops there too, so a test that expects it has run in full."""
    return finding.rule == str(Rule.ASSERTION)


def _test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]


@cache
def card() -> EmulatedCard:
    return EmulatedCard()
