"""Experiments for the lesson on the Hopper kernel: build it with chosen options, damage it, and run it on the CPU."""

import textwrap
from dataclasses import dataclass, replace
from functools import cached_property

from tltoolkit.compiler.demonstration import show, show_wrapped
from tltoolkit.compiler.generate import generate_kernel
from tltoolkit.errors import ToolkitError
from tltoolkit.evidence.launch import Launch, LaunchPlan
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath, find_instructions
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.kernels.hopper.tuner import choose_hopper_tiles
from tltoolkit.mre.cpu_gemm import GemmRun, run_gemm
from tltoolkit.ptx import Instruction, Module, find, parse
from tltoolkit.ptx.shortening import shortened
from tltoolkit.sim.options import RunOptions
from tltoolkit.stages.selection import Plan, plan
from tltoolkit.toolchain.nvrtc import compile_cuda
from tltoolkit.toolchain.ptxas import Resources, assemble

HOPPER = parse_arch("sm_90")
_SCHEDULES = 3
_TEXT_WIDTH = 90


def pipelined(gemm: Gemm, tiles: HopperTiles) -> Plan:
    """The plan of the pipelined kernel with these options, whatever the tuner would choose."""
    path = TensorPath.WGMMA
    (instruction,) = (each for each in find_instructions(path, gemm.dtype, gemm.acc) if each.n == tiles.width)
    return replace(plan(gemm, HOPPER, path), instruction=instruction, tiles=tiles)


@dataclass(frozen=True)
class Trial:
    """A GEMM kernel as PTX, with its launch."""

    plan: Plan
    ptx: str
    launch_plan: LaunchPlan

    @classmethod
    def of(cls, chosen: Plan) -> "Trial":
        cuda, launch_plan = generate_kernel(chosen)
        return cls(chosen, compile_cuda(cuda, chosen.target), launch_plan)

    @cached_property
    def module(self) -> Module:
        return parse(self.ptx)

    @property
    def launch(self) -> Launch:
        """That of the kernel that multiplies."""
        return self.launch_plan.launches[0]

    def resources(self) -> Resources:
        return assemble(self.ptx, self.plan.target).resources[self.launch.kernel]

    def without(self, pattern: str, index: int | None = None) -> "Trial":
        """With no instruction that matches, or without the match at `index`. A wait on an mbarrier passes at once."""
        matches = find(self.module, pattern)
        lines = self.ptx.split("\n")
        for each in matches if index is None else [matches[index]]:
            before, _, rest = lines[each.line - 1].partition(each.opcode)
            lines[each.line - 1] = before + _stand_in(each) + rest.partition(";")[2]
        return replace(self, ptx="\n".join(lines))

    def edited(self, old: str, new: str) -> "Trial":
        return replace(self, ptx=self.ptx.replace(old, new))

    def run(self, *, profile: bool = False) -> GemmRun:
        return run_gemm(
            self.plan.gemm, self.module, self.launch_plan, RunOptions(schedules=_SCHEDULES, profile=profile)
        )

    def show_right(self) -> None:
        """Run it. It must give NumPy's values and no finding."""
        run = self.run()
        if not run.passed:
            raise ToolkitError(f"the lesson's kernel is wrong: {run.reason}")
        show_wrapped("Run on the CPU, and compared with NumPy", run.reason)

    def show_fault(self, expected: str) -> None:
        """Run it. It must give a finding whose message holds `expected`."""
        run = self.run()
        finding = next((each for each in run.findings if expected in each.message), None)
        if finding is None:
            raise ToolkitError(f"the lesson's damaged kernel does not give {expected!r}: {run.reason}")
        headline = textwrap.fill(f"{finding.severity} [{finding.rule}]: {finding.message}", _TEXT_WIDTH)
        sites = (f"{each.line:>6} | {shortened(each.text)}" for each in finding.sites)
        show("What the run on the CPU finds", "\n".join([headline, *sites]))


def _stand_in(removed: Instruction) -> str:
    """The loop around a `try_wait` reads its result."""
    result = removed.operands.partition(",")[0]
    return f"setp.eq.u32 {result}, 0, 0;" if "try_wait" in removed.modifiers else ""


def build_with(gemm: Gemm, tiles: HopperTiles) -> Trial:
    return Trial.of(pipelined(gemm, tiles))


def show_choice(shape: str) -> HopperTiles:
    """How the tuner divides a GEMM with f16 results. Clusters and parts of K are named only if it has any."""
    gemm = Gemm.parse(shape, out="f16")
    tiles = choose_hopper_tiles(gemm)
    instruction, (rows, cols) = pipelined(gemm, tiles).instruction, tiles.grid(gemm)
    facts = {
        "tile of C": f"{tiles.m}x{tiles.n}{', transposed' if tiles.transposed else ''}",
        "consumers": f"{tiles.consumers}, with m{instruction.m}n{instruction.n}k{instruction.k}",
        "tiles": rows * cols * tiles.sharers,
        "parts of K": tiles.splits * tiles.parts if tiles.splits * tiles.parts > 1 else None,
        "cluster": f"{tiles.cluster_size} thread blocks" if tiles.cluster_size > 1 else None,
        "evict first": tiles.streamed.upper(),
        "thread blocks": tiles.clusters(gemm) * tiles.cluster_size,
        "waves": tiles.waves(gemm),
    }
    show(f"The tuner's choice for {gemm.shape}", "\n".join(f"{name:<15}{fact}" for name, fact in facts.items() if fact))
    return tiles
