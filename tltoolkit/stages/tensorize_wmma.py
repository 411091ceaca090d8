"""Tensorize a matmul onto the WMMA API."""

# %% [markdown]
# # Tensorize: WMMA
#
# WMMA is the Tensor Core interface that you may know from CUDA C++ as `nvcuda::wmma`. All 32 threads of a warp call it
# together. They load a 16x16 tile of A and one of B into *fragments*, multiply them into a third fragment, the
# accumulator, and store that. On this page, as in that API, a fragment is the whole tile, spread over the registers of
# the warp. (The walk-through uses the word for one thread's share of it.) WMMA never tells you which thread holds which
# element.
#
# That makes WMMA the simplest of the three paths, and also limits it. A load always reads a whole tile, with no mask
# for the edge of a matrix, and the distance between its rows must be a multiple of 16 bytes. So our kernel first copies
# its tiles to shared memory, and pads them there with zeros.
#
# <!-- generated: figure: way to registers, wmma -->
#
# A *stage* of tltoolkit is one of its steps in building a kernel. Each is a Python module, and this page is made from
# the comments and the code of one. This stage defines [tensor
# intrinsics](../lessons/walkthrough.md#what-a-tensor-intrinsic-is) for WMMA, and writes a schedule in which
# [`tensorize`][tensorize] puts them in place of [the loops that match][compare].
#
# [tensorize]: tvm:python/tvm/s_tir/schedule/schedule.py#L2964 "def tensorize("
# [compare]: tvm:src/s_tir/schedule/primitive/blockize_tensorize.cc#L790 "TensorizeComparator comparator"

# %% [markdown]
# ## Before and after
#
# Here are the two halves of the intrinsic that multiplies, in [the walk-through's
# notation](../lessons/walkthrough.md#the-loops), and then what a 16x16x16 GEMM built with it compiles to.

# %% tags=["fold"]
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_cuda, show_ptx, show_tensorize

    kernel = show_tensorize("sm_89", "wmma")
    show_cuda(kernel.cuda, "nvcuda::wmma", title="CUDA (only the lines that use WMMA)")
    show_ptx(kernel.ptx, "wmma", title="PTX (only the wmma instructions)")

# %% [markdown]
# Three loops, with 4,096 multiply-adds, became the single call `T.tvm_mma_sync`. Look also at the `scope` of each
# buffer, which says where it lives. TVM [declares a buffer in a `wmma.*` scope as a C++ fragment][declare], and [prints
# the call as `nvcuda::wmma::mma_sync`][print]. Three more intrinsics of the same form give the other lines: one fills
# the accumulator with zeros, one loads and one stores.
#
# The PTX instruction is `wmma.mma.sync`. It is not the `mma.sync` of [the next path](tensorize_mma.md), although ptxas
# turns both into the same machine instruction, HMMA. [The walk-through](../lessons/walkthrough.md) writes out a whole
# schedule step by step.
#
# [declare]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1663 "PrintWmmaScope(scope, dtype, buffer, stream)"
# [print]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1100 "nvcuda::wmma::mma_sync("
#
# ## The proof
#
# The kernel loads, multiplies and stores with `wmma` instructions, has none of the `mma.sync` path's, and runs on the
# Tensor Cores:
#
# ```claim
# arch = "sm_80"
# path = "wmma"
# expect = ["wmma.load.a", "wmma.mma.sync.m16n16k16", "wmma.store"]
# forbid = ["mma", "ldmatrix"]
# expect_sass = ["HMMA"]
# ```
#
# A shape that is no multiple of 16 uses the same instruction, on padded tiles:
#
# ```claim
# arch = "sm_80"
# path = "wmma"
# shape = "17x33x65"
# expect = ["wmma.mma.sync.m16n16k16"]
# ```
#
# ## The code
#
# The stage takes a GEMM of f16, bf16 or s8, in any layout and shape, with the tiles that [selection](selection.md)
# chose. It starts from `tile_matmul` in `kernels/schedule.py`, which all three paths share. That gives each block a
# tile of C and each warp a part of it, and copies A and B to shared memory. It leaves three nests of scalar loops for
# us to replace: `fill`, `update` and `store`.
#
# ### Names in the listings
#
# The three tensorize stages use the same few names, most of them from the package `kernels/`.
#
# | Name | What it is |
# | --- | --- |
# | `instruction` | The instruction to use: its `m`, `n` and `k`, its input `dtype` and its sums' type `acc` |
# | `tiles.block` | The M, N and K that one thread block multiplies in each step along K |
# | `tiles.team` | The rows and columns of C that one *team* holds. A team is a warp, or for wgmma four warps |
# | `Operand` | The tile of A or of B in shared memory. `tile_matmul` returns the two as `tiled.a` and `tiled.b` |
# | `operand.k_major` | Whether K is the contiguous axis of that tile |
# | `operand.orient(row, k)` | The two in the order that indexes the tile: `(row, k)` if `k_major`, else `(k, row)` |
# | `Tile` | One argument of an intrinsic: a shape, a type and a scope |
# | `tile.match`, `tile.whole` | The first declares that argument as a buffer, and the second selects all of it |
# | `Definition` | The two halves of an intrinsic: a description and an implementation |
# | `registered(name, define)` | Adds an intrinsic to TVM's table on first use, and returns its name there |
# | `RegisterAccumulator` | The sums of a team, for `mma.sync` and wgmma. The listings call it `acc` |
# | `acc.matrix`, `acc.share` | [All those sums, and one thread's part](tensorize_mma.md#why-c-has-two-shapes) |
# | `acc.registers(C)` | That part as a flat array of 32-bit registers, which is how PTX takes it |

# %%
from functools import partial
from typing import Any

from tvm import s_tir
from tvm.script import tirx as T

from tltoolkit.isa.instructions import TensorInstruction
from tltoolkit.kernels.intrinsics import (
    Definition,
    Tile,
    describe_copy,
    describe_fill,
    describe_update,
    registered,
)
from tltoolkit.kernels.schedule import SHARED, Operand, tile_matmul, unroll
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.tir.compat import decorators
from tltoolkit.tir.matmul import SizedGemm

# %% [markdown]
# ### Naming a fragment
#
# A warp usually holds several fragments of each matrix. To the schedule they are one matrix, say 32x64, but in the CUDA
# they are [an array of C++ fragments][array], here eight. So each call names the buffer and an index into that array,
# which we compute from where the 16x16 tile starts in the matrix. The calls that fill, load and store also pass m, n
# and k, from which TVM's pass [InferFragment][infer] works out the fragment's C++ type.
#
# [array]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1694 "GetWmmaFragmentSize(scope, buffer, constant_size)"
# [infer]: tvm:src/s_tir/transform/tensorcore_infer_fragment.cc#L56 "class FragmentGetter"

# %%
_SIDE = 16
_ACCUMULATOR = "wmma.accumulator"


def fragment(tile: Any) -> tuple[Any, Any]:
    """The buffer that `tile` is a part of, and the tile's index among that buffer's fragments."""
    row, col = tile.elem_offset // tile.strides[0], tile.elem_offset % tile.strides[0]
    return tile.data, row // _SIDE * (tile.strides[0] // _SIDE) + col // _SIDE


def shaped_fragment(tile: Any) -> tuple[Any, ...]:
    """The buffer, m, n, k and the index: the first arguments of a fill, a load or a store."""
    data, index = fragment(tile)
    return data, _SIDE, _SIDE, _SIDE, index


def operand_tile(instruction: TensorInstruction, operand: Operand) -> Tile:
    return Tile((_SIDE, _SIDE), instruction.dtype, f"wmma.matrix_{operand.name}")


def accumulator_tile(instruction: TensorInstruction) -> Tile:
    return Tile((_SIDE, _SIDE), instruction.acc, _ACCUMULATOR)


# %% [markdown]
# ### The four intrinsics
#
# Each function returns a description and an implementation. The descriptions are the same on every path, so they come
# from `kernels/intrinsics.py`. `T.reads` and `T.writes` tell TVM which memory a call touches, since it cannot see
# inside the call.
#
# WMMA can load a tile that is stored either way round, so a transposed operand needs no extra copy. Its load only says
# `col_major` in place of `row_major`, or the reverse.


# %%
def define_fill(instruction: TensorInstruction) -> Definition:
    c = accumulator_tile(instruction)

    @decorators.prim_func(s_tir=True)
    def implementation(c_handle: T.handle) -> None:
        C = c.match(c_handle)
        with T.sblock("root"):
            T.reads()
            T.writes(c.whole(C))
            T.tvm_fill_fragment(*shaped_fragment(C), T.cast(0, c.dtype.storage))

    return describe_fill(c), implementation


def define_load(instruction: TensorInstruction, operand: Operand) -> Definition:
    shared, held = Tile((_SIDE, _SIDE), instruction.dtype, SHARED), operand_tile(instruction, operand)
    order = "row_major" if operand.k_major == (operand.name == "a") else "col_major"

    @decorators.prim_func(s_tir=True)
    def implementation(shared_handle: T.handle, held_handle: T.handle) -> None:
        Shared = shared.match(shared_handle)
        Held = held.match(held_handle)
        with T.sblock("root"):
            T.reads(shared.whole(Shared))
            T.writes(held.whole(Held))
            T.tvm_load_matrix_sync(*shaped_fragment(Held), Shared.access_ptr("r"), Shared.strides[0], order)

    return describe_copy(shared, held), implementation


def define_multiply(instruction: TensorInstruction, left: Operand, right: Operand) -> Definition:
    a, b, c = operand_tile(instruction, left), operand_tile(instruction, right), accumulator_tile(instruction)

    @decorators.prim_func(s_tir=True)
    def implementation(a_handle: T.handle, b_handle: T.handle, c_handle: T.handle) -> None:
        A = a.match(a_handle)
        B = b.match(b_handle)
        C = c.match(c_handle)
        with T.sblock("root"):
            T.reads(c.whole(C), a.whole(A), b.whole(B))
            T.writes(c.whole(C))
            T.tvm_mma_sync(*fragment(C), *fragment(A), *fragment(B), *fragment(C))

    return describe_update(a, b, c, _SIDE, left.orient, right.orient), implementation


def define_store(instruction: TensorInstruction) -> Definition:
    c, shared = accumulator_tile(instruction), Tile((_SIDE, _SIDE), instruction.acc, SHARED)

    @decorators.prim_func(s_tir=True)
    def implementation(c_handle: T.handle, shared_handle: T.handle) -> None:
        C = c.match(c_handle)
        Shared = shared.match(shared_handle)
        with T.sblock("root"):
            T.reads(c.whole(C))
            T.writes(shared.whole(Shared))
            T.tvm_store_matrix_sync(*shaped_fragment(C), Shared.access_ptr("w"), Shared.strides[0], "row_major")

    return describe_copy(c, shared), implementation


# %% [markdown]
# ### The schedule
#
# `tensorize` needs loops of exactly the description's size. So we split every loop by 16, move the inner parts
# together, and hand those over. `cache_read` adds the copies from shared memory to fragments, which become the loads.
# The outer loops, over fragments, are unrolled, because an array stays in registers only if every index into it is a
# constant.


# %%
def cut_into_fragments(sch: s_tir.Schedule, block: Any, rank: int) -> tuple[list[Any], Any]:
    """Tile the last `rank` loops of a block. Returns the loops over fragments, K first, and the loop to tensorize."""
    outer, inner = zip(*(sch.split(loop, [None, _SIDE]) for loop in sch.get_loops(block)[-rank:]), strict=True)
    over_fragments = [*outer[2:], *outer[:2]]
    sch.reorder(*over_fragments, *inner)
    for loop in over_fragments:
        unroll(sch, loop)
    return over_fragments, inner[0]


def tensorize_wmma(gemm: SizedGemm, instruction: TensorInstruction, tiles: Tiles) -> s_tir.Schedule:
    tiled = tile_matmul(gemm, instruction, tiles, _ACCUMULATOR)
    sch, name = tiled.sch, f"wmma.{gemm.dtype}.{gemm.acc}"

    (k_loop, _, _), multiply = cut_into_fragments(sch, tiled.update, rank=3)
    replacements = []
    for index, operand in enumerate((tiled.a, tiled.b), start=1):
        load = sch.cache_read(tiled.update, index, f"wmma.matrix_{operand.name}")
        sch.compute_at(load, k_loop, preserve_unit_loops=True)
        replacements.append((load, f"load.{operand}", partial(define_load, instruction, operand)))
    replacements.append((tiled.fill, "fill", partial(define_fill, instruction)))
    replacements.append((tiled.store, "store", partial(define_store, instruction)))
    for block, step, define in replacements:
        sch.tensorize(cut_into_fragments(sch, block, rank=2)[1], registered(f"{name}.{step}", define))
    define = partial(define_multiply, instruction, tiled.a, tiled.b)
    sch.tensorize(multiply, registered(f"{name}.multiply.{tiled.a}.{tiled.b}", define))
    return tiled.finish(gemm.dtype)


# %% [markdown]
# ## Limits
#
# Only the 16x16x16 shape is used, though WMMA also has 32x8x16 and 8x32x16. The hardware takes tf32, but that needs the
# fragment type `precision::tf32`, and TVM's code generator [accepts no 32-bit operand fragment][types]. tf32 goes by
# [`mma.sync`](tensorize_mma.md) instead.
#
# [types]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1649 "supported_wmma_input_dtype"
