"""PTX to a cubin, with the resources that each kernel uses."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tltoolkit.errors import CompileError
from tltoolkit.toolchain.wheels import find_in_wheel


@dataclass(frozen=True)
class Resources:
    """What ptxas reports for one kernel."""

    registers: int
    static_shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


@dataclass(frozen=True)
class Assembly:
    cubin: bytes
    resources: dict[str, Resources]
    """By kernel name."""
    notes: tuple[str, ...]
    """Warnings and performance notes, such as wgmma having been serialised."""


def assemble(ptx: str, target: str, options: Sequence[str] = ()) -> Assembly:
    ptxas = find_in_wheel("cuda_nvcc/bin/ptxas", "ptxas")
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [str(ptxas), "--verbose", f"--gpu-name={target}", *options, "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        log = done.stdout + done.stderr
        if done.returncode:
            raise CompileError(f"ptxas refused the kernel: {log.strip() or f'exit status {done.returncode}'}")
        cubin = Path(folder, "kernel.cubin").read_bytes()
    notes = tuple(
        line.partition(":")[2].strip() for line in log.splitlines() if re.search(r"warning +:|\(C7\d+\)", line)
    )
    return Assembly(cubin, _resources(log), notes)


def _resources(log: str) -> dict[str, Resources]:
    def number(pattern: str, text: str) -> int:
        match = re.search(rf"(\d+) {pattern}", text)
        return int(match[1]) if match else 0

    _, *sections = re.split(r"Compiling entry function '([^']+)'", log)
    fields = ("registers", "bytes smem", "bytes stack frame", "bytes spill stores", "bytes spill loads")
    return {
        name: Resources(*(number(field, report) for field in fields))
        for name, report in zip(sections[::2], sections[1::2], strict=True)
    }
