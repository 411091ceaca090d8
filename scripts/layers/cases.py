"""Each layer's kind and sizes."""

from dataclasses import dataclass

from real_layers import BENCHMARKED

from tltoolkit.gemm import Shape
from tltoolkit.site.speed import SUITE_SHAPES


@dataclass(frozen=True)
class Layer:
    kind: str
    sizes: tuple[int, ...]
    """M, N and K. For attention heads, length and width; for a convolution images, channels, side and filters."""
    symbolic: bool = False
    """Whether its kernels are built for any M, or any length."""

    @property
    def name(self) -> str:
        return f"{'symbolic-' * self.symbolic}{self.kind}-{'x'.join(map(str, self.sizes))}"

    @property
    def build(self) -> str:
        """The name of its kernels. One symbolic build serves every size."""
        return f"symbolic-{self.kind}" if self.symbolic else self.name

    @property
    def inputs(self) -> list[tuple[tuple[int, ...], str]]:
        """The shape and type of each."""
        if self.kind == "conv":
            images, channels, side, filters = self.sizes
            shapes: list[tuple[int, ...]] = [
                (images, channels, side, side),
                (filters, channels, 3, 3),
                (1, filters, 1, 1),
            ]
            return [(shape, "float16") for shape in shapes]
        m, n, k = self.sizes
        if self.kind == "q4":
            return [((m, k), "float16"), ((n, k // 8), "uint32"), ((n, k // 32), "float16")]
        special: dict[str, list[tuple[int, ...]]] = {
            "gated": [(m, k), (n, k), (n,), (m, n)],
            "scores": [(m, n, k)] * 2,
            "values": [(m, n, n), (m, n, k)],
        }
        return [(shape, "float16") for shape in special.get(self.kind, [(m, k), (n, k)])]


LAYERS = [
    *(Layer("plain", Shape.parse(shape)) for shape in [*SUITE_SHAPES, *BENCHMARKED]),
    Layer("gated", (2048, 14336, 4096)),
    *(Layer(kind, (32, 2048, 128)) for kind in ("scores", "values")),
    *(Layer("plain", (m, 4096, 4096), symbolic=True) for m in (1, 16, 100, 512, 4096)),
    *(Layer(kind, (32, length, 128), symbolic=True) for kind in ("scores", "values") for length in (1000, 1001)),
    *(Layer("q4", (m, n, 4096)) for m, n in ((16, 4096), (128, 4096), (512, 4096), (2048, 14336))),
    *(Layer("conv", sizes) for sizes in ((32, 64, 56, 64), (32, 128, 28, 128), (32, 256, 14, 256), (2, 320, 64, 320))),
]
