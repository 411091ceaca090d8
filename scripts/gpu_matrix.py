"""Validate every supported kernel on a GPU, and write the record in `gpu_records/`.

python scripts/gpu_matrix.py build DIR           on any machine; needs TVM
python scripts/gpu_matrix.py run DIR RECORD      on the GPU host; needs CuPy and compute-sanitizer
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tltoolkit.evidence import SCHEMA
from tltoolkit.evidence.folder import ResultFolder, find_folders
from tltoolkit.files import write_atomically
from tltoolkit.gpu.jobs import Kind, Record, run_on_gpu
from tltoolkit.mre.cases import Case, expand
from tltoolkit.mre.runner import run_cases

# The first ragged shape has odd pitches, so it takes scalar copies. The second is ragged in every tile size and
# has 16-byte pitches, so it takes cp.async and TMA.
RAGGED = ("17x33x65", "1488x1424x1040")
SHAPES = ("16x16x16", *RAGGED, "2048x2048x2048")
# Several waves of tiles bring in the Hopper kernel's clusters. An odd N makes it store without TMA.
HOPPER_RAGGED = ("3056x3024x528", "3056x3025x528")
UNDER_MEMCHECK = (*RAGGED, *HOPPER_RAGGED, "1x1x1")


def matrix(archs: list[str]) -> list[Case]:
    cases = expand(archs, SHAPES, ["all"], layout="all") + expand(archs, SHAPES, ["f16"], "f16", layout="all")
    return [case for case in dict.fromkeys(cases + variants(archs)) if not case.obstacle]


def variants(archs: list[str]) -> list[Case]:
    """The code that the types and layouts alone do not reach."""
    cases = expand(archs, HOPPER_RAGGED[:1], ["all"], layout="all", path="wgmma")
    cases += expand(archs, ["1x1x1"], ["f16", "s8"])
    for acc, out in (("f32", "f32"), ("f32", "f16"), ("f32", "bf16"), ("f16", "f16"), ("f16", "f32")):
        cases += expand(archs, HOPPER_RAGGED, ["f16"], acc, out, path="wgmma")
        cases += expand(archs, RAGGED, ["f16"], acc, out, path="auto")
    return cases


def build(folder: Path, archs: list[str]) -> bool:
    results = run_cases(matrix(archs), folder)
    failures = [result for result in results if result.status != "pass"]
    for result in failures:
        print(result.case.name, result.reason)
    print(f"{len(results) - len(failures)} of {len(results)} kernels built and passed their checks")
    return not failures


def memcheck(folders: list[ResultFolder], processes: int) -> dict[Path, str]:
    """Run the folders again under compute-sanitizer, in batches. Each gets the verdict on its batch."""
    sanitizer = ["compute-sanitizer", "--tool=memcheck", "--target-processes=all", "--error-exitcode=1"]
    batches = [[folder.path for folder in folders[first::processes]] for first in range(min(processes, len(folders)))]
    commands = [[*sanitizer, sys.executable, "-m", "tltoolkit", "run", *map(str, batch)] for batch in batches]
    runs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for command in commands
    ]
    verdicts: dict[Path, str] = {}
    for batch, process in zip(batches, runs, strict=True):
        log = process.communicate()[0]
        clean = process.returncode == 0 and re.findall(r"ERROR SUMMARY: (\d+) error", log) == ["0"]
        if not clean:
            print(log[-3000:])
        verdicts |= dict.fromkeys(batch, "clean" if clean else "errors")
    return verdicts


def run(folder: Path, record_file: Path) -> bool:
    folders, processes = find_folders([folder]), len(os.sched_getaffinity(0))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers already fill the cores
    records = run_on_gpu(Kind.RUN, folders, processes=processes)
    verdicts = memcheck([each for each in folders if str(each.evidence.gemm.shape) in UNDER_MEMCHECK], processes)
    sanitizer = subprocess.run(["compute-sanitizer", "--version"], capture_output=True, text=True, check=True).stdout

    def entry(result: ResultFolder, record: Record) -> Record:
        kept: Record = {
            key: record[key] for key in ("ptx_sha256", "status", "reason", "loaded_as", "seed") if key in record
        }
        return {"name": result.path.name, **kept, "memcheck": verdicts.get(result.path, "not run")}

    entries = [entry(*pair) for pair in zip(folders, records, strict=True)]
    header = {"schema": SCHEMA, "kind": "run", "card": records[0]["card"], "date": records[0]["date"]}
    lines = [header | {"compute_sanitizer": sanitizer.strip().splitlines()[-1]}, *entries]
    write_atomically(record_file, "".join(json.dumps(line) + "\n" for line in lines))

    failures = [each for each in entries if each["status"] != "pass" or each["memcheck"] == "errors"]
    for each in failures:
        print(each["name"], each["reason"], "memcheck:", each["memcheck"])
    print(f"{len(entries) - len(failures)} of {len(entries)} kernels are right; {len(verdicts)} ran under memcheck")
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    building, running = commands.add_parser("build"), commands.add_parser("run")
    for each in (building, running):
        each.add_argument("folder", type=Path)
    building.add_argument("--arch", action="append", default=[])
    running.add_argument("record", type=Path)
    options = parser.parse_args()
    passed = build(options.folder, options.arch) if options.command == "build" else run(options.folder, options.record)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
