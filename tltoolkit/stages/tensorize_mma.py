"""Tensorize a matmul onto mma.sync."""

# %% [markdown]
# # Tensorize: MMA
#
# `mma.sync` is the PTX instruction with which a warp multiplies two small matrices on a Tensor Core. In its `m16n8k16`
# form it multiplies a 16x16 tile of A by a 16x8 tile of B, and adds the product to a 16x8 tile of sums.
#
# Its operands are plain registers. Each of the warp's 32 threads, or *lanes*, passes four registers of A, two of B and
# four of sums, and PTX fixes which element of the matrix each of them must hold. [Fragments](../fragments.md) draws
# every layout. On this page a *fragment* is a whole matrix that is spread over a warp in this way, and one lane's part
# of it is that lane's *share*. Unlike [WMMA](tensorize_wmma.md), the kernel has to put each element in its place
# itself. The instruction `ldmatrix` does that from shared memory, for a whole fragment at once. In return the kernel
# decides how its tiles lie in shared memory, and knows which sums each thread holds.
#
# <!-- generated: figure: way to registers, mma -->
#
# This stage defines a [tensor intrinsic](../lessons/walkthrough.md#what-a-tensor-intrinsic-is) for every generation of
# `mma.sync`, and writes the schedule that applies it with [`tensorize`][tensorize].
#
# [tensorize]: tvm:python/tvm/s_tir/schedule/schedule.py#L2964 "def tensorize("

# %% [markdown]
# ## Before and after
#
# This is the intrinsic for a 16x16x16 multiply of f16 on Ada (sm_89), in [the walk-through's
# notation](../lessons/walkthrough.md#the-loops), and the PTX that comes of it. The scope `shared.dyn` is dynamic shared
# memory. `T.ptx.mma(...)` is one line of inline PTX. Its strings are the parts of the opcode, and the empty ones stand
# for options that are not used.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_ptx, show_tensorize

    kernel = show_tensorize("sm_89", "mma")
    show_ptx(kernel.ptx, "ldmatrix", "mma", title="PTX (only the fragment loads and the multiplies)")

# %% [markdown]
# Three things are worth a look.
#
# - **C has two shapes.** It is 16x16 in the description, and 1x8 in the implementation: one lane's share of the 256
#   sums. [The next section](#why-c-has-two-shapes) says how that can work.
# - **There are two multiplies.** No `mma.sync` has the shape 16x16x16, so one `m16n8k16` computes the left eight
#   columns of C and another the right eight.
# - **Registers are reused.** In the PTX the first `ldmatrix` loads the four registers of A, and both multiplies read
#   them. The second loads four registers of B, and each multiply reads two.
#
# ### Why C has two shapes
#
# [The walk-through](../lessons/walkthrough.md) writes this multiply by hand, and there C is a table of 32 lanes by 8
# values in both halves of the intrinsic. But TVM does not require the two shapes to agree. `tensorize` matches your
# loops against the description alone. It then pairs the arguments of the two halves [by position][pairs], and gives the
# implementation a window on your buffer that starts where the match starts and [has the implementation's own
# size][window]. This stage uses that in three steps.
#
# 1. The schedule keeps the sums in a plain 16x16 buffer in the scope `local`. That matches the description as it is.
# 2. A `local` buffer is private, like a local array in CUDA, so each of the 32 lanes has a copy of its own. The
#    implementation uses only the first 8 elements of the lane's copy, as 8 registers. From here on, `C[0, 5]` means
#    "this lane's value 5", and no longer "row 0, column 5".
# 3. Nothing touches the other 248 elements, so TVM's pass [CompactBufferAllocation][compact] shrinks the buffer to 1x8.
#    The CUDA declares an array of 8 floats.
#
# Step 2 changes what the buffer's indices mean, so it is right only if *every* use of the buffer changes with it. There
# are two more: the loops that zero the sums, and those that store them. The stage replaces these by intrinsics too. The
# one that stores knows the fragment layout, and sends each value to its true row and column.
#
# The walk-through leaves those two nests as ordinary loops. That is why it must tell TVM the layout, with
# `transform_layout`, and then split the loops by hand to fit it. That way shows each step, but its splits fit one
# layout. Here the layout is only a table that the intrinsics read, so one schedule serves every instruction.
#
# [pairs]: tvm:src/s_tir/schedule/primitive/blockize_tensorize.cc#L801 "impl2desc[impl] = desc"
# [window]: tvm:src/s_tir/schedule/primitive/blockize_tensorize.cc#L839 "old_region[i]->extent"
# [compact]: tvm:python/tvm/s_tir/transform/transform.py#L106 "def CompactBufferAllocation("
#
# ## The proof
#
# A 16x16x16 multiply is exactly two `m16n8k16`, and a lane's array of sums has 8 elements. If B is stored with N
# contiguous, `ldmatrix` transposes it as it loads:
#
# ```claim
# arch = "sm_80"
# path = "mma"
# layout = "row.row"
# expect = ["ldmatrix.x4.trans"]
# count = { "mma.sync.m16n8k16" = 2 }
# expect_cuda = ["float C_shared_dyn_local_ptr[8];"]
# ```
#
# The same code serves Volta (sm_70), which has a smaller instruction and no `ldmatrix`:
#
# ```claim
# arch = "sm_70"
# path = "mma"
# expect = ["mma.sync.m8n8k4"]
# forbid = ["ldmatrix"]
# ```
#
# It also serves Ada's 8-bit floats, whose instruction is twice as deep:
#
# ```claim
# arch = "sm_89"
# path = "mma"
# dtype = "e4m3"
# expect = ["mma.sync.m16n8k32.e4m3", "ldmatrix"]
# ```
#
# ## The code
#
# TVM ships intrinsics of its own, for [`m16n8k16`][k16] and [`m16n8k32`][k32], which need sm_80, and [`m16n8k8`][k8]
# for f16. It has none for Volta's `mma.sync` or for tf32, and it [builds all of them on import][import], which takes
# many seconds. Ours are generated when they are first needed, from the table of fragment layouts in `isa/`, so one
# definition serves every shape and type.
#
# [k16]: tvm:python/tvm/s_tir/tensor_intrin/cuda.py#L306 "m16n8k16"
# [k32]: tvm:python/tvm/s_tir/tensor_intrin/cuda.py#L309 "m16n8k32"
# [k8]: tvm:python/tvm/s_tir/tensor_intrin/cuda.py#L1744 "mma_sync_m16n8k8_f16f16f32"
# [import]: tvm:python/tvm/s_tir/tensor_intrin/cuda.py#L227 "TensorIntrin.register("
#
# The stage takes a GEMM of any input type, layout and shape, with the tiles that [selection](selection.md) chose. It
# starts from `tile_matmul` in `kernels/schedule.py`, which all three paths share. That gives each block a tile of C and
# each warp a part of it, and copies A and B to shared memory. A warp's part is usually many instructions large.
#
# <!-- generated: figure: tiles -->
#
# The listings use a few shared helpers, such as `Tile`, `Operand` and `acc.share`, which [a table on the WMMA
# page](tensorize_wmma.md#names-in-the-listings) explains.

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
# ### From shared memory to fragments
#
# From Turing (sm_75) on, one register of an operand, taken across the warp, holds a *core matrix*: 8 rows of 16 bytes,
# with four lanes to a row. `ldmatrix.x4` loads four core matrices. Lanes 0 to 7 supply the addresses of the first one's
# rows, lanes 8 to 15 those of the second, and so on. The instruction only moves bytes, so it serves 8-bit and 32-bit
# types too. With `.trans` it transposes each core matrix, which suits 16-bit types only.
#
# Volta has no `ldmatrix`. There the four f16 values that a lane needs are neighbours in memory, so each lane loads its
# own.
#
# The eight rows of a core matrix are read together, so they should lie in different banks of shared memory. Padding
# each row of the tile achieves that. But it slows `cp.async`, whose rows then straddle two 128-byte lines. So a 16-bit
# kernel that copies with `cp.async` *swizzles* instead: each row keeps its 16-byte chunks in a different order. TVM's
# pass InjectPermutedLayout [reorders them in the copy that writes the tile][permute], and `stored_at` applies the same
# order to the loads.
#
# [permute]: tvm:src/s_tir/transform/inject_permuted_layout.cc#L83 "PermuteIndices("

# %%
_BANK_ROW_BYTES = 128


@dataclass(frozen=True)
class OperandLoader:
    """Loads the fragments that cover a warp's `rows` of A, or columns of B, for one instruction's extent in K."""

    instruction: TensorInstruction
    operand: Operand
    rows: int

    @property
    def one(self) -> Fragment:
        """The fragment of this operand that a single instruction takes."""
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
# ### The intrinsic
#
# One intrinsic covers a warp's whole tile for one step along K, loads included. That lets it load each fragment of A
# once and multiply it by every fragment of B. The sums are an argument in `local` scope, which is a thread's own
# storage, so they stay in registers from one step to the next.
#
# `tensorize_mma` then replaces the three innermost loops of the multiply by it. Two smaller intrinsics, which wgmma
# shares, zero the sums before the first step and store them after the last. `acc.tensorize_fill_and_store` applies
# those.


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
# ## Limits
#
# tf32 operands are f32 in memory, and in practice the instruction ignores their low 13 bits: they are truncated, not
# rounded. PTX promises that only for wgmma.
#
# `ldmatrix` cannot transpose 32-bit elements, and we do not use the form for 8-bit ones that Blackwell (sm_100 and
# sm_120) adds. Such an operand, unless K is its contiguous axis, is transposed element by element on its way to shared
# memory. That gives right results, but slowly.
