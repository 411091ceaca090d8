"""The elementwise steps that the runner can put between a GEMM's sum and its store.

`kernels/matmul.py` writes them for TVM, and `fused_reference.py` computes them in NumPy.
"""

import re
from enum import StrEnum

from tltoolkit.errors import InputError
from tltoolkit.isa.dtypes import F16, DType

MAX_STEPS = 8
NO_STEPS = "none"


class EpilogueStep(StrEnum):
    BIAS = "bias"
    """Add a value for each column."""
    SCALE = "scale"
    """Multiply by a value for each column."""
    RESIDUAL = "residual"
    """Add a matrix of C's shape."""
    GATE = "gate"
    """Multiply by a matrix of C's shape."""
    RELU = "relu"
    GELU = "gelu"
    """The exact one, by `erf`."""
    SILU = "silu"

    @property
    def adds(self) -> bool:
        return self in (EpilogueStep.BIAS, EpilogueStep.RESIDUAL)

    @property
    def multiplies(self) -> bool:
        return self in (EpilogueStep.SCALE, EpilogueStep.GATE)

    @property
    def has_input(self) -> bool:
        return self.adds or self.multiplies

    @property
    def is_by_column(self) -> bool:
        """Whether its input is one row, which serves every row of every matrix."""
        return self in (EpilogueStep.BIAS, EpilogueStep.SCALE)

    @property
    def is_smooth(self) -> bool:
        """Whether it turns integers into fractions."""
        return self in (EpilogueStep.GELU, EpilogueStep.SILU)


_SPELLINGS = {str(step): step for step in EpilogueStep} | {"swish": EpilogueStep.SILU}


def parse_epilogue(text: str) -> tuple[EpilogueStep, ...]:
    """Read `bias,relu` in any case, also with `+` or spaces between the steps, or `none`."""
    words = re.findall(r"[^\s,+]+", text.lower())
    if words == [NO_STEPS]:
        return ()
    for word in (each for each in words or [text] if each not in _SPELLINGS):
        raise InputError(
            f"{word[:80]!r} is not a step of an epilogue; list some of {', '.join(EpilogueStep)}, such as bias,relu, "
            f"or write {NO_STEPS} alone"
        )
    if len(words) > MAX_STEPS:
        raise InputError(f"an epilogue of {len(words)} steps is too long; the limit is {MAX_STEPS}")
    return tuple(_SPELLINGS[word] for word in words)


def obstacle_to_epilogue(steps: tuple[EpilogueStep, ...], acc: DType, out: DType) -> str | None:
    """Why these steps, which compute in `out`, cannot follow a sum in `acc`, if they cannot."""
    if not steps:
        return None
    if out.is_integer and not acc.is_integer:
        return f"tltoolkit limit: an epilogue computes in the output type, and we do not convert {acc} sums to {out}"
    if out.is_integer and (smooth := [step for step in steps if step.is_smooth]):
        return f"tltoolkit limit: an epilogue computes in the output type, and {smooth[0]} needs f32 or bf16, not {out}"
    if acc.is_integer and out == F16:
        return f"tltoolkit limit: an epilogue computes in the output type, and {acc} sums overflow f16; use f32 or bf16"
    return None
