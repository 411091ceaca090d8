"""Time our way from a 4096-cubed GEMM to evidence beside Triton and TileLang, and a Llama block's beside dlight.

python scripts/time_to_evidence.py --triton ENV/bin/python --tilelang ENV/bin/python [--record FILE]

Each peer needs an environment of its own, and TileLang needs nvcc. The sides take turns, each in a new process with
an empty cache, and a ratio is the median over the rounds. Run it on an idle machine with at least two cores.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tltoolkit.evidence import SCHEMA
from tltoolkit.files import write_atomically

PEERS = Path(__file__).resolve().parent / "peers"
ARCHS = ("sm_89", "sm_90a")
GEMM = ("--shape", "4096", "--out-dtype", "f16", "--path", "auto")
_CACHES = ("TLTOOLKIT_CACHE_DIR", "TRITON_CACHE_DIR", "TILELANG_CACHE_DIR")

Timer = Callable[[Path], float]
"""Takes a folder to work and cache in, and gives seconds."""


@dataclass(frozen=True)
class Target:
    case: str
    ours: Timer
    against: str = ""
    theirs: Timer | None = None
    limit: float = 0.5
    """A ratio; or seconds, if there is no other side."""


def _run(folder: Path, *command: object) -> tuple[float, subprocess.CompletedProcess[str]]:
    environment = os.environ | dict.fromkeys(_CACHES, str(folder / "cache"))
    words, start = list(map(str, command)), time.perf_counter()
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done


def after_imports(python: str, name: str, arch: str, folder: Path) -> float:
    return float(_run(folder, python, PEERS / f"{name}_gemm.py", arch)[1].stdout)


def whole_process(python: str, name: str, arch: str, folder: Path) -> float:
    return _run(folder, python, PEERS / f"{name}_gemm.py", arch)[0]


def llama_block(side: str, shape: str, folder: Path) -> float:
    return float(_run(folder, sys.executable, PEERS / "llama_block.py", side, shape, ARCHS[-1])[1].stdout)


def mre(options: tuple[str, ...], folder: Path) -> float:
    return _run(folder, sys.executable, "-m", "tltoolkit", "mre", "--no-sim", *options)[0]


def mre_again(options: tuple[str, ...], folder: Path) -> float:
    mre(options, folder)
    # Workers inherit the option, so this lists their imports too.
    imports = _run(folder, sys.executable, "-X", "importtime", "-m", "tltoolkit", "mre", "--no-sim", *options)[1].stderr
    if any(line.endswith(" tvm") for line in imports.splitlines()):
        sys.exit("a cached mre imported TVM")
    return mre(options, folder)


def targets(triton: str, tilelang: str) -> Iterator[Target]:
    for arch in ARCHS:
        ours = partial(after_imports, sys.executable, "tltoolkit", arch)
        yield Target(
            f"to a cubin after imports, {arch}", ours, "Triton", partial(after_imports, triton, "triton", arch)
        )
    for arch in ARCHS:
        theirs = partial(whole_process, tilelang, "tilelang", arch)
        yield Target(f"the whole mre process, {arch}", partial(mre, ("--arch", arch, *GEMM)), "TileLang", theirs)
    for shape in ("static", "dynamic"):
        ours, theirs = (partial(llama_block, side, shape) for side in ("tltoolkit", "dlight"))
        yield Target(f"a {shape} Llama block to a cubin, {ARCHS[-1]}", ours, "dlight", theirs)
    yield Target("the same command again", partial(mre_again, ("--arch", ARCHS[-1], *GEMM)))
    two, one = (partial(mre, ("--arch", "all", "--jobs", jobs)) for jobs in "21")
    yield Target("--arch all --jobs 2", two, "--jobs 1", one, limit=0.65)


def measure(target: Target, rounds: int) -> dict[str, Any]:
    ours: list[float] = []
    theirs: list[float] = []
    for number in range(rounds):
        for timer, times in [(target.ours, ours), (target.theirs, theirs)][:: (-1) ** number]:
            if timer:
                with tempfile.TemporaryDirectory(prefix="tltoolkit-") as folder:
                    times.append(timer(Path(folder)))
    entry: dict[str, Any] = {"case": target.case, "seconds": round(median(ours), 3), "limit": target.limit}
    if not theirs:
        return entry | {"holds": median(ours) <= target.limit}
    ratio = median(mine / other for mine, other in zip(ours, theirs, strict=True))
    other_side = {"against": target.against, "their_seconds": round(median(theirs), 3), "ratio": round(ratio, 3)}
    return entry | other_side | {"holds": ratio <= target.limit}


def describe(options: argparse.Namespace) -> dict[str, Any]:
    def version(name: str) -> str:
        code = f"from importlib.metadata import version; print(version({name!r}))"
        return _run(PEERS, getattr(options, name), "-c", code)[1].stdout.strip()

    return {
        "schema": SCHEMA,
        "date": datetime.now(UTC).date().isoformat(),
        "machine": f"{len(os.sched_getaffinity(0))} {platform.machine()} cores",
        "rounds": options.rounds,
        "peers": {"Triton": version("triton"), "TileLang": version("tilelang")},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("triton", "tilelang"):
        parser.add_argument(f"--{name}", metavar="PYTHON", required=True, type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", metavar="WORDS", default="", help="the cases whose name has these words")
    parser.add_argument("--record", metavar="FILE", type=Path, help="write the results as JSON Lines")
    options = parser.parse_args()
    chosen = [target for target in targets(options.triton, options.tilelang) if options.only in target.case]
    if not chosen or options.rounds < 1:
        parser.error("nothing to measure; check --only and --rounds")
    for python in (options.triton, options.tilelang):
        if not Path(python).is_file():
            parser.error(f"{python} is not a Python interpreter")

    header, entries = describe(options), []
    for target in chosen:
        entries.append(entry := measure(target, options.rounds))
        beside = f", {entry['ratio']:.2f}x {target.against} at {entry['their_seconds']:.2f} s" if target.theirs else ""
        verdict = "holds " if entry["holds"] else "misses"
        print(f"{verdict} {target.case}: {entry['seconds']:.2f} s{beside} (at most {target.limit})", flush=True)
    if options.record:
        if options.only and options.record.exists():  # the other cases stay as they are
            header, *old = map(json.loads, options.record.read_text().splitlines())
            new = {each["case"]: each | {"rounds": options.rounds} for each in entries}
            entries = [new.pop(each["case"], each) for each in old] + list(new.values())
        write_atomically(options.record, "".join(json.dumps(line) + "\n" for line in (header, *entries)))
    return 0 if all(entry["holds"] for entry in entries) else 1


if __name__ == "__main__":
    sys.exit(main())
