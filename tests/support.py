import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from tltoolkit.cli import main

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


def run_command(*arguments):
    """The command line in this process: its exit code, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, out.getvalue(), err.getvalue()


def run_json(*arguments):
    code, out, _ = run_command(*arguments, "--json")
    return code, json.loads(out)


def ptx_kernel(body, target="sm_80", before=""):
    """A module with one kernel, `k`."""
    return f".version 8.0\n.target {target}\n.address_size 64\n{before}.visible .entry k() {{\n{body}\n}}\n"


def cuda_kernel(parameters, body, before="", target="sm_90a"):
    """The PTX of a kernel, `k`, in CUDA C++."""
    from tltoolkit.toolchain.nvrtc import compile_cuda

    return compile_cuda(
        f'{before}\n#define T threadIdx.x\nextern "C" __global__ void k({parameters}) {{ {body} }}', target
    )
