"""From a request to the list of kernels that it means."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm
from tltoolkit.gemm.epilogue import NO_STEPS, obstacle_to_epilogue
from tltoolkit.gemm.problem import parse_count
from tltoolkit.isa.archs import ARCHS, Arch, parse_arch
from tltoolkit.isa.dtypes import INPUT_TYPES
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.isa.layouts import Layout
from tltoolkit.kernels.hopper.tiles import MULTIPROCESSORS
from tltoolkit.sim.options import MOST_MULTIPROCESSORS
from tltoolkit.stages.selection import Plan, obstacle, plan, select

DEFAULT_SHAPES = ("16x16x16", "4096x4096x4096")
OneOrMore = str | Sequence[str] | None


@dataclass(frozen=True)
class Case:
    gemm: Gemm
    arch: Arch
    path: TensorPath
    multiprocessors: int | None = None
    """Of the card that a pipelined kernel is planned for, unless that is the usual one."""

    @property
    def name(self) -> str:
        """The name of its result folder."""
        gemm = self.gemm
        plain = f"{self.arch}-{self.path}-{gemm.dtype}-{gemm.acc}-{gemm.out}-{gemm.layout}-{gemm.shape}"
        batch = f"batch{gemm.batch}" if gemm.batch > 1 else ""
        card = f"mp{self.multiprocessors}" if self.multiprocessors else ""
        return "-".join(filter(None, (plain, batch, "_".join(gemm.epilogue), card)))

    @property
    def command(self) -> str:
        gemm = self.gemm
        return (
            f"python -m tltoolkit.mre --arch {self.arch} --path {self.path} --shape {gemm.shape} "
            f"--dtype {gemm.dtype} --acc-dtype {gemm.acc} --out-dtype {gemm.out} --layout {gemm.layout}"
            + (f" --batch {gemm.batch}" if gemm.batch > 1 else "")
            + (f" --epilogue {','.join(gemm.epilogue)}" if gemm.epilogue else "")
            + (f" --multiprocessors {self.multiprocessors}" if self.multiprocessors else "")
        )

    @property
    def obstacle(self) -> str | None:
        gemm = self.gemm
        return obstacle(gemm, self.arch, self.path) or obstacle_to_epilogue(gemm.epilogue, gemm.acc, gemm.out)

    def plan(self) -> Plan:
        return plan(self.gemm, self.arch, self.path, multiprocessors=self.multiprocessors)

    def on_card(self, multiprocessors: int) -> "Case":
        """Only the pipelined kernel depends on the card, so any other case stays as it is."""
        if multiprocessors == MULTIPROCESSORS or self.obstacle or self.plan().kernel != "pipelined":
            return self
        return replace(self, multiprocessors=multiprocessors)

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


def problem_in_words(gemm: Gemm, multiprocessors: int | None) -> str:
    """The shape, and what goes beyond a plain GEMM: `64x64x64 (a batch of 2, bias + relu)`."""
    parts = (
        f"a batch of {gemm.batch}" if gemm.batch > 1 else "",
        " + ".join(gemm.epilogue),
        f"for {multiprocessors} multiprocessors" if multiprocessors else "",
    )
    return f"{gemm.shape} ({', '.join(filter(None, parts))})" if any(parts) else str(gemm.shape)


def expand(
    archs: Sequence[str] = (),
    shapes: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    acc_dtype: OneOrMore = None,
    out_dtype: OneOrMore = None,
    layout: OneOrMore = None,
    path: OneOrMore = None,
    batch: OneOrMore = None,
    epilogue: OneOrMore = None,
    multiprocessors: OneOrMore = None,
) -> list[Case]:
    """Every combination, once each, from values as people type them. Some may be unsupported."""
    chosen_archs = [arch for text in archs or ["all"] for arch in (ARCHS if _is_all(text) else [parse_arch(text)])]
    types = [each for text in dtypes or ["f16"] for each in (map(str, INPUT_TYPES) if _is_all(text) else [text])]
    layouts = [each for text in _listed(layout) or [Layout.ROW_COL] for each in (Layout if _is_all(text) else [text])]
    sums, outputs = (_listed(each) or (None,) for each in (acc_dtype, out_dtype))
    batches, epilogues = _listed(batch) or ["1"], _listed(epilogue) or [NO_STEPS]
    combinations = product(types, sums, outputs, layouts, shapes or DEFAULT_SHAPES, batches, epilogues)
    gemms = [
        Gemm.parse(shape, dtype, acc, out, order, count, steps)
        for dtype, acc, out, order, shape, count, steps in combinations
    ]
    cards = [parse_count(each, MOST_MULTIPROCESSORS, "multiprocessors") for each in _listed(multiprocessors)]
    paths = [each.strip().lower() for each in _listed(path) or ["all"]]
    cases = (case for arch in chosen_archs for each in paths for case in _cases(gemms, arch, each))
    return list(dict.fromkeys(case.on_card(each) for case in cases for each in cards or [MULTIPROCESSORS]))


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
