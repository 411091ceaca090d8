"""Choose a path and an instruction for a GEMM, and say why each other path lost."""

# %% [markdown]
# # Selection
#
# PTX reaches the Tensor Cores in three ways. `wmma` hides which lane holds which element. `mma.sync` exposes that,
# which lets `ldmatrix` feed it. Hopper's `wgmma` spans four warps, reads its operands straight from shared memory
# and runs asynchronously. TVM does not choose among them: a schedule names a tensor intrinsic, and a wrong name
# shows only when ptxas refuses the result. This stage makes the choice first, from the table in `isa/`.
#
# It accepts an architecture and a `Gemm`: shape, layout, and the input, accumulator and output types.
# It needs no TVM.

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
# ## What rules a path out
#
# A refusal starts with "hardware" or "tltoolkit", because the remedies differ: one needs another GPU or type,
# the other only more code. Shape and layout never rule a path out. Ragged shapes are padded in shared memory,
# and an operand that the instruction cannot read transposed is turned on its way there.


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
# ## The instruction
#
# Within a path the deepest instruction wins, since it does the most per issue, and among equals the squarest.
# wgmma comes in widths from 8 to 256, so there the tile decides.
#
# On the wgmma path a large GEMM gets the pipelined kernel (`kernels/hopper/kernel.py`) if TMA can fetch its operands.
# Everything else is a tensorized schedule.


# %%
@dataclass(frozen=True)
class Plan:
    """Everything that decides a kernel."""

    gemm: Gemm
    arch: Arch
    instruction: TensorInstruction
    tiles: Tiles | HopperTiles
    why: str
    """Why it is this kind of kernel."""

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

    The last two are for the pipelined kernel: the card's size, and whether K may be split through a workspace.
    """
    if reason := obstacle(gemm, arch, path):
        raise InputError(f"cannot build {gemm.dtype} on {arch} with {path}: {reason}")
    shapes = [each for each in find_instructions(path, gemm.dtype, gemm.acc) if each.exists_on(arch)]
    instruction = max(shapes, key=lambda each: (each.k, min(each.m, each.n)))
    if path is not TensorPath.WGMMA:
        return Plan(gemm, arch, instruction, choose_tiles(gemm, arch, instruction), "schedule primitives can say it")
    by_width = {each.n: each for each in shapes}
    if why := obstacle_to_pipelining(gemm) if may_pipeline else "a schedule was asked for":
        tiles = choose_tiles(gemm, arch, instruction)
        return Plan(gemm, arch, by_width[tiles.block.n], tiles, why)
    hopper = choose_hopper_tiles(gemm, multiprocessors or MULTIPROCESSORS, has_parts=has_parts)
    width = hopper.width // 2 if gemm.dtype.is_integer and hopper.width > WIDEST_S8_IN_TVM else hopper.width
    return Plan(gemm, arch, by_width[width], hopper, "the shape repays a pipeline and TMA can fetch both operands")


# %% [markdown]
# ## The path
#
# The newest path that can build the GEMM wins, with one exception. A wgmma always computes 64 rows, so a GEMM
# that is both smaller than that and too small for the pipeline wastes less on `mma.sync`.

# %%
_ADVANTAGE = {
    TensorPath.WGMMA: "wgmma runs asynchronously from shared memory, and alone reaches Hopper's full rate",
    TensorPath.MMA: "mma.sync exposes the fragment layout, so the kernel controls its own loads",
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
            losers[TensorPath.WGMMA] = f"wgmma always computes {rows} rows, and M is only {gemm.shape.m}"
    able = [path for path in reversed(TensorPath) if path not in losers]
    for path in able[1:]:
        losers[path] = _ADVANTAGE[able[0]]
    return Selection(able[0] if able else None, {path: losers[path] for path in TensorPath if path in losers})


# %% [markdown]
# ## At work

# %%
if __name__ == "__main__":
    for spelling, example in (
        ("sm_70", Gemm.parse("16")),
        ("sm_80", Gemm.parse("1024", "e4m3")),
        ("sm_89", Gemm.parse("1024", "tf32")),
        ("sm_90", Gemm.parse("16")),
        ("sm_90", Gemm.parse("4096")),
        ("sm_90", Gemm.parse("4096x4096x4095")),
        ("sm_120", Gemm.parse("4096", "e4m3")),
    ):
        selection = select(example, parse_arch(spelling))
        print(f"{spelling} {example.dtype} {example.shape}")
        if selection.winner:
            chosen = plan(example, parse_arch(spelling), selection.winner)
            print(f"  chose {chosen.opcode}\n    in a {chosen.kernel} kernel: {chosen.why}")
        for loser, verdict in selection.losers.items():
            print(f"  not {loser}: {verdict}")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_75"
# path = "auto"
# expect = ["mma.sync.m16n8k8"]
# ```
#
# ```claim
# arch = "sm_89"
# path = "wgmma"
# rejected = "wgmma needs sm_90a"
# ```
#
# A later GPU need not have more. Blackwell has no wgmma, so it is back on `mma.sync`:
#
# ```claim
# arch = "sm_120"
# path = "auto"
# expect = ["mma.sync.m16n8k16"]
# ```
#
# ## Limits
#
# The order of the paths is a rule, not a measurement of the GEMM at hand. Sparse, f64, 4-bit, 1-bit and unsigned
# instructions are not in the table, nor are A and B of different types. Nor is `tcgen05`, the Tensor Core path that
# sm_100 has in place of wgmma.
