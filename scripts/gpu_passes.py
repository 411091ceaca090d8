"""Run the reductions, the wide casts and both sides of each example on a GPU, and write the record.

python scripts/gpu_passes.py build DIR           on any machine; needs TVM
python scripts/gpu_passes.py run DIR RECORD      on a Hopper host; needs CuPy and compute-sanitizer
"""

import json
import re
import runpy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpu_common
import numpy as np
from reductions import MATRIX

import tltoolkit
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.files import sha256, write_atomically
from tltoolkit.isa.archs import loadable_as
from tltoolkit.isa.arrays import Array, numpy_dtype
from tltoolkit.ptx import parse
from tltoolkit.workers import run_isolated

SCRIPTS = Path(__file__).parent
CAST_TYPES = ("float16", "bfloat16", "int8", "float8_e4m3fn", "float8_e5m2")
RUNS = 20
# Python's arguments to run stored trials once each, in one process that a tool can watch.
RUN_ONCE = (
    "-c",
    "import sys, pathlib; sys.path.insert(0, sys.argv[1]); import gpu_passes\n"
    "for path in sys.argv[2:]: gpu_passes.execute(pathlib.Path(path), 1)\n"
    "print('all ran')",
    str(SCRIPTS),
)
# What each example computes, in NumPy.
EXAMPLES: dict[str, Callable[..., Array]] = {
    "tensorize_wmma": np.inner,
    "tensorize_mma": np.inner,
    "tensorize_wgmma": np.inner,
    "proxy_fence": np.inner,
    "extern_fence": lambda values: values[::-1],
    "warp_sync": lambda rows: rows.sum(1),
    "alloc_var": lambda rows: rows.sum(1) + 7,
    "wide_cast": lambda values: values,
    "cp_async_cast": lambda values: np.where(np.arange(128).reshape(32, 4) < 100, values, 0),
}


@dataclass(frozen=True)
class Trial:
    name: str
    side: str
    kernel: tltoolkit.Kernel
    plan: LaunchPlan
    arrays: tuple[Array, ...]
    """The inputs, then the expected output."""


def launch_plan(func: Any, target: str) -> LaunchPlan:
    from tltoolkit.compiler.build import as_module, lower
    from tltoolkit.compiler.host_code import read_launch_plan

    module = as_module(func)
    ((original,), (host,)) = module.functions.values(), lower(module, target).host.functions.values()
    return read_launch_plan(original, host)


def small_data(plan: LaunchPlan, compute: Callable[..., Array], rng: np.random.Generator) -> tuple[Array, ...]:
    inputs = [rng.integers(-7, 8, each.shape) for each in plan.buffers[:-1]]
    arrays = zip((*inputs, compute(*inputs)), plan.buffers, strict=True)
    return tuple(values.astype(numpy_dtype(buffer.dtype)) for values, buffer in arrays)


def wide_cast(source: str, target: str) -> Any:
    from tvm import s_tir, te

    values = te.placeholder((128, 16), source, name="Source")
    cast = te.compute(values.shape, lambda i, j: values[i, j].astype(target), name="Target")
    sch = s_tir.Schedule(te.create_prim_func([values, cast]))
    thread, lane = sch.get_loops(sch.get_sblock("Target"))
    sch.bind(thread, "threadIdx.x")
    sch.vectorize(lane)
    return sch


def trials(rng: np.random.Generator) -> Iterator[Trial]:
    for reduction in MATRIX:
        # racecheck names only the kernel, so each gets a name of its own.
        func = reduction.schedule().mod["main"].with_attr("global_symbol", reduction.name.replace("-", "_"))
        plan, arrays, fixed = launch_plan(func, "sm_90"), reduction.data(rng), tltoolkit.build(func, "sm_90")
        yield Trial(f"reduction-{reduction.name}", "fixed", fixed, plan, arrays)
        if "__syncwarp" in fixed.cuda:
            yield Trial(
                f"reduction-{reduction.name}",
                "faulty",
                tltoolkit.build(func, "sm_90", tir_pipeline="s_tir"),
                plan,
                arrays,
            )
    for source, target in (pair for narrow in CAST_TYPES for pair in (("float32", narrow), (narrow, "float32"))):
        plan = launch_plan(func := wide_cast(source, target), "sm_90")
        yield Trial(
            f"cast-{source}-{target}", "fixed", tltoolkit.build(func, "sm_90"), plan, small_data(plan, np.copy, rng)
        )
    for name, compute in EXAMPLES.items():
        example = runpy.run_path(str(SCRIPTS.parent / "mre" / f"{name}.py"))
        for side, kernel in example["sides"]().items():
            plan = launch_plan(example["subject"], kernel.target)
            yield Trial(f"example-{name}", side, kernel, plan, small_data(plan, compute, rng))


def ends_on_the_cpu(trial: Trial) -> bool:
    from tltoolkit.sim.plans import run_launch_plan

    return run_launch_plan(parse(trial.kernel.ptx), trial.plan, trial.arrays[:-1]).finished


def store(trial: Trial, folder: Path) -> None:
    stored = {
        "may_hang": trial.side == "faulty" and not ends_on_the_cpu(trial),
        "name": trial.name,
        "side": trial.side,
        "target": trial.kernel.target,
        "ptx": trial.kernel.ptx,
        "cubin": trial.kernel.cubin.hex(),
        "plan": trial.plan.to_json(),
        "arrays": [each.tobytes().hex() for each in trial.arrays],
    }
    write_atomically(folder / f"{trial.name}.{trial.side}.json", json.dumps(stored))


def build(folder: Path) -> bool:
    for trial in trials(np.random.default_rng(0)):
        store(trial, folder)
    return True


def execute(path: Path | None, runs: int = RUNS) -> Any:
    """How many runs gave exactly the expected output, or None if it may hang. Without a path, the card."""
    from tltoolkit.gpu import device
    from tltoolkit.gpu.loading import LoadedPlan

    if path is None:
        return device.describe_card()
    stored = json.loads(path.read_text())
    if stored["may_hang"]:
        return None
    plan, native = LaunchPlan.from_json(stored["plan"]), loadable_as(stored["target"], device.card_arch()) == "cubin"
    loaded = LoadedPlan(bytes.fromhex(stored["cubin"]) if native else stored["ptx"].encode(), plan)
    *inputs, expected = (
        np.frombuffer(bytes.fromhex(data), numpy_dtype(buffer.dtype)).reshape(buffer.shape)
        for data, buffer in zip(stored["arrays"], plan.buffers, strict=True)
    )
    return sum(np.array_equal(loaded.run(*inputs), expected) for _ in range(runs))


def racecheck(paths: list[Path]) -> dict[Path, str]:
    log = gpu_common.start_under("racecheck", *RUN_ONCE, *paths).communicate()[0]
    if "all ran" not in log or "RACECHECK SUMMARY" not in log:
        raise RuntimeError(f"racecheck did not finish: {log[-2000:]}")
    flagged = set(re.findall(r"access at (\w+)", log))
    if not flagged and "0 hazards displayed" not in log:
        raise RuntimeError(f"racecheck's report could not be read: {log[-2000:]}")
    kernels = {path: json.loads(path.read_text())["plan"]["launches"][0]["kernel"] for path in paths}
    return {path: "hazards" if kernel in flagged else "clean" for path, kernel in kernels.items()}


def run(folder: Path, record_file: Path) -> bool:
    paths = sorted(folder.glob("*.json"))
    outcomes = dict(run_isolated(execute, [*paths, None], 1, 120))
    races = {
        path: verdict
        for side in ("fixed", "faulty")
        for path, verdict in racecheck(sorted(folder.glob(f"reduction-*.{side}.json"))).items()
    }
    entries = []
    for index, path in enumerate(paths):
        stored, right = json.loads(path.read_text()), outcomes[index]
        if right is None:
            outcome = "not launched: it faults in the CPU run, and can hang a card"
        elif isinstance(right, Exception):
            outcome = f"failed: {right}"
        elif right == RUNS:
            outcome = "right this time" if stored["side"] == "faulty" else "right"
        else:
            outcome = f"wrong in {RUNS - right} of {RUNS} runs"
        summary = {key: stored[key] for key in ("name", "side", "target")} | {"ptx_sha256": sha256(stored["ptx"])}
        entries.append(summary | {"outcome": outcome, "racecheck": races.get(path, "not run")})
    card: Any = outcomes[len(paths)]
    gpu_common.write_record(record_file, card, entries)
    failures = [
        each
        for each in entries
        if each["side"] != "faulty" and (each["outcome"] != "right" or each["racecheck"] == "hazards")
    ]
    print(*failures, f"{len(failures)} of {len(entries)} kernels are wrong though they should be right", sep="\n")
    return not failures


if __name__ == "__main__":
    gpu_common.main(__doc__, build, run)
