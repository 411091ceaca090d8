"""From a request to the list of kernels that it means."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import ARCHS, Arch, parse_arch
from tltoolkit.isa.dtypes import INPUT_TYPES
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.isa.layouts import Layout
from tltoolkit.stages.selection import Plan, obstacle, plan, select

DEFAULT_SHAPES = ("16x16x16", "4096x4096x4096")
OneOrMore = str | Sequence[str] | None


@dataclass(frozen=True)
class Case:
    gemm: Gemm
    arch: Arch
    path: TensorPath

    @property
    def name(self) -> str:
        """The name of its result folder."""
        gemm = self.gemm
        return f"{self.arch}-{self.path}-{gemm.dtype}-{gemm.acc}-{gemm.out}-{gemm.layout}-{gemm.shape}"

    @property
    def command(self) -> str:
        gemm = self.gemm
        return (
            f"python -m tltoolkit.mre --arch {self.arch} --path {self.path} --shape {gemm.shape} "
            f"--dtype {gemm.dtype} --acc-dtype {gemm.acc} --out-dtype {gemm.out} --layout {gemm.layout}"
        )

    @property
    def obstacle(self) -> str | None:
        return obstacle(self.gemm, self.arch, self.path)

    def plan(self) -> Plan:
        return plan(self.gemm, self.arch, self.path)

    def selection(self) -> dict[str, Any]:
        """What selection decided, as the evidence records it."""
        chosen, overall = self.plan(), select(self.gemm, self.arch)
        return {
            "instruction": chosen.opcode,
            "kernel": chosen.kernel,
            "why": f"{chosen.kernel} kernel: {chosen.why}",
            "tiles": asdict(chosen.tiles),
            "best_path": overall.winner,
            "other_paths": overall.losers,
        }


def expand(
    archs: Sequence[str] = (),
    shapes: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    acc_dtype: OneOrMore = None,
    out_dtype: OneOrMore = None,
    layout: OneOrMore = None,
    path: OneOrMore = None,
) -> list[Case]:
    """Every combination, once each, from values as people type them. Some may be unsupported."""
    chosen_archs = [arch for text in archs or ["all"] for arch in (ARCHS if _is_all(text) else [parse_arch(text)])]
    types = [each for text in dtypes or ["f16"] for each in (map(str, INPUT_TYPES) if _is_all(text) else [text])]
    layouts = [each for text in _listed(layout) or [Layout.ROW_COL] for each in (Layout if _is_all(text) else [text])]
    sums, outputs = (_listed(each) or (None,) for each in (acc_dtype, out_dtype))
    combinations = product(types, sums, outputs, layouts, shapes or DEFAULT_SHAPES)
    gemms = [Gemm.parse(shape, dtype, acc, out, each) for dtype, acc, out, each, shape in combinations]
    paths = [each.strip().lower() for each in _listed(path) or ["all"]]
    return list(dict.fromkeys(case for arch in chosen_archs for each in paths for case in _cases(gemms, arch, each)))


def _listed(values: OneOrMore) -> Sequence[str]:
    return [values] if isinstance(values, str) else values or []


def _is_all(text: str) -> bool:
    return text.strip().lower() == "all"


def _cases(gemms: list[Gemm], arch: Arch, path: str) -> Iterator[Case]:
    present = [each for each in TensorPath if each.exists_on(arch)]
    if path == "auto":
        # With no winner, the newest path present gives the reason.
        yield from (Case(gemm, arch, select(gemm, arch).winner or present[-1]) for gemm in gemms)
    elif path == "all" or path in list(TensorPath):
        yield from (
            Case(gemm, arch, each) for each in (present if path == "all" else [TensorPath(path)]) for gemm in gemms
        )
    else:
        raise InputError(f"{path!r} is not a path; use one of all, auto, {', '.join(TensorPath)}")
