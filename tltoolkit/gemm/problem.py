"""The problem to solve: C[M, N] = A[M, K] B[K, N], with C row-major, for each of a batch, then an epilogue."""

import re
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from tltoolkit.errors import InputError
from tltoolkit.gemm.access import Access, Fused, Storage
from tltoolkit.gemm.epilogue import NO_STEPS, EpilogueStep, parse_epilogue
from tltoolkit.isa.dtypes import ACCUMULATOR_TYPES, F16, F32, INPUT_TYPES, OUTPUT_TYPES, S32, DType, parse_dtype
from tltoolkit.isa.layouts import Layout

MAX_EXTENT = 2**30
MAX_ELEMENTS = 2**36
MAX_BATCH = 2**16
"""Of a GEMM that the runner builds."""


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @classmethod
    def parse(cls, text: str) -> "Shape":
        """Read `16x32x64` (also with `X`, a multiplication sign or commas), or `16` for a cube."""
        parts = re.split(r"\s*[xX\u00d7,*]\s*", text.strip())
        if len(parts) not in (1, 3) or not all(re.fullmatch(r"-?[0-9]{1,30}", part) for part in parts):
            raise InputError(f"{text[:80]!r} is not a shape; write MxNxK, such as 128x256x64, or one number for a cube")
        return cls(*map(int, parts * (3 // len(parts))))


class GemmBuffer(NamedTuple):
    """A dense row-major parameter of the runner's function."""

    name: str
    shape: tuple[int, ...]
    dtype: DType


def parse_count(text: str, most: int, what: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,30}", text.strip()) or not 1 <= int(text) <= most:
        raise InputError(f"{what} must be a whole number from 1 to {most}, not {text[:80]!r}")
    return int(text)


@dataclass(frozen=True)
class Gemm:
    """A matrix multiply, apart from any hardware."""

    shape: Shape
    dtype: DType = F16
    acc: DType = F32
    out: DType = F32
    layout: Layout = Layout.ROW_COL
    batch: int = 1
    fused: Fused | None = None
    found: tuple[Access, Access, Access] | None = None
    """How A, B and C lie in a user's function. None for dense matrices."""
    epilogue: tuple[EpilogueStep, ...] = ()
    """The runner's own steps, of which `fused` is the summary. A user's function has only the summary."""

    def __post_init__(self) -> None:
        m, n, k = self.shape
        if min(self.shape) < 1:
            raise InputError(f"shape {self.shape} is empty; M, N and K must each be at least 1")
        if max(self.shape) > MAX_EXTENT or max(m * n, m * k, n * k) > MAX_ELEMENTS:
            raise InputError(
                f"shape {self.shape} is too large; the limits are 2^30 per side and 2^36 elements a matrix"
            )

    @classmethod
    def parse(
        cls,
        shape: str,
        dtype: str = "f16",
        acc: str | None = None,
        out: str | None = None,
        layout: str = "row.col",
        batch: str = "1",
        epilogue: str = NO_STEPS,
    ) -> "Gemm":
        """Read a spec as people type it. It accumulates in 32 bits, and stores what it accumulated, by default."""
        inputs = parse_dtype(dtype, INPUT_TYPES, "input")
        wide = S32 if inputs.is_integer else F32
        accumulator = wide if acc is None else parse_dtype(acc, ACCUMULATOR_TYPES, "accumulator")
        output = accumulator if out is None else parse_dtype(out, OUTPUT_TYPES, "output")
        count = parse_count(batch, MAX_BATCH, "the batch")
        gemm = cls(Shape.parse(shape), inputs, accumulator, output, Layout.parse(layout), count)
        if max(prod(each.shape) for each in gemm.buffers) > MAX_ELEMENTS:
            raise InputError(f"a batch of {count} of {gemm.shape} is too large; A, B and C may have 2^36 elements each")
        return gemm.with_epilogue(parse_epilogue(epilogue))

    def with_epilogue(self, steps: tuple[EpilogueStep, ...]) -> "Gemm":
        """The sum is rounded to the output type, which the steps and their inputs have too.

        Like a Relax model, the function declares its sum in a 16-bit output type if that holds A and B exactly. The
        kernel still sums in `acc`, but may then keep its results two to a register.
        """
        holds_factors = self.dtype == self.out or (self.dtype.bits == 8 and not self.dtype.is_integer)
        sums = self.out if self.out.bits == 16 and holds_factors else self.acc
        input_bytes = sum(step.has_input for step in steps) * self.out.bytes
        return replace(self, epilogue=steps, fused=Fused(sums, input_bytes) if steps else None)

    @classmethod
    def from_json(cls, spec: dict[str, Any]) -> "Gemm":
        shape = "x".join(map(str, spec["shape"]))
        batch, epilogue = str(spec.get("batch", 1)), ",".join(spec.get("epilogue", [NO_STEPS]))
        return cls.parse(shape, spec["dtype"], spec["acc_dtype"], spec["out_dtype"], spec["layout"], batch, epilogue)

    def to_json(self) -> dict[str, Any]:
        """`batch` and `epilogue` stand only where there is one."""
        return {
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "acc_dtype": self.acc.name,
            "out_dtype": self.out.name,
            "layout": self.layout.value,
            **({"batch": self.batch} if self.batch > 1 else {}),
            **({"epilogue": list(map(str, self.epilogue))} if self.epilogue else {}),
        }

    @property
    def size(self) -> str:
        """In words: `16x16x16`, or `a batch of 4 of 16x16x16`."""
        return f"a batch of {self.batch} of {self.shape}" if self.batch > 1 else str(self.shape)

    @property
    def a_shape(self) -> tuple[int, int]:
        """Rows and columns of A as it is stored."""
        m, _, k = self.shape
        return (m, k) if self.layout.a_k_major else (k, m)

    @property
    def b_shape(self) -> tuple[int, int]:
        """Rows and columns of B as it is stored."""
        _, n, k = self.shape
        return (n, k) if self.layout.b_k_major else (k, n)

    @property
    def c_shape(self) -> tuple[int, int]:
        return self.shape.m, self.shape.n

    def stacked(self, matrix: tuple[int, int]) -> tuple[int, ...]:
        """The shape of a buffer with one such matrix for each of the batch. A batch of one has no axis."""
        return (self.batch, *matrix) if self.batch > 1 else matrix

    @property
    def steps_with_inputs(self) -> list[EpilogueStep]:
        return [step for step in self.epilogue if step.has_input]

    @property
    def further_inputs(self) -> list[GemmBuffer]:
        """Each is named after its step: `bias`, and if that comes again, `bias2`."""
        steps, inputs = self.steps_with_inputs, []
        for at, step in enumerate(steps):
            name = f"{step}{steps[: at + 1].count(step)}" if step in steps[:at] else str(step)
            inputs.append(
                GemmBuffer(name, (self.shape.n,) if step.is_by_column else self.stacked(self.c_shape), self.out)
            )
        return inputs

    @property
    def buffers(self) -> list[GemmBuffer]:
        """A, B, the further inputs and C."""
        return [
            GemmBuffer("A", self.stacked(self.a_shape), self.dtype),
            GemmBuffer("B", self.stacked(self.b_shape), self.dtype),
            *self.further_inputs,
            GemmBuffer("C", self.stacked(self.c_shape), self.out),
        ]

    @property
    def products(self) -> int:
        return self.batch * prod(self.shape)

    @property
    def access(self) -> tuple[Access, ...]:
        """To A, B and C."""
        shapes = (self.a_shape, self.b_shape, self.c_shape)
        return self.found or tuple(Access(Storage.STRIDED, cols) for _, cols in shapes)
