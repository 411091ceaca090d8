"""Measure how fast `inspect` and `check` read PTX, as whole processes, and how that grows with the input.

    python scripts/bench_reading.py

Times are CPU seconds, the median of several runs, so that other work on the machine counts for little. Exits 1 if a
figure misses its target.
"""

import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tltoolkit.ptx import parse

COMPILERS = Path(__file__).parent.parent / "tests" / "data" / "corpus" / "compilers"
SAMPLE = COMPILERS / "triton_gemm_f16_sm80.ptx"
RUNS = 5
LEAST_MEGABYTES_A_SECOND = 2
MOST_CHECK_SECONDS = 0.3
MOST_GROWTH = 15
"""At ten times the size. In proportion would be 10, and quadratic 100."""

# The process tells its own peak: getrusage would count in what it inherited from this one.
_MAIN = """import sys
from tltoolkit.cli import main
try:
    main()
finally:
    sys.stderr.write(open("/proc/self/status").read())
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*arguments: str | Path, runs: int = RUNS) -> Cost:
    costs = []
    for _ in range(runs):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-c", _MAIN, *map(str, arguments)]
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        peak = re.search(r"VmHWM:\s*(\d+) kB", done.stderr)
        if done.returncode or not peak:
            sys.exit(f"tltoolkit {' '.join(command[3:])} exited {done.returncode}: {done.stderr.partition('Name:')[0]}")
        costs.append(Cost(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, int(peak[1]) / 1000))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def more_kernels(text: str, times: int) -> str:
    """One module, with its kernel repeated under new names."""
    (kernel,) = parse(text).kernels
    start, end = text.index(".visible .entry"), text.index("\n}", text.rindex("ret;")) + 2
    copies = (text[start:end].replace(kernel.name, f"{kernel.name}{i}") for i in range(times))
    return text[:start] + "\n".join(copies) + text[end:]


def longer_kernel(text: str, times: int) -> str:
    """One kernel, with its body repeated in scopes of their own, as unrolling would."""
    start, end = text.index("\n{", text.index(".visible .entry")) + 2, text.rindex("ret;")
    body = re.sub(r"\bret;", "", text[start:end])
    return text[:start] + f"{{{body}\nbar.sync 0; }}\n" * times + text[end:]


def growth(command: str, enlarge: Callable[[str, int], str], times: int, folder: Path) -> tuple[str, bool]:
    """The cost of ten times the input over that of the input, each less that of a kernel that does nothing."""
    text, file, costs = SAMPLE.read_text(), folder / "kernel.ptx", []
    for content in (
        ".version 8.0\n.target sm_80\n.entry k() { ret; }",
        enlarge(text, times),
        enlarge(text, 10 * times),
    ):
        file.write_text(content)
        costs.append(measure(command, file, runs=3))
    time, memory = ((large - idle) / (small - idle) for idle, small, large in zip(*costs, strict=True))
    size = f"{enlarge.__name__.replace('_', ' ')}, {file.stat().st_size / 1e6:.1f} MB"
    figures = (
        f"{costs[-1].seconds:.2f} s and {costs[-1].megabytes:.0f} MB; {time:.1f}x the time and {memory:.1f}x the memory"
    )
    return f"{command}, {size}: {figures} of a tenth", max(time, memory) <= MOST_GROWTH


def main() -> int:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is byte-compiled
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores")
    results = []

    def report(text: str, holds: bool) -> None:
        print("ok  " if holds else "MISS", text, flush=True)
        results.append(holds)

    files = sorted(COMPILERS.glob("*.ptx"))
    for file in (each for each in files if 55_000 < each.stat().st_size < 65_000):
        seconds = measure("check", file).seconds
        report(
            f"check, {file.name}, {file.stat().st_size / 1000:.0f} kB: {seconds:.2f} s", seconds <= MOST_CHECK_SECONDS
        )
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "dump.ptx")
        dump.write_text("".join(each.read_text() for each in files) * 10)
        megabytes = dump.stat().st_size / 1e6
        rate = megabytes / measure("inspect", dump).seconds
        report(
            f"inspect, the compilers' PTX ten times, {megabytes:.1f} MB: {rate:.1f} MB/s",
            rate >= LEAST_MEGABYTES_A_SECOND,
        )
        for command, times in (("inspect", 30), ("check", 5)):
            for enlarge in (more_kernels, longer_kernel):
                report(*growth(command, enlarge, times, Path(folder)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
