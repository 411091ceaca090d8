"""Compare a kernel's results with NumPy's."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.gemm import Gemm, fused_reference, reference
from tltoolkit.gpu.loading import LoadedFolder
from tltoolkit.isa.arrays import Array


def validate(folder: ResultFolder) -> dict[str, Any]:
    return validate_program(LoadedFolder(folder), folder.evidence.gemm)


def _trial(program: LoadedFolder, gemm: Gemm, inputs: Sequence[Array], allowed: float) -> reference.Comparison:
    a, b, *further = inputs
    output, sums = program.run(*inputs), reference.product(gemm, a, b)
    if gemm.epilogue:
        return fused_reference.compare(output, fused_reference.finish(gemm, sums, further, allowed))
    return reference.compare(gemm, output, sums, allowed)


def _success(gemm: Gemm, exact: reference.Comparison, random: reference.Comparison) -> str:
    on_integers = f"{fused_reference.closeness(gemm, is_exact=not exact.tolerance)} on integers"
    if gemm.epilogue and random.tolerance:
        return f"{on_integers}, error at most {random.max_error:.2f} of each element's bound on random data"
    return f"{on_integers}, error {random.max_error:.1e} <= {random.tolerance:.1e} on random data"


def validate_program(program: LoadedFolder, gemm: Gemm) -> dict[str, Any]:
    """On small integers, exactly if the epilogue allows that, then on random data, which stays in the buffers."""
    seed = int(np.random.default_rng().integers(2**32))
    rng, trials = np.random.default_rng(seed), {}
    try:
        for name, draw, draw_further, allowed in (
            ("exact", reference.small_integers, fused_reference.small_integers, 0.0),
            ("random", reference.random_inputs, fused_reference.random_inputs, reference.tolerance(gemm)),
        ):
            trials[name] = _trial(program, gemm, [*draw(gemm, rng), *draw_further(gemm, rng)], allowed)
    except MemoryError:
        raise UndecidedError("this host has too little memory for the float64 reference") from None
    problems = [
        f"{trial.wrong} wrong on {name} data ({trial.first_wrong})" for name, trial in trials.items() if trial.wrong
    ]
    verdict = "; ".join(problems) or _success(gemm, **trials)
    return {
        "status": "fail" if problems else "pass",
        "reason": f"{verdict}; {program.provenance}",
        "loaded_as": program.loaded_as,
        "seed": seed,
        **{name: asdict(trial) for name, trial in trials.items()},
    }
