"""Run a program under `emulate`, and read its report."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from support import tltoolkit_cli


@dataclass
class Emulated:
    code: int
    out: str
    err: str
    report: dict

    @property
    def statuses(self):
        return [each["status"] for each in self.report["launches"]]

    @property
    def rules(self):
        return [each["rule"] for each in self.report["findings"]]

    @property
    def folders(self):
        return [Path(each["dir"]) for each in self.report["launches"] if each["dir"]]


def emulate(folder, *arguments, options=(), python=sys.executable, **variables):
    """`folder` is the working directory. With `python=None`, the arguments are the whole command."""
    command = [*filter(None, [python]), *arguments]
    report = Path(folder, "report.json")
    done = tltoolkit_cli(
        "emulate", "--report", report, *options, "--", *command, cwd=folder, env=os.environ | variables
    )
    assert report.exists(), done.stderr
    return Emulated(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()))
