"""The command line where a stream is closed or full, the locale is old, or packages are missing."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, python, tltoolkit_cli

SAMPLE = ROOT / "ptx_samples" / "sm_89_mma.ptx"
FOLDER = ROOT / "tests" / "data" / "release-0.1.0" / "sm_80-mma-f16-f32-f32-row.col-16x16x16"
CHECK = f"tltoolkit check {shlex.quote(str(SAMPLE))}"


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        (f"{CHECK} >&-", 2, "cannot write to standard output"),
        (f"{CHECK} --json >/dev/full", 2, "No space left"),
        (f"{CHECK} >/dev/full 2>&1", 2, ""),
        (f"{CHECK} 2>&- <&-", 0, ""),
        ("tltoolkit check missing.ptx 2>/dev/full", 2, ""),
        ("tltoolkit check - <&-", 2, "cannot read -"),
        ("tltoolkit.mre --help >/dev/full", 2, "No space left"),
    ],
)
def test_a_stream_that_fails(command, code, message):
    line = f"{shlex.quote(sys.executable)} -m {command}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (code, bool(message))
    assert message in done.stderr


def test_a_reader_that_has_gone_ends_it_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        command = [sys.executable, "-m", "tltoolkit", "inspect", SAMPLE]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    "settings", [{"PYTHONIOENCODING": "latin-1"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}]
)
def test_a_name_that_the_locale_cannot_spell(settings, tmp_path):
    file = shutil.copy(SAMPLE, tmp_path / "核.ptx")
    done = tltoolkit_cli("inspect", file, env=os.environ | settings, errors="replace")
    assert (done.returncode, done.stderr) == (0, "")
    assert "mma.sync" in done.stdout


@pytest.mark.parametrize(
    ("absent", "arguments", "code", "words"),
    [
        ("numpy", ["--help"], 0, "Check kernels"),
        ("numpy", ["sim", FOLDER, "--max-steps", "9"], 3, "needs numpy, which is not installed; in a clone"),
        ("mkdocs", ["docs", "build"], 2, 'pip install ".[docs]"'),
    ],
)
def test_a_missing_package(absent, arguments, code, words):
    program = f"import sys; sys.modules[{absent!r}] = None; from tltoolkit.cli import main; main()"
    done = python("-c", program, *arguments, cwd=ROOT)
    assert (done.returncode, done.stderr.count("\n")) == (code, bool(code))
    assert words in done.stdout + done.stderr
