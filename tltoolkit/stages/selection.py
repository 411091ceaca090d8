"""Choose a path and an instruction for a GEMM, and say why each other path lost."""

# %% [markdown]
# # Selection
#
# PTX has three families of Tensor Core instructions that we can build a matmul (a GEMM) from. We call them *paths*.
#
# | Path | Issued by | Takes its operands from | On |
# | --- | --- | --- | --- |
# | [`wmma`](tensorize_wmma.md) | A warp | Registers, in a layout that is hidden from the kernel | sm_70 and later |
# | [`mma`](tensorize_mma.md) (`mma.sync`) | A warp | Registers, in a documented layout | sm_70 and later |
# | [`wgmma`](tensorize_wgmma.md) | Four warps | Shared memory, asynchronously | sm_90a only |
#
# Each path has several instructions, and which of them exist depends on the GPU and on the type of the numbers. When
# you write a *schedule* in TVM, the steps that reshape a matmul's loops for the GPU, you [name the instruction
# yourself][tensorize]. If the GPU lacks it, you find out only when [ptxas refuses the result](../statements.md). This
# stage makes the choice first, from a table of the hardware, and gives a reason for every path that it does not take.
#
# [tensorize]: tvm:python/tvm/s_tir/schedule/schedule.py#L2964 "def tensorize("
#
# The stage is given an architecture and a GEMM: its shape M x N x K, its layout and its types. It answers with an
# instruction and one of two kinds of kernel. A *tensorized* kernel is the matmul's own loops, tiled by a TVM schedule.
# The *pipelined* kernel is [written for Hopper (sm_90) alone](../lessons/hopper.md), and fetches its tiles with TMA,
# Hopper's copy engine.
#
# <!-- generated: figure: decision tree -->

# %% [markdown]
# ## Five examples
#
# Each example shows what the stage chose, why it is that kind of kernel, and why each other path lost.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_wrapped
    from tltoolkit.gemm import Gemm
    from tltoolkit.isa.archs import parse_arch
    from tltoolkit.stages import selection as stage

    for spelling, example in (
        ("sm_89", Gemm.parse("4096")),
        ("sm_90", Gemm.parse("4096")),
        ("sm_90", Gemm.parse("4096x4096x4095")),
        ("sm_90", Gemm.parse("16")),
        ("sm_80", Gemm.parse("4096", "e4m3")),
    ):
        selection, lines = stage.select(example, parse_arch(spelling)), []
        if selection.winner:
            chosen = stage.plan(example, parse_arch(spelling), selection.winner)
            lines += [f"chose {chosen.opcode}", f"in a {chosen.kernel} kernel: {chosen.why}"]
        lines += [f"not {loser}: {verdict}" for loser, verdict in selection.losers.items()]
        show_wrapped(f"on {spelling}, {example.shape} of {example.dtype}", *lines)

# %% [markdown]
# Compare the three on sm_90. A large GEMM gets wgmma and the pipelined kernel. With K one smaller, TMA cannot fetch the
# rows, so the instruction is still wgmma but the kernel is the tensorized one. A tiny GEMM goes back to `mma.sync`. In
# the last example no path is left, and the reasons say which GPU would do.
#
# ## The proof
#
# `path = "auto"` asks this stage to choose. On Turing (sm_75) it takes the deepest `mma.sync` that Turing has:
#
# ```claim
# arch = "sm_75"
# path = "auto"
# expect = ["mma.sync.m16n8k8"]
# ```
#
# A path that the GPU lacks is refused before anything is compiled, with the target that it needs:
#
# ```claim
# arch = "sm_89"
# path = "wgmma"
# rejected = "wgmma needs sm_90a"
# ```
#
# A later GPU need not have more. Blackwell (sm_100 and sm_120) has no wgmma, so it is back on `mma.sync`:
#
# ```claim
# arch = "sm_120"
# path = "auto"
# expect = ["mma.sync.m16n8k16"]
# ```
#
# ## The code
#
# The hardware's facts are in `isa/`, and this module only asks questions of them. It does not import TVM.

# %%
from dataclasses import dataclass

from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import Arch, parse_arch, targets_with
from tltoolkit.isa.dtypes import F16, TF32
from tltoolkit.isa.instructions import TensorInstruction, TensorPath, find_instructions
from tltoolkit.isa.layouts import Layout
from tltoolkit.kernels.hopper.tiles import MULTIPROCESSORS, HopperTiles
from tltoolkit.kernels.hopper.tuner import WIDEST_S8_IN_TVM, choose_hopper_tiles, obstacle_to_pipelining
from tltoolkit.kernels.tiles import Tiles, choose_tiles, needs_transpose
from tltoolkit.sim.options import MOST_MULTIPROCESSORS

# %% [markdown]
# ### What rules a path out
#
# A reason starts with "hardware limit" or "tltoolkit limit", because the remedies differ. The first needs another GPU
# or another type, and the second only code that we have not written. One of the second kind is tf32 on WMMA, for which
# [TVM has no fragment type][types].
#
# [types]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1649 "supported_wmma_input_dtype"
#
# Shape and layout never rule a path out. A shape that is no multiple of the tile is padded with zeros in shared memory.
# An operand that lies the wrong way round for the instruction is transposed on its way there.


# %%
def obstacle(gemm: Gemm, arch: Arch, path: TensorPath) -> str | None:
    """Why `path` cannot build this GEMM, or None if it can."""
    if not path.exists_on(arch):
        return f"hardware limit: {path} needs {targets_with(path.needs)}"
    shapes = find_instructions(path, gemm.dtype, gemm.acc)
    if not shapes:
        return f"hardware limit: no {path} instruction multiplies {gemm.dtype} into {gemm.acc}"
    if not any(each.exists_on(arch) for each in shapes):
        return f"hardware limit: {path} on {gemm.dtype} needs {targets_with(*(each.needs for each in shapes))}"
    if path is TensorPath.WMMA and gemm.dtype == TF32:
        return "tltoolkit limit: wmma takes tf32, but TVM's codegen cannot declare such a fragment"
    if gemm.acc == F16 and gemm.dtype != F16:
        return f"tltoolkit limit: {path} can accumulate {gemm.dtype} in f16, but we build it with f32 only"
    if gemm.out.is_integer != gemm.acc.is_integer and not gemm.fused:
        return f"tltoolkit limit: we do not convert {gemm.acc} sums to {gemm.out}"
    return None


# %% [markdown]
# ### Which instruction, and which kernel
#
# Within a path we take the instruction with the largest K, since it does the most work each time it is issued. Among
# equals we take the one that is closest to square. wgmma comes in widths from 8 to 256 columns, so there we choose the
# tile first and take the instruction that is as wide.
#
# On the wgmma path a large GEMM gets the pipelined kernel if TMA can fetch its operands. Everything else gets a
# tensorized kernel. The result is a `Plan`, from which the later stages build the kernel.


# %%
@dataclass(frozen=True)
class Plan:
    """Everything that decides a kernel."""

    gemm: Gemm
    arch: Arch
    instruction: TensorInstruction
    tiles: Tiles | HopperTiles
    why: str
    """Why the kernel is tensorized or pipelined, in words that can follow "A tensorized kernel:"."""

    @property
    def path(self) -> TensorPath:
        return self.instruction.path

    @property
    def target(self) -> str:
        return self.path.target(self.arch)

    @property
    def kernel(self) -> str:
        return "pipelined" if isinstance(self.tiles, HopperTiles) else "tensorized"

    @property
    def writes_before_async_access(self) -> bool:
        """Whether threads write shared memory that wgmma or TMA then reads, which takes a proxy fence."""
        return self.tiles.tma_store if isinstance(self.tiles, HopperTiles) else self.path is TensorPath.WGMMA

    @property
    def opcode(self) -> str:
        """The exact PTX opcode that the kernel will multiply with."""
        given = (self.gemm.layout.a_k_major, self.gemm.layout.b_k_major)
        in_shared = (k_major or needs_transpose(self.instruction, k_major) for k_major in given)
        return self.instruction.opcode(Layout.of(*in_shared))


def require_multiprocessors(count: int | None) -> int | None:
    if count is not None and (type(count) is not int or not 1 <= count <= MOST_MULTIPROCESSORS):
        raise InputError(f"multiprocessors must be a whole number from 1 to {MOST_MULTIPROCESSORS}, not {count!r}")
    return count


def plan(
    gemm: Gemm,
    arch: Arch,
    path: TensorPath,
    *,
    may_pipeline: bool = True,
    multiprocessors: int | None = None,
    has_parts: bool = True,
) -> Plan:
    """Plan a kernel on a given path. Raises InputError, with the obstacle, if there is one.

    `multiprocessors` and `has_parts` matter only to the pipelined kernel. They say how many multiprocessors the card
    has, and whether blocks may divide K among them and add up their parts in a workspace in global memory.
    """
    if reason := obstacle(gemm, arch, path):
        raise InputError(f"cannot build {gemm.dtype} on {arch} with {path}: {reason}")
    shapes = [each for each in find_instructions(path, gemm.dtype, gemm.acc) if each.exists_on(arch)]
    instruction = max(shapes, key=lambda each: (each.k, min(each.m, each.n)))
    if path is not TensorPath.WGMMA:
        why = f"the matmul's loops are cut into tiles, and the innermost loops are replaced by {path} instructions"
        return Plan(gemm, arch, instruction, choose_tiles(gemm, arch, instruction), why)
    by_width = {each.n: each for each in shapes}
    if reason := obstacle_to_pipelining(gemm) if may_pipeline else "the caller ruled it out":
        tiles = choose_tiles(gemm, arch, instruction)
        return Plan(gemm, arch, by_width[tiles.block.n], tiles, f"the pipelined kernel is not used, because {reason}")
    hopper = choose_hopper_tiles(gemm, multiprocessors or MULTIPROCESSORS, has_parts=has_parts)
    width = hopper.width // 2 if gemm.dtype.is_integer and hopper.width > WIDEST_S8_IN_TVM else hopper.width
    why = "the GEMM is large enough to gain from loading tiles ahead of the multiplies, and TMA can fetch both operands"
    return Plan(gemm, arch, by_width[width], hopper, why)


# %% [markdown]
# ### Which path
#
# The newest path that can build the GEMM wins, with one exception. A wgmma always computes 64 rows. If M is less than
# that, and the GEMM does not get the pipelined kernel either, `mma.sync` wastes less work on padding.

# %%
_ADVANTAGE = {
    TensorPath.WGMMA: "it would work, but only wgmma reaches the full speed of Hopper's Tensor Cores",
    TensorPath.MMA: "it would work, but mma.sync lets the kernel choose how operands are loaded into registers",
}


@dataclass(frozen=True)
class Selection:
    winner: TensorPath | None
    losers: dict[TensorPath, str]
    """Why each other path was not chosen."""


def select(gemm: Gemm, arch: Arch) -> Selection:
    losers = {path: reason for path in TensorPath if (reason := obstacle(gemm, arch, path))}
    if not losers.keys() & {TensorPath.WGMMA, TensorPath.MMA} and obstacle_to_pipelining(gemm):
        if gemm.shape.m < (rows := find_instructions(TensorPath.WGMMA, gemm.dtype, gemm.acc)[0].m):
            losers[TensorPath.WGMMA] = (
                f"it always computes {rows} rows, which wastes work when M is only {gemm.shape.m}"
            )
    able = [path for path in reversed(TensorPath) if path not in losers]
    for path in able[1:]:
        losers[path] = _ADVANTAGE[able[0]]
    return Selection(able[0] if able else None, {path: losers[path] for path in TensorPath if path in losers})


# %% [markdown]
# ## Limits
#
# The order of the paths is a fixed rule, not a measurement of the GEMM at hand.
#
# The table has no sparse, f64, 4-bit, 1-bit or unsigned instructions, and none whose A and B differ in type. Nor does
# it have `tcgen05`, the Tensor Core path that sm_100 has in place of wgmma.
