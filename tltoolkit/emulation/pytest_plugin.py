"""Fail a test whose launch has an error or is undecided, and put the reason in its report."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from tltoolkit.emulation import records
from tltoolkit.emulation.records import Launched, ProgramFailure, Record, Unserved
from tltoolkit.emulation.settings import home

_TITLE = "tltoolkit emulate"


def pytest_configure(config: pytest.Config) -> None:
    handle, path = tempfile.mkstemp(records.SUFFIX, "pytest-", home())
    os.close(handle)
    stack = ExitStack()
    stack.enter_context(records.logging_to(Path(path)))
    config.add_cleanup(stack.close)
    config.pluginmanager.register(_Judge(Path(path)))


class _Judge:
    """Its log is that of this process and its children, so the launches of other xdist workers are not in it."""

    def __init__(self, log: Path) -> None:
        self._reader = records.Reader(log)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Iterator[None]:
        """A module may launch as it is imported."""
        outcome: Any = yield
        self._judge(outcome.get_result())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Iterator[None]:
        outcome: Any = yield
        self._judge(outcome.get_result())

    def _judge(self, report: Any) -> None:
        fresh = self._reader.fresh()
        problems = list(dict.fromkeys(filter(None, map(_problem, fresh))))
        if problems and hasattr(report.longrepr, "addsection") and report.failed:
            report.longrepr.addsection(_TITLE, "\n\n".join(problems))
        elif problems:
            report.longrepr = "\n\n".join([*problems, *[str(report.longrepr)] * report.failed])
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)
        if report.failed:
            records.add(ProgramFailure(is_ours=bool(problems)))


def _problem(record: Record) -> str:
    if isinstance(record, Unserved):
        return f"undecided: {record.text}"
    if not isinstance(record, Launched) or record.status == "pass":
        return ""
    lines = [str(each) for each in record.found.findings]
    lines += [f"undecided: {record.kernel}: {record.reason}"] * bool(record.reason)
    lines += [f"  in the autotuner's configuration {record.configuration}"] * bool(record.configuration)
    return "\n".join(lines + [f"  replay: tltoolkit sim {record.folder}"] * bool(record.folder))
