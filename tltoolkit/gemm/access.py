"""What tuning needs to know of a user's function beyond its shape: how its matrices lie, and what follows the sum."""

from dataclasses import dataclass
from enum import Enum, auto

from tltoolkit.isa.dtypes import DType

GATHERED_LANES = 4
"""Neighbours that a thread loads one by one. They share most of their index arithmetic, and their store."""


class Storage(Enum):
    STRIDED = auto()
    """Rows at equal distances, which TMA can walk."""
    GATHERED = auto()
    """Each run is somewhere in memory, or zero, as in the padded input of a convolution with channels last."""
    COMPUTED = auto()
    """Each element takes arithmetic, as a 4-bit weight does, or a load of its own."""


@dataclass(frozen=True)
class Access:
    """How a kernel can reach A, B or C."""

    storage: Storage
    alignment: int
    """Each row consists of aligned runs of this many elements. For a dense matrix it is the length of a row."""


@dataclass(frozen=True)
class Fused:
    """Elementwise work between the sum and the store, other than one cast."""

    sums: DType
    """The type in which it takes the sums."""
    input_bytes: int
    """What it loads for each element of C."""
