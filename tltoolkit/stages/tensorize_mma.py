"""Tensorize a matmul onto mma.sync."""

# %% [markdown]
# # Tensorize: MMA
#
# `mma.sync` takes plain registers, and PTX says which lane must hold which element. The kernel has to put them
# there. TVM ships intrinsics for one generation only (`m16n8k16`, which ptxas refuses below sm_80), and importing
# them takes over 20 seconds. Ours are generated from the fragment layouts in `isa/`, so one definition serves
# every shape from Volta's `m8n8k4` to Ada's fp8 `m16n8k32`.
#
# This stage accepts a plan on the MMA path, with any input type, layout and shape. It starts from the tiled
# schedule that all paths share (`kernels/schedule.py`).

# %%
from dataclasses import dataclass
from functools import partial
from math import gcd
from typing import Any

from tvm import s_tir
from tvm.script import tirx as T

from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS, swizzled_chunk
from tltoolkit.isa.fragments import Fragment
from tltoolkit.isa.instructions import TensorInstruction
from tltoolkit.isa.layouts import Layout
from tltoolkit.kernels.intrinsics import Definition, RegisterAccumulator, Tile, describe_update, registered
from tltoolkit.kernels.schedule import SHARED, Operand, tile_matmul, unrolled
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.tir.compat import decorators
from tltoolkit.tir.matmul import SizedGemm

# %% [markdown]
# ## From shared memory to fragments
#
# From Turing on, each operand register is a core matrix: 8 rows of 16 bytes, four lanes to a row. `ldmatrix`
# loads up to four of them at once, and each lane supplies the address of one row. It moves bytes, so it serves
# 8-bit and 32-bit types too. `.trans` reads a core matrix that lies the other way round, for 16-bit types only.
#
# Volta has no `ldmatrix`. There each lane's four halves are neighbours in memory, and it loads them itself.
#
# The eight rows of a core matrix must lie in different banks. Padding each row achieves that, but slows `cp.async`,
# whose rows then straddle two lines. So a pipelined 16-bit kernel swizzles instead: TVM's InjectPermutedLayout
# permutes the 16-byte chunks of each row that the copy writes, and the loader applies the same permutation.

# %%
_BANK_ROW_BYTES = 128


@dataclass(frozen=True)
class OperandLoader:
    """Loads one instruction's depth of a warp's rows of A, or columns of B."""

    instruction: TensorInstruction
    operand: Operand
    rows: int

    @property
    def one(self) -> Fragment:
        """What a single instruction takes."""
        return self.instruction.fragment(self.operand.name, self.operand.k_major)

    @property
    def count(self) -> int:
        return self.rows // self.one.shape[0]

    @property
    def registers_each(self) -> int:
        return self.one.values // self.instruction.dtype.per_register

    @property
    def registers(self) -> int:
        return self.count * self.registers_each

    @property
    def registers_per_load(self) -> int:
        return gcd(self.registers, 4) if self.instruction.uses_ldmatrix else self.registers_each

    def held(self, registers: Any, fragment: Any) -> list[Any]:
        return [registers[fragment * self.registers_each + each] for each in range(self.registers_each)]

    def load(self, registers: Any, number: Any, shared: Any, k: Any, lane: Any) -> Any:
        """The `number`-th load, which starts `k` elements into the tile."""
        layout, width = self.one.tiled(self.count), self.registers_per_load
        first, packed = number * width, self.instruction.dtype.per_register
        targets = [registers[first + each] for each in range(width)]
        if self.instruction.uses_ldmatrix:
            row, col = layout.position(0, (first + lane // CORE_ROWS % width) * packed)
            line = lane % CORE_ROWS
            opcode = f"ldmatrix.sync.aligned.m8n8.x{width}{'' if self.operand.k_major else '.trans'}.shared.b16"
        else:
            (row, col), line = layout.position(lane, first * packed), 0
            opcode = f"ld.shared.v{width}.b32"
        major, minor = self.operand.orient(row, k + col)
        offset = (major + line) * shared.strides[0] + self.stored_at(shared, line, minor)
        return T.ptx[opcode](*targets, shared.access_ptr("r", offset=offset))

    def stored_at(self, shared: Any, line: Any, minor: Any) -> Any:
        """Where the copy put the elements from `minor` on, in row `line` of a core matrix."""
        if not (row := self.operand.swizzled_row):
            return minor
        size = self.instruction.dtype.bytes
        width = CORE_ROW_BYTES // size
        start = shared.elem_offset % row  # the warp's window may begin in the middle of a row
        return swizzled_chunk(line, (start + minor) // width, min(row * size, _BANK_ROW_BYTES)) * width - start


# %% [markdown]
# ## The intrinsic
#
# One intrinsic covers a warp's whole tile for one step of K. Each fragment of A is loaded once and meets every
# fragment of B. The accumulator is an argument in `local` scope, so it stays in registers across all steps.


# %%
def define_update(
    instruction: TensorInstruction, left: OperandLoader, right: OperandLoader, acc: RegisterAccumulator, depth: int
) -> Definition:
    a = Tile(left.operand.orient(left.rows, depth), instruction.dtype, SHARED)
    b = Tile(right.operand.orient(right.rows, depth), instruction.dtype, SHARED)
    opcode = instruction.opcode(Layout.of(left.operand.k_major, right.operand.k_major))
    sums_each = instruction.fragment("c").values // instruction.acc.per_register

    def multiply(sums: Any, a_held: Any, b_held: Any, i: Any, j: Any) -> Any:
        d = [sums[(i * right.count + j) * sums_each + each] for each in range(sums_each)]
        return T.ptx[opcode](*d, *left.held(a_held, i), *right.held(b_held, j), *d)

    @decorators.prim_func(s_tir=True)
    def implementation(a_handle: T.handle, b_handle: T.handle, c_handle: T.handle) -> None:
        A = a.match(a_handle)
        B = b.match(b_handle)
        C = acc.share.match(c_handle)
        with T.sblock("root"):
            T.reads(acc.share.whole(C), a.whole(A), b.whole(B))
            T.writes(acc.share.whole(C))
            for lane in T.thread_binding(WARP_THREADS, "threadIdx.x"):
                for step in unrolled(depth // instruction.k):
                    sums = acc.registers(C)
                    a_held = T.alloc_buffer((left.registers,), "uint32", scope="local")
                    b_held = T.alloc_buffer((right.registers,), "uint32", scope="local")
                    for load in unrolled(left.registers // left.registers_per_load):
                        left.load(a_held, load, A, step * instruction.k, lane)
                    for load in unrolled(right.registers // right.registers_per_load):
                        right.load(b_held, load, B, step * instruction.k, lane)
                    for i in unrolled(left.count):
                        for j in unrolled(right.count):
                            multiply(sums, a_held, b_held, i, j)

    return describe_update(a, b, acc.matrix, depth, left.operand.orient, right.operand.orient), implementation


def tensorize_mma(gemm: SizedGemm, instruction: TensorInstruction, tiles: Tiles) -> s_tir.Schedule:
    tiled = tile_matmul(gemm, instruction, tiles, "local")
    (rows, cols), depth = tiles.team, tiles.block.k
    left, right = OperandLoader(instruction, tiled.a, rows), OperandLoader(instruction, tiled.b, cols)
    acc = RegisterAccumulator(instruction.fragment("c").tiled(left.count, right.count), gemm.acc)

    name = f"mma.{instruction.shape_name}"
    acc.tensorize_fill_and_store(tiled, name)
    name = f"{name}.{gemm.dtype}.{gemm.acc}.{rows}x{cols}x{depth}.{tiled.a}.{tiled.b}"
    update = registered(name, partial(define_update, instruction, left, right, acc, depth))
    tiled.sch.tensorize(tiled.sch.get_loops(tiled.update)[-3], update)
    return tiled.finish(gemm.dtype)


# %% [markdown]
# ## Before and after
#
# There is no `mma.sync.m16n16k16`: a 16x16x16 product is two `m16n8k16`.

# %%
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_tensorize

    show_tensorize("sm_80", "mma")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_80"
# path = "mma"
# layout = "row.row"
# expect = ["ldmatrix.x4.trans"]
# count = { "mma.sync.m16n8k16" = 2 }
# ```
#
# ```claim
# arch = "sm_70"
# path = "mma"
# expect = ["mma.sync.m8n8k4"]
# forbid = ["ldmatrix"]
# ```
#
# ## Limits
#
# tf32 operands are f32 in memory, and the instruction ignores their low 13 bits: they are truncated, not rounded.
# An 8-bit or 32-bit operand without K contiguous is transposed element by element on its way to shared memory,
# which is right but slow.
