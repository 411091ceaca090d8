"""Run a built GEMM on the CPU and hold its result against NumPy's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.findings import Finding
from tltoolkit.gemm import Gemm, reference
from tltoolkit.isa.arrays import Array
from tltoolkit.mre.samples import choose_sample
from tltoolkit.ptx import Module
from tltoolkit.sim.options import DEFAULT_OPTIONS, RunOptions
from tltoolkit.sim.plans import UNWRITTEN, run_launch_plan
from tltoolkit.sim.running import Simulation

MAX_ELEMENTS = 2**27


@dataclass(frozen=True)
class GemmRun:
    simulation: Simulation
    wrong: str | None
    """What is wrong with the values, if anything."""
    scope: str
    """What ran and was compared."""
    buffers: Sequence[Array]

    @property
    def findings(self) -> Sequence[Finding]:
        return self.simulation.findings

    @property
    def passed(self) -> bool:
        return not self.findings and not self.wrong

    @property
    def reason(self) -> str:
        problems = [*(f"{each.rule}: {each.message}" for each in self.findings), *filter(None, [self.wrong])]
        clean = f"exact on small integers, with no finding in {self.simulation.schedules}"
        return f"{self.scope}: {'; '.join(problems) or clean}"


def _written(array: Array) -> Array:
    return np.asarray(array.view(f"u{array.itemsize}") != int.from_bytes([UNWRITTEN] * array.itemsize))


def run_gemm(
    gemm: Gemm,
    module: Module,
    plan: LaunchPlan,
    options: RunOptions = DEFAULT_OPTIONS,
    *,
    sampled_tiles: Mapping[str, Any] | None = None,
) -> GemmRun:
    """With `sampled_tiles`, the kernel's tiles as the evidence records them, only a sample of the clusters runs."""
    if max(prod(each.shape) for each in plan.buffers) > MAX_ELEMENTS:
        raise UndecidedError(f"the matrices of {gemm.shape} are over the CPU run's limit of 2^27 elements each")
    sample = None if sampled_tiles is None else choose_sample(gemm, sampled_tiles, plan)
    a, b = reference.small_integers(gemm, np.random.default_rng(0))
    run = run_launch_plan(
        module, plan, (a, b), options, (lambda launch: sample.clusters[launch.kernel]) if sample else None
    )
    buffers = list(run.buffers.values())[: len(plan.buffers)]
    if not run.finished:
        return GemmRun(run, None, f"{gemm.shape}, not to its end", buffers)
    output = buffers[-1]
    is_written = _written(output)
    owed, scope = np.ones(output.shape, np.bool_), f"all of {gemm.shape}"
    if sample:
        owed = sample.owed
        scope = f"the first and last blocks of {gemm.shape}, which must write {np.count_nonzero(owed)} elements"
    # A block that adds parts of K also reaches beside the sampled tiles, where no part was computed.
    compared = is_written & owed if plan.workspaces else is_written
    problems = (_missing(owed & ~is_written), _differing(gemm, a, b, output, compared))
    return GemmRun(run, "; ".join(filter(None, problems)) or None, scope, buffers)


def _missing(is_missing: Array) -> str | None:
    if not (count := np.count_nonzero(is_missing)):
        return None
    row, column = np.unravel_index(is_missing.argmax(), is_missing.shape)
    return f"{count} elements are wrong because they are never written, the first C[{row}, {column}]"


def _differing(gemm: Gemm, a: Array, b: Array, output: Array, compared: Array) -> str | None:
    rows, columns = np.flatnonzero(compared.any(axis=1)), np.flatnonzero(compared.any(axis=0))
    a, b = a.take(rows, axis=0 if gemm.layout.a_k_major else 1), b.take(columns, axis=0 if gemm.layout.b_k_major else 1)
    expected = reference.product(gemm, a, b).astype(output.dtype).astype(np.float64)
    with np.errstate(invalid="ignore"):
        found = output[np.ix_(rows, columns)].astype(np.float64)
    differing = np.argwhere((found != expected) & compared[np.ix_(rows, columns)])
    if not len(differing):
        return None
    row, column = differing[0]
    first = f"C[{rows[row]}, {columns[column]}] is {found[row, column]:g}, not {expected[row, column]:g}"
    return f"{len(differing)} elements are wrong; {first}"
