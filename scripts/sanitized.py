"""Build the executor's core with AddressSanitizer and UBSan, and run Python on it. Needs GCC.

python scripts/sanitized.py -m pytest tests/sim
python scripts/sanitized.py scripts/fuzz_sim.py 0 99999
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HOME = ROOT / "build" / "sanitized"

_IS_IN_USE = "from tltoolkit.sim import native; native.library().__asan_init"


def runtime(name: str) -> str:
    return subprocess.check_output([os.environ.get("CXX", "c++"), f"-print-file-name={name}"], text=True).strip()


def main(arguments: list[str]) -> int:
    settings = (
        "cmake.define.TLTOOLKIT_SANITIZE=ON",
        f"build-dir={HOME / 'objects'}",
        "wheel.packages=",
        "install.strip=false",
    )
    options = ["--quiet", "--no-deps", "--upgrade", f"--target={HOME / 'site'}", *(f"-C{each}" for each in settings)]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT], check=True)
    environment = os.environ | {
        "PYTHONPATH": str(HOME / "site"),
        # Python is no C++ program, and the sanitizer must find how exceptions are thrown when it starts.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",  # Python does not free all at its exit
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    subprocess.run([sys.executable, "-c", _IS_IN_USE], env=environment, check=True)
    return subprocess.run([sys.executable, *arguments], env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
