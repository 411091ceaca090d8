"""Check the C++ with clang-format and clang-tidy, which the `dev` extra installs.

python scripts/lint_core.py
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = Path(sysconfig.get_path("scripts"))
FLAGS = ("-std=c++20", "-Wall", "-Wextra", "-fopenmp-simd", '-DTLT_SOURCES_DIGEST=""')


def main() -> int:
    sources, headers = (sorted((ROOT / "tltoolkit").rglob(pattern)) for pattern in ("*.cc", "*.h"))
    formatted = subprocess.run([TOOLS / "clang-format", "--dry-run", "--Werror", *sources, *headers], check=False)
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as whole:  # one translation unit, as in the build
        print(*(f'#include "{each}"' for each in sources), sep="\n", file=whole, flush=True)
        command = [
            str(TOOLS / "clang-tidy"),
            "--quiet",
            f"--config-file={ROOT / '.clang-tidy'}",
            whole.name,
            "--",
            *FLAGS,
        ]
        return subprocess.run(command, check=False).returncode or formatted.returncode


if __name__ == "__main__":
    sys.exit(main())
