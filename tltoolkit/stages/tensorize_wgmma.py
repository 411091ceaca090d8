"""Tensorize a matmul onto Hopper's wgmma."""

# %% [markdown]
# # Tensorize: WGMMA
#
# `wgmma` is the Tensor Core instruction of Hopper (sm_90), and the only way to its full speed. It multiplies a 64x16
# tile of f16 by a tile of up to 256 columns. It differs from [`mma.sync`](tensorize_mma.md) in three ways, and each
# makes a demand on the kernel.
#
# | wgmma | So the kernel must |
# | --- | --- |
# | is issued by a *warpgroup*: four warps, or 128 threads | work in tiles of 64 rows |
# | reads its operands straight from shared memory | lay them out its way, and give it a 64-bit *descriptor* of each |
# | is asynchronous: the threads run on while it works | fence before it starts, and wait before they use its sums |
#
# <!-- generated: figure: way to registers, wgmma -->
#
# TVM [can print wgmma][print], but [none of its tensor intrinsics uses it](../statements.md), so no stock schedule
# reaches it. This stage defines such an [intrinsic](../lessons/walkthrough.md#what-a-tensor-intrinsic-is), and writes
# the schedule that applies it with [`tensorize`][tensorize].
#
# [tensorize]: tvm:python/tvm/s_tir/schedule/schedule.py#L2964 "def tensorize("
# [print]: tvm:python/tvm/backend/cuda/ptx/table.py#L10908 "wgmma"

# %% [markdown]
# ## Before and after
#
# This is the intrinsic for a 16x16x16 multiply of f16, in [the walk-through's
# notation](../lessons/walkthrough.md#the-loops), and the PTX that comes of it. A wgmma always has 64 rows, so A is
# padded with 48 rows of zeros. The description's C is all the sums and the implementation's is one thread's share, [as
# for `mma.sync`](tensorize_mma.md#why-c-has-two-shapes). Each `T.ptx.wgmma(...)` is one line of inline PTX.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_ptx, show_tensorize

    kernel = show_tensorize("sm_90", "wgmma")
    show_ptx(
        kernel.ptx,
        "st.shared",
        "fence",
        "bar",
        "wgmma",
        until="wgmma.wait_group",
        title="PTX (excerpt, up to the wait)",
    )

# %% [markdown]
# There is no `ldmatrix`, and the multiply takes no register of A or B. Read the PTX from the top:
#
# | Instruction | Job | Comes from |
# | --- | --- | --- |
# | `st.shared` | The threads copy A and B to shared memory | The schedule |
# | `wgmma.fence` | Orders earlier writes to the registers of the sums before the multiply | The intrinsic |
# | `fence.proxy.async` | Makes this thread's stores visible to wgmma | [Our pass](inject_fence_proxy.md) |
# | `bar.sync` | Waits until every thread has stored and fenced | TVM's pass [ThreadSync][sync] |
# | `wgmma.mma_async` | Starts the multiply | The intrinsic |
# | `wgmma.commit_group`, `wait_group 0` | Closes a group of multiplies, and waits for it | The intrinsic |
#
# [sync]: tvm:python/tvm/s_tir/pipeline.py#L99 "ThreadSync("
#
# The proxy fence is needed because wgmma and `st.shared` reach shared memory by different routes, and a barrier does
# not order one route against the other.
#
# In the implementation, the calls of `tltoolkit_pin_float` emit no instruction. They keep the C++ compiler, which does
# not know that wgmma goes on writing its registers, from moving a use of the sums to before the wait.
#
# ### The operands of the multiply
#
# These are the operands of `wgmma.mma_async` in the PTX above, from left to right, under [the PTX ISA's names][isa].
#
# | Operand | Above | Meaning |
# | --- | --- | --- |
# | `d` | Eight registers in braces | This thread's share of the 64x16 sums. They are both read and written |
# | `a-desc`, `b-desc` | Two 64-bit registers | The descriptors, which say where A and B lie in shared memory |
# | `scale-d` | `ps0` | A predicate. True adds the product to the sums, and false overwrites them. Here it is true |
# | `imm-scale-a`, `imm-scale-b` | `1, 1` | 1 takes A or B as it is, and -1 negates it |
# | `imm-trans-a`, `imm-trans-b` | `0, 0` | 0 says that K is the tile's contiguous axis, and 1 that M or N is |
#
# Only f16 and bf16 have the last pair, and integer types have neither of the last two pairs.
#
# In the TIR these operands are hidden behind the `...`. The `"p10"` at the end of that call is no part of the
# instruction. It is [TVM's note to itself][marker] that argument 10, counting from 0, is a predicate and not an
# integer. That is `scale-d`, which follows eight sums and two descriptors.
#
# [isa]: https://docs.nvidia.com/cuda/parallel-thread-execution/#asynchronous-warpgroup-level-matrix-instructions-wgmma-mma
# [marker]: tvm:python/tvm/backend/cuda/ptx/engine.py#L729 "p{i}"
#
# ### How the operands lie in shared memory
#
# In the description, A has the odd shape `(2, 64, 8)` and the index `[vk // 8, vi, vk % 8]`. The reason is that wgmma
# reads shared memory in *core matrices* of 8 rows by 16 bytes, and without a swizzle each must be 128 contiguous bytes.
# In a row-major tile it is not. So we cut the tile into strips that are 16 bytes wide, here two strips of 64 rows by 8
# values, and store one strip after the other.
#
# <!-- generated: figure: core matrices -->
#
# The descriptor tells wgmma where the first core matrix starts, and how far it is to the next one in each direction.
# PTX calls the distance along K the *leading* byte offset, and the one along M or N the *stride* byte offset. For this
# A the first is a whole strip with its padding, and the second is one core matrix.
#
# <!-- generated: figure: descriptor -->
#
# ## The proof
#
# The intrinsic's four instructions stand in order, and the multiply assembles to Hopper's Tensor Core instruction,
# HGMMA:
#
# ```claim
# arch = "sm_90"
# path = "wgmma"
# order = ["wgmma.fence", "wgmma.mma_async.m64n16k16", "wgmma.commit_group", "wgmma.wait_group"]
# expect_sass = ["HGMMA"]
# ```
#
# The operands go from the threads' stores to the multiply by way of a proxy fence and a barrier, and never through
# `ldmatrix`:
#
# ```claim
# arch = "sm_90"
# path = "wgmma"
# order = ["st.shared", "fence.proxy.async", "bar.sync", "wgmma.mma_async"]
# forbid = ["ldmatrix"]
# ```
#
# ## The code
#
# The stage takes a GEMM of any input type, layout and shape, with the tiles that [selection](selection.md) chose. It
# starts from `tile_matmul` in `kernels/schedule.py`, which all three paths share. That gives each block a tile of C and
# each warpgroup a part of it, and copies A and B to shared memory. [The walk-through](../lessons/walkthrough.md) writes
# out such a schedule by hand. The result must be compiled for `sm_90a`, because plain `sm_90` has no wgmma.
#
# The listings use a few shared helpers, such as `Tile`, `Operand` and `acc.share`, which [a table on the WMMA
# page](tensorize_wmma.md#names-in-the-listings) explains.

# %%
from functools import partial
from typing import Any

from tvm import s_tir
from tvm.script import tirx as T

from tltoolkit.isa.archs import WARPGROUP_THREADS
from tltoolkit.isa.descriptors import CORE_ROW_BYTES, CORE_ROWS, descriptor_layout_bits
from tltoolkit.isa.dtypes import DType
from tltoolkit.isa.instructions import TensorInstruction
from tltoolkit.kernels.intrinsics import Definition, RegisterAccumulator, Tile, describe_update, registered
from tltoolkit.kernels.schedule import SHARED, Operand, tile_matmul, unrolled
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.kernels.wgmma import descriptor, pin, register_count, wgmma
from tltoolkit.tir.compat import decorators
from tltoolkit.tir.matmul import SizedGemm

# %% [markdown]
# ### Strips and descriptors
#
# `in_strips` maps an element's position in a tile to its strip, its row and its place in that row. The schedule uses it
# to lay out the tile, and the description to index it, so the two always match. If K is not an operand's contiguous
# axis, the strips run the other way and the descriptor's two distances swap. `operand.orient` does that swap.


# %%
def in_strips(dtype: DType, major: Any, minor: Any) -> tuple[Any, Any, Any]:
    width = CORE_ROW_BYTES // dtype.bytes
    return minor // width, major, minor % width


def operand_tile(dtype: DType, operand: Operand, rows: int, depth: int) -> Tile:
    major, minor = operand.orient(rows, depth)
    width = CORE_ROW_BYTES // dtype.bytes
    return Tile((minor // width, major, width), dtype, SHARED)


def operand_descriptor(dtype: DType, operand: Operand, strips: Any, k: Any) -> Any:
    """The descriptor of the slice that starts `k` elements into a tile."""
    strip, line, _ = in_strips(dtype, *operand.orient(0, k))
    pointer = strips.access_ptr("r", offset=strip * strips.strides[0] + line * strips.strides[1])
    within_strip, between_strips = (
        T.uint64(CORE_ROWS * CORE_ROW_BYTES),
        T.cast(strips.strides[0] * dtype.bytes, "uint64"),
    )
    along_rows, along_k = operand.orient(within_strip, between_strips)
    return descriptor(T.cuda.cvta_generic_to_shared(pointer), descriptor_layout_bits(along_k, along_rows, 0))


# %% [markdown]
# ### The intrinsic
#
# One intrinsic covers a warpgroup's tile for one step along K, which may take several multiplies. It commits them as
# one group and waits for it at once, because the next thing that the schedule does may be to overwrite the operands.
#
# The proxy fence is not here. It belongs to the threads that write the operands, by ordinary stores or `cp.async`, and
# must come before their barrier. The intrinsic can see neither, so [`InjectFenceProxy`](inject_fence_proxy.md) adds the
# fence during lowering.


# %%
def define_update(
    instruction: TensorInstruction, left: Operand, right: Operand, acc: RegisterAccumulator, depth: int
) -> Definition:
    dtype = instruction.dtype
    a, b = operand_tile(dtype, left, instruction.m, depth), operand_tile(dtype, right, instruction.n, depth)

    def multiply(sums: Any, A: Any, B: Any, k: Any) -> Any:
        descriptors = (operand_descriptor(dtype, left, A, k), operand_descriptor(dtype, right, B, k))
        return wgmma(instruction, sums, descriptors, (left.k_major, right.k_major), accumulate=True)

    @decorators.prim_func(s_tir=True)
    def implementation(a_handle: T.handle, b_handle: T.handle, c_handle: T.handle) -> None:
        A = a.match(a_handle)
        B = b.match(b_handle)
        C = acc.share.match(c_handle)
        with T.sblock("root"):
            T.reads(acc.share.whole(C), a.whole(A), b.whole(B))
            T.writes(acc.share.whole(C))
            for _thread in T.thread_binding(WARPGROUP_THREADS, "threadIdx.x"):
                # A block of its own, so that the software pipeline moves these statements as one.
                with T.sblock("wgmma"):
                    T.reads(acc.share.whole(C), a.whole(A), b.whole(B))
                    T.writes(acc.share.whole(C))
                    sums = acc.registers(C)
                    for number in unrolled(register_count(instruction)):
                        pin(sums[number])
                    T.ptx["wgmma.fence.sync.aligned"]()
                    for step in unrolled(depth // instruction.k):
                        multiply(sums, A, B, step * instruction.k)
                    T.ptx["wgmma.commit_group.sync.aligned"]()
                    T.ptx["wgmma.wait_group.sync.aligned"](0)
                    for number in unrolled(register_count(instruction)):
                        pin(sums[number])

    def index(operand: Operand, row: Any, k: Any) -> tuple[Any, Any, Any]:
        return in_strips(dtype, *operand.orient(row, k))

    return describe_update(a, b, acc.matrix, depth, partial(index, left), partial(index, right)), implementation


def tensorize_wgmma(gemm: SizedGemm, instruction: TensorInstruction, tiles: Tiles) -> s_tir.Schedule:
    tiled = tile_matmul(gemm, instruction, tiles, "local")
    for operand in (tiled.a, tiled.b):
        tiled.sch.transform_layout(
            operand.copy, ("write", 0), lambda *axes: (*axes[:-2], *in_strips(gemm.dtype, *axes[-2:]))
        )
    acc = RegisterAccumulator(instruction.fragment("c"), gemm.acc)

    acc.tensorize_fill_and_store(tiled, "wgmma")
    name = f"wgmma.{gemm.dtype}.{gemm.acc}.{instruction.m}x{instruction.n}x{tiles.block.k}.{tiled.a}.{tiled.b}"
    update = registered(name, partial(define_update, instruction, tiled.a, tiled.b, acc, tiles.block.k))
    tiled.sch.tensorize(tiled.sch.get_loops(tiled.update)[-3], update)
    return tiled.finish(gemm.dtype)


# %% [markdown]
# ## Limits
#
# This kernel gains little from wgmma being asynchronous: every thread both copies and multiplies, and waits for each
# step's multiplies to finish. Large shapes therefore go to [the pipelined kernel](../lessons/hopper.md) whenever TMA
# can fetch their operands. There, one thread fetches tiles while whole warpgroups do nothing but multiply.
#
# wgmma can also take A from registers. This stage does not use that form.
