"""Validate every supported kernel on a GPU, and write the record in `gpu_records/`.

python scripts/gpu_matrix.py build DIR           on any machine; needs TVM
python scripts/gpu_matrix.py run DIR RECORD      on the GPU host; needs CuPy and compute-sanitizer

To bring a record up to date in part:

python scripts/gpu_matrix.py build DIR --update RECORD
python scripts/gpu_matrix.py run DIR RECORD --update

That `build` takes the pipelined kernels, and those that the record lacks. If others may have changed too, leave its
option out. That `run` takes each folder whose very PTX has not passed in the record, and merges its entry into it.
"""

import argparse
import json
import os
import random
import re
import sys
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from pathlib import Path

import gpu_common

from tltoolkit.evidence.folder import PTX, ResultFolder, find_folders
from tltoolkit.files import write_atomically
from tltoolkit.gpu.jobs import JobKind, Record, run_on_gpu
from tltoolkit.isa.archs import ARCHS, loadable_as
from tltoolkit.isa.layouts import Layout
from tltoolkit.mre.cases import Case, expand
from tltoolkit.mre.runner import run_cases

# The first ragged shape has odd pitches, so it takes scalar copies. The second is ragged in every tile size and
# has 16-byte pitches, so it takes cp.async and TMA.
RAGGED = ("17x33x65", "1488x1424x1040")
SHAPES = ("16x16x16", *RAGGED, "2048x2048x2048")
# Several waves of tiles bring in the Hopper kernel's overlapped stores. An odd N makes it store without TMA.
HOPPER_RAGGED = ("3056x3024x528", "3056x3025x528")
# Small tiles with a long K: the tile of C fits inside the stages of A.
SMALL_TILES = "200x136x528"
# Rows that straddle sectors bring in multicast, and a thin shape the split along K.
# A longer K for its size is split through a workspace.
CLUSTERED = ("3000x3000x1000", "120x1000x16400", "248x232x65552")
# Odd pitches with a long K are loaded ahead into registers, by small blocks and by large ones.
ODD = ("75x45x301", "1301x1303x259")
UNDER_MEMCHECK = (SMALL_TILES, *RAGGED, *HOPPER_RAGGED, *CLUSTERED, *ODD, "1x1x1")


def matrix() -> list[Case]:
    cases = expand(["all"], SHAPES, ["all"], layout="all") + expand(["all"], SHAPES, ["f16"], "f16", layout="all")
    return [case for case in dict.fromkeys(cases + variants() + batched_and_fused()) if not case.obstacle]


def variants() -> list[Case]:
    """The code that the types and layouts alone do not reach."""
    cases = expand(["all"], HOPPER_RAGGED[:1], ["all"], layout="all", path="wgmma")
    cases += expand(["all"], CLUSTERED, ["f16", "e4m3", "s8"], layout="all", path="wgmma")
    cases += [random_hopper_case(seed) for seed in range(80)]
    cases += expand(["all"], [SMALL_TILES], ["all"]) + expand(["all"], ODD, ["f16", "s8"])
    cases += expand(["all"], ["1x1x1"], ["f16", "s8"])
    for acc, out in (("f32", "f32"), ("f32", "f16"), ("f32", "bf16"), ("f16", "f16"), ("f16", "f32")):
        cases += expand(["all"], HOPPER_RAGGED, ["f16"], acc, out, path="wgmma")
        cases += expand(["all"], RAGGED, ["f16"], acc, out, path="auto")
    return cases


def batched_and_fused() -> list[Case]:
    """Every path of every architecture that a Hopper runs, other types, and each way in which its own kernel ends."""
    archs = [str(arch) for arch in ARCHS if loadable_as(str(arch), "sm_90")]
    cases = expand(archs, RAGGED[:1], out_dtype="f16", batch="3", epilogue="bias,relu,residual")
    cases += expand(archs, [SMALL_TILES], layout="row.row", batch="2", epilogue="scale,gelu,gate")
    cases += expand(archs, RAGGED[1:], out_dtype="f16", path="auto", epilogue="bias,silu,gate")
    for dtype, out, steps in (
        ("bf16", "bf16", "bias,gelu,residual"),
        ("e4m3", "f16", "scale,bias"),
        ("s8", "s32", "bias,relu,gate"),
        ("s8", "bf16", "scale,bias,silu"),
    ):
        cases += expand(["89", "90"], RAGGED[1:], [dtype], None, out, path="auto", batch="2", epilogue=steps)
    cases += expand(["70", "89"], ODD[:1], path="mma", batch="5")
    on_hopper = partial(expand, ["90"], out_dtype="f16", path="wgmma")
    cases += on_hopper(HOPPER_RAGGED, batch="2", epilogue="bias,silu,gate")
    cases += on_hopper(HOPPER_RAGGED[:1], out_dtype="f32", epilogue="bias,residual,relu,bias")
    cases += on_hopper(CLUSTERED, epilogue="bias,gelu,residual")
    cases += on_hopper(CLUSTERED[1:2], batch="2", epilogue="bias,residual")
    cases += on_hopper([SMALL_TILES], layout="all", batch="100")
    cases += on_hopper((*HOPPER_RAGGED[:1], *CLUSTERED), multiprocessors="114")
    return cases + on_hopper(RAGGED[1:], batch="4", epilogue="bias,silu,gate", multiprocessors="114")


def random_hopper_case(seed: int) -> Case:
    """The tuner has hundreds of outcomes, and shapes picked by hand reach few of them."""
    rng = random.Random(seed)
    m, n, k = (round(2 ** rng.uniform(low, high)) for low, high in ((0, 12.5), (3, 12.5), (8, 13)))
    dtype, out = rng.choice(
        [("f16", "f16"), ("f16", "f32"), ("bf16", "bf16"), ("tf32", None), ("e4m3", "bf16"), ("s8", None)]
    )
    layout = rng.choice(list(Layout)) if dtype.endswith("16") else Layout.ROW_COL
    m, n = (size if k_major else -(-size // 8) * 8 for size, k_major in ((m, layout.a_k_major), (n, layout.b_k_major)))
    return expand(["90"], [f"{m}x{n}x{k // 16 * 16}"], [dtype], None, out, layout, "wgmma")[0]


def read_record(path: Path) -> tuple[Record, list[Record]]:
    header, *entries = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return header, entries


def passed_in(path: Path) -> dict[str, str]:
    """The PTX hash of each kernel that was right, and not faulted by memcheck."""
    good = (each for each in read_record(path)[1] if each["status"] == "pass" and each["memcheck"] != "not clean")
    return {each["name"]: each["ptx_sha256"] for each in good}


def merge_into(path: Path, card: Record, entries: list[Record]) -> None:
    """The header and the other entries stay, so the new ones say where and when they ran."""
    (header, old), own = read_record(path), {"card": card["name"], "date": datetime.now(UTC).date().isoformat()}
    by_name = {each["name"]: each for each in (*old, *(each | own for each in entries))}
    lines = (header, *(by_name[name] for name in sorted(by_name)))
    write_atomically(path, "".join(json.dumps(line) + "\n" for line in lines))


def cases_to_update(record_file: Path) -> list[Case]:
    """Of those that the record's card can load: the pipelined kernels, and all that have not passed."""
    arch, passed = read_record(record_file)[0]["card"]["arch"], passed_in(record_file)
    loadable = (case for case in matrix() if loadable_as(case.path.target(case.arch), arch))
    return [case for case in loadable if case.name not in passed or case.plan().kernel == "pipelined"]


def build(folder: Path, record_to_update: Path | None = None) -> bool:
    cases = cases_to_update(record_to_update) if record_to_update else matrix()
    print(f"building {len(cases)} of the matrix's {len(matrix())} kernels", flush=True)
    results = run_cases(cases, folder)
    failures = [result for result in results if result.status != "pass"]
    for result in failures:
        print(result.case.name, result.reason)
    print(f"{len(results) - len(failures)} of {len(results)} kernels built and passed their checks")
    return not failures


def memcheck(folders: list[ResultFolder], processes: int) -> dict[Path, str]:
    """Run the folders again under compute-sanitizer, in batches. Each gets the verdict on its batch."""
    batches = [[folder.path for folder in folders[first::processes]] for first in range(min(processes, len(folders)))]
    runs = [gpu_common.start_under("memcheck", "-m", "tltoolkit", "run", *batch) for batch in batches]
    verdicts: dict[Path, str] = {}
    for batch, process in zip(batches, runs, strict=True):
        log = process.communicate()[0]
        clean = process.returncode == 0 and re.findall(r"ERROR SUMMARY: (\d+) error", log) == ["0"]
        if not clean:
            print(
                f"exit status {process.returncode}", *re.findall("^=====.*|^fail.*", log, re.MULTILINE)[:30], sep="\n"
            )
        verdicts |= dict.fromkeys(batch, "clean" if clean else "not clean")
    return verdicts


def run(folder: Path, record_file: Path, *, updates: bool = False) -> bool:
    folders, processes = find_folders([folder]), len(os.sched_getaffinity(0))
    if updates:
        passed, found = passed_in(record_file), len(folders)
        folders = [each for each in folders if passed.get(each.path.name) != each.evidence.hashes.get(PTX, "")]
        print(f"leaving out {found - len(folders)} of {found} kernels, whose PTX has passed in the record")
        if not folders:
            return True
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers already fill the cores
    records = run_on_gpu(JobKind.RUN, folders, processes=processes)
    card = records[0]["card"]
    loadable = [loadable_as(each.evidence.target, card["arch"]) for each in folders]
    print(f"leaving out {loadable.count(None)} kernels that this {card['arch']} card cannot load")
    folders, records = list(compress(folders, loadable)), list(compress(records, loadable))
    verdicts = memcheck([each for each in folders if str(each.evidence.gemm.shape) in UNDER_MEMCHECK], processes)

    def entry(result: ResultFolder, record: Record) -> Record:
        kept: Record = {key: record.get(key) for key in ("ptx_sha256", "status", "reason", "loaded_as", "seed")}
        return {"name": result.path.name, **kept, "memcheck": verdicts.get(result.path, "not run")}

    entries = [entry(*pair) for pair in zip(folders, records, strict=True)]
    (merge_into if updates else gpu_common.write_record)(record_file, card, entries)
    wrong = [each for each in entries if each["status"] != "pass"]
    for each in wrong:
        print(each["name"], each["reason"])
    clean = list(verdicts.values()).count("clean")
    print(
        f"{len(entries) - len(wrong)} of {len(entries)} kernels are right; {clean} of {len(verdicts)} clean in memcheck"
    )
    return not wrong and clean == len(verdicts)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    building, running = commands.add_parser("build"), commands.add_parser("run")
    for each in (building, running):
        each.add_argument("folder", type=Path)
    building.add_argument("--update", dest="record", type=Path, help="only the pipelined kernels, and those it lacks")
    running.add_argument("record", type=Path)
    running.add_argument("--update", action="store_true", help="only what has not passed in the record; keep the rest")
    options = parser.parse_args()
    updates = options.record is not None if options.command == "build" else options.update
    if updates and not options.record.is_file():
        parser.error(f"{options.record} does not exist, so it cannot be updated")
    if options.command == "build":
        return build(options.folder, options.record)
    return run(options.folder, options.record, updates=updates)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
