"""Time many choices of tiles for the pipelined Hopper kernel. `fit_cost_model.py` fits the cost model to the record.

python scripts/gpu_tiles.py build DIR           on any machine; needs TVM
python scripts/gpu_tiles.py run DIR RECORD      on a Hopper host; needs CuPy
"""

import json
import os
import random
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from statistics import median
from typing import Any

import gpu_common
from real_layers import FITTED, HELD_OUT

import tltoolkit
from tltoolkit.errors import ToolkitError
from tltoolkit.gemm import Gemm
from tltoolkit.isa.layouts import Layout
from tltoolkit.kernels.hopper.cost_model import estimated_cycles
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.kernels.hopper.tuner import candidates
from tltoolkit.site.speed import SUITE_SHAPES
from tltoolkit.tir.compat.building_speed import speed_up_building
from tltoolkit.workers import run_isolated

_FAVOURITES, _MOST_SLOWDOWN = 4, 1.3
_KINDS: list[Callable[[HopperTiles], object]] = [
    lambda tiles: (tiles.consumers, tiles.transposed),
    lambda tiles: (tiles.cluster, tiles.transposed),
    lambda tiles: (tiles.splits > 1, tiles.parts > 1, tiles.transposed),
]
_OPTIONS = ("m", "n", "transposed", "cluster", "splits", "parts")
"""The others follow from these."""
_MOST_SETS = 32


def _any_shape(seed: int) -> Gemm:
    """Real layers have round sides, and B with K contiguous. These need not."""
    rng = random.Random(seed)
    m, n, k = (round(2 ** rng.uniform(low, high)) * 8 for low, high in ((1, 10), (3, 10), (5, 12)))
    return Gemm.parse(f"{m}x{n}x{min(k, 2**37 // (m * n) // 8 * 8)}", out="f16", layout=rng.choice(list(Layout)))


def shapes() -> dict[Gemm, bool]:
    """Each with whether it is held out of the fit: the suite, 20 real layers, and a fifth of the others."""
    held_out = [Gemm.parse(shape, out="f16") for shape in (*SUITE_SHAPES, *HELD_OUT)]
    others = [Gemm.parse(shape, out="f16") for shape in FITTED] + list(map(_any_shape, range(35)))
    return {gemm: number % 5 == 0 for number, gemm in enumerate(others)} | dict.fromkeys(held_out, True)


def worth_timing(gemm: Gemm) -> list[HopperTiles]:
    """The model's favourites, and its best of each kind, so that it can learn where it is wrong."""
    cycles = {tiles: estimated_cycles(gemm, tiles) for tiles in candidates(gemm)}
    ranked = sorted(cycles, key=cycles.__getitem__)
    ranked = [tiles for tiles in ranked if cycles[tiles] <= _MOST_SLOWDOWN * cycles[ranked[0]]]
    best_of_kinds = [tiles for kind in _KINDS for tiles in {kind(each): each for each in reversed(ranked)}.values()]
    return list(dict.fromkeys([*ranked[:_FAVOURITES], *best_of_kinds]))


def _build_one(job: tuple[Gemm, HopperTiles, Path]) -> None:
    from gpu_ladder import pipelined

    from tltoolkit.compiler.generate import generate

    gemm, tiles, folder = job
    kernel = tltoolkit.build(generate(pipelined(gemm, tiles)), "sm_90")
    replace(kernel, cuda="", ptx="").save(folder)  # there are over a thousand to carry to the GPU host


def _name(entry: dict[str, Any], options: dict[str, Any]) -> str:
    return re.sub(r"\W+", "-", f"{entry['shape']} {entry['layout']} {list(options.values())}").rstrip("-")


def build(folder: Path) -> bool:
    """It keeps the kernels that the folder already has, so that a new fit's favourites can join them."""
    index, jobs = [], []
    for gemm, is_held_out in shapes().items():
        choices = {tiles: {key: getattr(tiles, key) for key in _OPTIONS} for tiles in worth_timing(gemm)}
        entry = {"shape": str(gemm.shape), "layout": gemm.layout.value, "held_out": is_held_out}
        index.append(entry | {"tiles": list(choices.values())})
        paths = {tiles: folder / _name(entry, options) for tiles, options in choices.items()}
        jobs += [(gemm, tiles, path) for tiles, path in paths.items() if not path.exists()]
    outcomes = run_isolated(_build_one, jobs, len(os.sched_getaffinity(0)), 600, speed_up_building)
    failures = [f"{jobs[at]}: {outcome}" for at, outcome in outcomes if isinstance(outcome, ToolkitError)]
    (folder / "index.json").write_text(json.dumps(index))
    print(*failures, f"{len(jobs) - len(failures)} kernels for {len(index)} shapes", sep="\n")
    return not failures


def _timed(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    import cupy

    from tltoolkit.gpu import benchmark

    gemm = Gemm.parse(entry["shape"], out="f16", layout=entry["layout"])
    sizes = gemm.a_shape, gemm.b_shape, gemm.c_shape
    count = min(_MOST_SETS, benchmark.buffer_sets(2 * sum(map(prod, sizes))))
    rng = cupy.random.default_rng(0)
    sets = [[rng.standard_normal(size, cupy.float32).astype(cupy.float16) for size in sizes] for _ in range(count)]
    kernels = [tltoolkit.load(folder / _name(entry, options)) for options in entry["tiles"]]
    sides = [[partial(kernel, *each) for each in sets] for kernel in kernels]
    baseline = benchmark.fastest_cublas(gemm, [[array.data.ptr for array in each] for each in sets])
    # A large GEMM is bound by the card's power, and its clock takes some time to follow.
    round_seconds = 0.02 if gemm.products >= 2**34 else 0.004
    seconds = benchmark.time_interleaved([baseline, *sides], rounds=5, round_seconds=round_seconds)
    cublas, *ours = (round(median(each) * 1e6, 2) for each in seconds)
    return entry | {"microseconds": ours, "cublas_microseconds": cublas}


def run(folder: Path, record_file: Path) -> bool:
    from tltoolkit.gpu import cublas, device

    entries = [_timed(entry, folder) for entry in json.loads((folder / "index.json").read_bytes())]
    gpu_common.write_lines(record_file, device.describe_card(), entries, f"cuBLAS {cublas.version()}")
    return True


if __name__ == "__main__":
    gpu_common.main(__doc__, build, run)
