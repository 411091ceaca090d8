"""What the GPU scripts share: compute-sanitizer, the format of a record, and the command line."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tltoolkit.evidence import SCHEMA
from tltoolkit.files import write_atomically


def start_under(tool: str, *python_arguments: object) -> subprocess.Popen[str]:
    """Start Python under one of compute-sanitizer's tools. It exits non-zero if the tool finds anything."""
    sanitizer = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--target-processes=all",
        "--error-exitcode=1",
        "--print-limit=0",
    ]
    command = [*sanitizer, sys.executable, *map(str, python_arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def write_lines(path: Path, card: dict[str, Any], entries: Sequence[dict[str, Any]], tool: str) -> None:
    """JSON Lines: a header that names the card, then one line per kernel."""
    header = {"schema": SCHEMA, "card": card, "date": datetime.now(UTC).date().isoformat(), "tool": tool}
    write_atomically(path, "".join(json.dumps(line) + "\n" for line in (header, *entries)))


def write_record(
    path: Path, card: dict[str, Any], entries: Sequence[dict[str, Any]], tool: str = "compute-sanitizer"
) -> None:
    version = subprocess.run([tool, "--version"], capture_output=True, text=True, check=True).stdout
    write_lines(path, card, entries, f"{tool} {version.strip().splitlines()[-1].split()[1]}")


def main(description: str | None, build: Callable[[Path], bool], run: Callable[[Path, Path], bool]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    building, running = commands.add_parser("build"), commands.add_parser("run")
    for each in (building, running):
        each.add_argument("folder", type=Path)
    running.add_argument("record", type=Path)
    options = parser.parse_args()
    passed = build(options.folder) if options.command == "build" else run(options.folder, options.record)
    sys.exit(0 if passed else 1)
