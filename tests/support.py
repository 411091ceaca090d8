import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "tests" / "data" / "corpus"


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)


def tltoolkit_cli(*arguments, **options):
    return python("-m", "tltoolkit", *arguments, **options)


def imported_modules(*arguments):
    """Run the command line, and return its exit code and the top-level packages that any of its processes loaded."""
    done = python("-X", "importtime", "-m", "tltoolkit", *arguments)
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    return done.returncode, {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
