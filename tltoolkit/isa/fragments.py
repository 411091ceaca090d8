"""Fragment layouts: which thread holds which element of a matrix operand.

A is indexed (m, k), B (n, k) and the accumulator (m, n), so that A and B can be treated alike.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from tltoolkit.isa.dtypes import DType


class Digit(NamedTuple):
    """One digit of a thread or value number, and how far each step of it moves in the matrix."""

    extent: int
    rows: int = 0
    cols: int = 0


@dataclass(frozen=True)
class Fragment:
    """A matrix spread over threads. Digits go from least to most significant."""

    thread_digits: tuple[Digit, ...]
    value_digits: tuple[Digit, ...]

    def __post_init__(self) -> None:
        for axis in (1, 2):
            covered = 1
            digits = [digit for digit in self.thread_digits + self.value_digits if digit[axis] and digit.extent > 1]
            for digit in sorted(digits, key=lambda digit: digit[axis]):
                if digit[axis] != covered:
                    raise ValueError(f"{self} skips or repeats elements")
                covered *= digit.extent

    @property
    def threads(self) -> int:
        return prod(digit.extent for digit in self.thread_digits)

    @property
    def values(self) -> int:
        """Elements per thread."""
        return prod(digit.extent for digit in self.value_digits)

    @property
    def shape(self) -> tuple[int, int]:
        row, col = self.position(self.threads - 1, self.values - 1)
        return row + 1, col + 1

    def position(self, thread: Any, value: Any) -> tuple[Any, Any]:
        """Row and column of a thread's `value`-th element. Takes ints, arrays or TIR expressions."""
        row = col = 0
        for number, digits in ((thread, self.thread_digits), (value, self.value_digits)):
            weight = 1
            for digit in digits:
                step = number // weight % digit.extent
                row, col = row + step * digit.rows, col + step * digit.cols
                weight *= digit.extent
        return row, col

    def tiled(self, down: int, across: int = 1) -> "Fragment":
        """The layout of `down` x `across` such fragments held by the same threads, row by row."""
        rows, cols = self.shape
        return Fragment(self.thread_digits, (*self.value_digits, Digit(across, cols=cols), Digit(down, rows=rows)))


def operand_fragment(rows: int, k: int, dtype: DType) -> Fragment:
    """A or B of mma from Turing on: each register is one core matrix, and four lanes share its row."""
    packed = dtype.per_register
    return Fragment(
        (Digit(4, cols=packed), Digit(8, rows=1)),
        (Digit(packed, cols=1), Digit(rows // 8, rows=8), Digit(k // (4 * packed), cols=4 * packed)),
    )


def accumulator_fragment(m: int, n: int) -> Fragment:
    """The accumulator of mma from Turing on, and of wgmma, where each of four warps takes 16 rows."""
    warp_rows = min(m, 16)
    return Fragment(
        (Digit(4, cols=2), Digit(8, rows=1), Digit(m // warp_rows, rows=warp_rows)),
        (Digit(2, cols=1), Digit(warp_rows // 8, rows=8), Digit(n // 8, cols=8)),
    )


def sparse_chunk(bits: int) -> int:
    """Of how many neighbours along K a sparse A keeps half, for elements of so many bits."""
    return {32: 2, 4: 8}.get(bits, 4)


def metadata_fragment(chunks: int, bits: int) -> Fragment:
    """The nibbles that describe the 16 rows of a sparse A, one for each chunk, over the lanes that give them.

    Of each four lanes, one, two or all do. The instruction's selector says which.
    """
    if bits >= 16:
        return Fragment((Digit(chunks // 4, cols=4), Digit(8, rows=1)), (Digit(4, cols=1), Digit(2, rows=8)))
    return Fragment((Digit(2, rows=8), Digit(chunks // 8, cols=8), Digit(8, rows=1)), (Digit(8, cols=1),))


# Volta's m8n8k4 runs four independent products in a warp, one per pair of quads, chosen by lane bits 2 and 3.
# The layouts below place them as the quarters of one 16x16x4 product: bit 2 picks the rows, bit 3 the columns.


def volta_operand_fragment(operand: str, k_major: bool) -> Fragment:
    """A or B of m8n8k4. Each lane holds four elements that are neighbours in memory."""
    quads = (Digit(2, rows=8), Digit(2)) if operand == "a" else (Digit(2), Digit(2, rows=8))
    along_rows, along_k = Digit(4, rows=1), Digit(4, cols=1)
    lanes, values = (along_rows, along_k) if k_major else (along_k, along_rows)
    return Fragment((lanes, *quads, Digit(2, rows=4)), (values,))


def volta_accumulator_fragment(acc: DType) -> Fragment:
    quads = (Digit(2, rows=8), Digit(2, cols=8), Digit(2, rows=4))
    if acc.bits == 16:
        return Fragment((Digit(4, rows=1), *quads), (Digit(8, cols=1),))
    return Fragment(
        (Digit(2, rows=1), Digit(2, cols=2), *quads), (Digit(2, cols=1), Digit(2, rows=2), Digit(2, cols=4))
    )
