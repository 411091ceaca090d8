"""The problem to solve: C[M, N] = A[M, K] B[K, N], with C row-major."""

import re
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from tltoolkit.errors import InputError
from tltoolkit.gemm.access import Access, Fused, Storage
from tltoolkit.isa.dtypes import ACCUMULATOR_TYPES, F16, F32, INPUT_TYPES, OUTPUT_TYPES, S32, DType, parse_dtype
from tltoolkit.isa.layouts import Layout

MAX_EXTENT = 2**30
MAX_ELEMENTS = 2**36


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
        cls, shape: str, dtype: str = "f16", acc: str | None = None, out: str | None = None, layout: str = "row.col"
    ) -> "Gemm":
        """Read a spec as people type it. It accumulates in 32 bits, and stores what it accumulated, by default."""
        inputs = parse_dtype(dtype, INPUT_TYPES, "input")
        wide = S32 if inputs.is_integer else F32
        accumulator = wide if acc is None else parse_dtype(acc, ACCUMULATOR_TYPES, "accumulator")
        output = accumulator if out is None else parse_dtype(out, OUTPUT_TYPES, "output")
        return cls(Shape.parse(shape), inputs, accumulator, output, Layout.parse(layout))

    @classmethod
    def from_json(cls, spec: dict[str, Any]) -> "Gemm":
        shape = "x".join(map(str, spec["shape"]))
        return cls.parse(shape, spec["dtype"], spec["acc_dtype"], spec["out_dtype"], spec["layout"])

    def to_json(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "acc_dtype": self.acc.name,
            "out_dtype": self.out.name,
            "layout": self.layout.value,
        }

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

    @property
    def products(self) -> int:
        return self.batch * prod(self.shape)

    @property
    def access(self) -> tuple[Access, ...]:
        """To A, B and C."""
        shapes = (self.a_shape, self.b_shape, self.c_shape)
        return self.found or tuple(Access(Storage.STRIDED, cols) for _, cols in shapes)
