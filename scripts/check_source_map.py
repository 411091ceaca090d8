"""Check the C++ lines of docs/source-map.toml against a clone of TVM that holds the commit which it names."""

import argparse
import subprocess
import sys
from pathlib import Path

from tltoolkit.site.source_map import read_source_map


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    checkout = parser.parse_args().checkout
    section = read_source_map(Path(__file__).parent.parent / "docs" / "source-map.toml")["cpp"]

    def show(name: str) -> str | None:
        done = subprocess.run(["git", "-C", str(checkout), "show", name], capture_output=True, text=True, check=False)
        return None if done.returncode else done.stdout

    if show(f"{section.commit}^{{tree}}") is None:
        parser.error(f"{checkout} is not a clone that holds commit {section.commit}")
    problems = section.problems(lambda file: show(f"{section.commit}:{file}"))
    print(*problems, f"{len(section.entries) - len(problems)} of {len(section.entries)} lines are right", sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
