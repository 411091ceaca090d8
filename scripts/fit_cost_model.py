"""Fit the pipelined Hopper kernel's cost model to `gpu_records/tiles.jsonl`, and write its constants into the package.

The tuner only compares choices for one shape, so a shape's common error counts for little. Shapes that the record marks
as held out take no part in the fit, and show how well it carries over.

The record has each shape twice, with the favourites of two different sets of constants. Each entry is compared within
itself.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tltoolkit.files import json_text
from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.cost_model import CONSTANTS_FILE, Constants, estimated_cycles
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.kernels.hopper.tuner import completed

RECORD = Path(__file__).parents[1] / "gpu_records" / "tiles.jsonl"
START = Constants(
    *(2000, 150, 1.2, 1.5, 2.4, 0.8, 0.8, 0.012, 0.5, 0.01, 400, 4.3e-4, 4.1e-4, 3e-4, 0.5, 0.01),
    *(500, 700, 0.06, 1200, 10, 1e-3, 1.1, 0.1, 0.3, 1e-4, 0.5, 4, 5, 8),
)
"""Rough guesses. The fit is drawn weakly towards them, so that none runs away."""
_CYCLES_PER_MICROSECOND = 1755
_COMMON_ERROR_WEIGHT, _PULL_TO_START, _OUTLIER = 0.15, 0.02, 0.05
_ITERATIONS, _STEP = 40, 1e-4

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Timings:
    gemm: Gemm
    choices: list[HopperTiles]
    microseconds: Vector
    held_out: bool

    def estimates(self, constants: Constants) -> Vector:
        return np.array([estimated_cycles(self.gemm, each, constants) for each in self.choices])


def read_record() -> list[Timings]:
    header, *entries = map(json.loads, RECORD.read_text().splitlines())

    def timings(entry: dict[str, Any]) -> Timings:
        gemm = Gemm.parse(entry["shape"], out="f16", layout=entry["layout"])
        common = {"stages": 0, "multiprocessors": header["card"]["multiprocessors"]}
        bare = (HopperTiles(**each | common | {"cluster": tuple(each["cluster"])}) for each in entry["tiles"])
        return Timings(gemm, [completed(gemm, x) for x in bare], np.array(entry["microseconds"]), entry["held_out"])

    return list(map(timings, entries))


def _residuals(logs: Vector, shapes: list[Timings]) -> Vector:
    constants, errors = Constants(*np.exp(logs).tolist()), []
    for each in shapes:
        error = np.log(each.estimates(constants) / _CYCLES_PER_MICROSECOND / each.microseconds)
        errors.append(error - (1 - _COMMON_ERROR_WEIGHT) * error.mean())
    # Beyond the size of an outlier, an error counts in proportion and not by its square.
    robust = (joined := np.concatenate(errors)) / (1 + (joined / _OUTLIER) ** 2) ** 0.25
    return np.concatenate([robust, _PULL_TO_START * (logs - np.log(START))])


def fit(shapes: list[Timings]) -> Constants:
    """Levenberg-Marquardt on the logarithms, which keeps each constant positive."""
    logs, damping = np.log(START), 0.01
    for _ in range(_ITERATIONS):
        now = _residuals(logs, shapes)
        slopes = np.array([(_residuals(logs + _STEP * unit, shapes) - now) / _STEP for unit in np.eye(len(logs))])
        tried = logs - np.linalg.solve(slopes @ slopes.T + damping * np.eye(len(logs)), slopes @ now)
        is_better = np.square(_residuals(tried, shapes)).sum() < np.square(now).sum()
        logs, damping = (tried, damping / 3) if is_better else (logs, damping * 5)
    return Constants(*(float(f"{each:.4g}") for each in np.exp(logs)))


def quality(shapes: list[Timings], constants: Constants) -> dict[str, Any]:
    """How much slower the model's choice is than the fastest that was timed."""
    slowdowns = [x.microseconds[x.estimates(constants).argmin()] / x.microseconds.min() for x in shapes]
    return {
        "shapes": len({each.gemm for each in shapes}),
        "timings": sum(len(each.choices) for each in shapes),
        "mean_slowdown": round(geometric_mean(slowdowns), 3),
        "worst_slowdown": round(float(max(slowdowns)), 3),
    }


def qualities(constants: Constants) -> dict[str, Any]:
    shapes = read_record()
    groups = {"fitted": [x for x in shapes if not x.held_out], "held_out": [x for x in shapes if x.held_out]}
    return {name: quality(group, constants) for name, group in groups.items()}


if __name__ == "__main__":
    fitted = fit([each for each in read_record() if not each.held_out])
    CONSTANTS_FILE.write_text(text := json_text({"constants": fitted._asdict(), **qualities(fitted)}))
    print(text)
