"""Run the `sh` blocks of the README and the home page, with `.venv` active, as a reader would."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tltoolkit.errors import UndecidedError

ROOT = Path(__file__).parent.parent
PAGES = (ROOT / "README.md", ROOT / "docs" / "index.md")


def documented_commands() -> list[str]:
    """The tests come last, so that they can look at the site which an earlier command built."""
    blocks = [block for page in PAGES for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S)]
    return sorted((line for block in blocks for line in block.splitlines()), key=lambda line: "pytest" in line)


def run_all(cache: str) -> int:
    """`cache` starts empty, so every kernel is built in this run. The tests reuse what the site built."""
    environment = os.environ | {
        "PATH": f"{ROOT / '.venv' / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_QUIET": "1",
        "TLTOOLKIT_CACHE_DIR": cache,
        "TLTOOLKIT_TEST_CACHE": cache,
        "TLTOOLKIT_TEST_SITE": str(ROOT / "site"),
    }
    for command in documented_commands():
        print(f"$ {command}", flush=True)
        start = time.monotonic()
        code = subprocess.run(["bash", "-c", command], cwd=ROOT, env=environment, check=False).returncode
        print(f"({time.monotonic() - start:.0f} s)", flush=True)
        if code and not (code == UndecidedError.exit_code and "on a GPU host" in command):
            return code
    return 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="tltoolkit-") as scratch:
        sys.exit(run_all(scratch))
