"""Run a built GEMM on the CPU and hold its result against NumPy's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.launch import LaunchPlan
from tltoolkit.findings import Finding
from tltoolkit.gemm import Gemm, fused_reference, reference
from tltoolkit.isa.arrays import Array, numpy_dtype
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
    closeness: str = "exact"
    """What the values were held to."""

    @property
    def findings(self) -> Sequence[Finding]:
        return self.simulation.findings

    @property
    def passed(self) -> bool:
        return not self.findings and not self.wrong

    @property
    def reason(self) -> str:
        problems = [*(f"{each.rule}: {each.message}" for each in self.findings), *filter(None, [self.wrong])]
        clean = f"{self.closeness} on small integers, with no finding in {self.simulation.schedules}"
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
        unit = "in each of A, B and C" if gemm.batch > 1 else "each"
        raise UndecidedError(f"the matrices of {gemm.size} are over the CPU run's limit of 2^27 elements {unit}")
    sample = None if sampled_tiles is None else choose_sample(gemm, sampled_tiles, plan)
    rng = np.random.default_rng(0)
    inputs = [*reference.small_integers(gemm, rng), *fused_reference.small_integers(gemm, rng)]
    run = run_launch_plan(
        module, plan, inputs, options, (lambda launch: sample.clusters[launch.kernel]) if sample else None
    )
    buffers = list(run.buffers.values())[: len(plan.buffers)]
    if not run.finished:
        return GemmRun(run, None, f"{gemm.size}, not to its end", buffers)
    output = buffers[-1]
    is_written = _written(output)
    owed, scope = np.ones(output.shape, np.bool_), f"all of {gemm.size}"
    if sample:
        owed = sample.owed
        scope = f"the first and last blocks of {gemm.size}, which must write {np.count_nonzero(owed)} elements"
    # A block that adds parts of K also reaches beside the sampled tiles, where no part was computed.
    compared = is_written & owed if plan.workspaces else is_written
    differing, is_exact = _differing(gemm, inputs, output, compared)
    wrong = "; ".join(filter(None, (_missing(owed & ~is_written), differing))) or None
    return GemmRun(run, wrong, scope, buffers, fused_reference.closeness(gemm, is_exact=is_exact))


def _missing(is_missing: Array) -> str | None:
    if not (count := np.count_nonzero(is_missing)):
        return None
    first = reference.element_of_c(np.unravel_index(is_missing.argmax(), is_missing.shape))
    return f"{count} elements are wrong because they are never written, the first {first}"


def _differing(gemm: Gemm, inputs: Sequence[Array], output: Array, compared: Array) -> tuple[str | None, bool]:
    """What is wrong among the compared elements, and whether they all had to be exact."""
    count, first, is_exact = 0, None, True
    for matrix in np.ndindex(output.shape[:-2]):
        rows, columns = (np.flatnonzero(compared[matrix].any(axis=axis)) for axis in (1, 0))
        if not len(rows):
            continue
        expected = _expected(gemm, [each if each.ndim == 1 else each[matrix] for each in inputs], rows, columns)
        counts = compared[matrix][np.ix_(rows, columns)]
        with np.errstate(invalid="ignore"):
            found = output[matrix][np.ix_(rows, columns)].astype(np.float64)
            differing = np.argwhere(~(np.abs(found - expected.values) <= expected.bounds) & counts)
        count, is_exact = count + len(differing), is_exact and not np.any(counts & (expected.bounds > 0))
        if len(differing) and not first:
            row, column = differing[0]
            element = reference.element_of_c((*matrix, rows[row], columns[column]))
            first = f"{element} is {found[row, column]:g}, not {expected.values[row, column]:g}"
    return first and f"{count} elements are wrong; {first}", is_exact


def _expected(gemm: Gemm, inputs: Sequence[Array], rows: Array, columns: Array) -> fused_reference.Expected:
    """Some rows and columns of one C, from the inputs of that matrix of the batch."""
    a, b, *further = inputs
    a, b = a.take(rows, axis=0 if gemm.layout.a_k_major else 1), b.take(columns, axis=0 if gemm.layout.b_k_major else 1)
    sums = reference.product(gemm, a, b)
    if not gemm.epilogue:
        return fused_reference.Expected(sums.astype(numpy_dtype(gemm.out.storage)).astype(np.float64), np.zeros(()))
    further = [each[columns] if each.ndim == 1 else each[np.ix_(rows, columns)] for each in further]
    return fused_reference.finish(gemm, sums, further)
