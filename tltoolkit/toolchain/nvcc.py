"""CUDA C++ to PTX with the user's own nvcc, for files with host code or host headers, which NVRTC refuses."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tltoolkit.errors import CompileError

# nvcc pastes its options into shell commands, between double quotes.
_SHELL_SYNTAX = re.compile(r'[$`"\\]')


def is_on_path() -> bool:
    return shutil.which("nvcc") is not None


def compile_cuda(source: str, target: str, options: Sequence[str]) -> str:
    if unsafe := next(filter(_SHELL_SYNTAX.search, options), None):
        raise CompileError(f"NVRTC cannot build it, and nvcc would let a shell read {unsafe}")
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        cuda, ptx = Path(folder, "kernel.cu"), Path(folder, "kernel.ptx")
        cuda.write_text(source, encoding="utf-8")
        command = ["nvcc", "-ptx", f"-arch={target}", "-std=c++17", "-w", *options, str(cuda), "-o", str(ptx)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise CompileError(f"nvcc refused the kernel: {(done.stderr + done.stdout).strip()}")
        return ptx.read_text(encoding="utf-8", errors="replace")
