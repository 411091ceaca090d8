"""Tensorize a matmul onto Hopper's wgmma."""

# %% [markdown]
# # Tensorize: WGMMA
#
# A `wgmma` is issued by a warpgroup, four warps together. It reads both operands from shared memory through
# 64-bit descriptors and accumulates in registers, asynchronously. TVM can print the instruction but has no tensor
# intrinsic for it, so no stock schedule reaches it. This stage defines one.
#
# It accepts a plan on the WGMMA path, with any input type, layout and shape, and starts from the tiled schedule
# that all paths share (`kernels/schedule.py`). The result must be compiled for `sm_90a`.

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
# ## The layout in shared memory
#
# Without a swizzle, wgmma wants each core matrix (8 rows of 16 bytes) in 128 contiguous bytes, so a row-major tile
# will not do. We cut the tile into strips 16 bytes wide and store one strip after another. The descriptor then
# gives two distances: to the next core matrix along K ("leading"), and to the next along M or N ("stride").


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
# ## The intrinsic
#
# `wgmma.fence` orders earlier writes to the accumulator before the multiplies. They are then committed as a group
# and waited for, because the schedule may overwrite the operands next.
#
# One more fence is needed, and it is not here. Threads write the operands with ordinary stores or `cp.async`, and
# wgmma reads them through the asynchronous proxy. That fence belongs to the writers, before their barrier, which
# the intrinsic cannot see. `InjectFenceProxy` adds it during lowering.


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
# ## Before and after
#
# A wgmma always has 64 rows, so at 16x16x16 three quarters of A's tile are zeros.

# %%
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_tensorize

    show_tensorize("sm_90", "wgmma")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_90"
# path = "wgmma"
# order = ["wgmma.fence", "wgmma.mma_async.m64n16k16", "wgmma.commit_group", "wgmma.wait_group"]
# expect_sass = ["HGMMA"]
# ```
#
# ## Limits
#
# Every thread both copies and multiplies, and waits for each step's multiplies to finish. Large shapes therefore
# go to the pipelined kernel in `kernels/hopper/kernel.py` whenever TMA can fetch their operands.
