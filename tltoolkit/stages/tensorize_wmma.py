"""Tensorize a matmul onto the WMMA API."""

# %% [markdown]
# # Tensorize: WMMA
#
# WMMA keeps its fragments opaque. A warp loads a 16x16 tile into a fragment, multiplies fragments and stores one,
# and never learns which lane holds what. TVM models this with three buffer scopes (`wmma.matrix_a`,
# `wmma.matrix_b`, `wmma.accumulator`) and four calls that its CUDA codegen prints as `nvcuda::wmma::...`.
#
# This stage accepts a plan on the WMMA path: f16, bf16 or s8, in any layout and shape. It starts from the
# tiled schedule that all paths share (`kernels/schedule.py`), which pads in shared memory: WMMA cannot mask.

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
# ## Fragments
#
# In the schedule a fragment buffer is still a matrix. Codegen declares it as an array of C++ fragments, so each
# call names the buffer and the position of its 16x16 tile in that array.

# %%
_SIDE = 16
_ACCUMULATOR = "wmma.accumulator"


def fragment(tile: Any) -> tuple[Any, Any]:
    """The buffer that `tile` is a window on, and which of its fragments the window covers."""
    row, col = tile.elem_offset // tile.strides[0], tile.elem_offset % tile.strides[0]
    return tile.data, row // _SIDE * (tile.strides[0] // _SIDE) + col // _SIDE


def shaped_fragment(tile: Any) -> tuple[Any, ...]:
    """The same with m, n and k, from which TVM's InferFragment works out the C++ type."""
    data, index = fragment(tile)
    return data, _SIDE, _SIDE, _SIDE, index


def operand_tile(instruction: TensorInstruction, operand: Operand) -> Tile:
    return Tile((_SIDE, _SIDE), instruction.dtype, f"wmma.matrix_{operand.name}")


def accumulator_tile(instruction: TensorInstruction) -> Tile:
    return Tile((_SIDE, _SIDE), instruction.acc, _ACCUMULATOR)


# %% [markdown]
# ## Four intrinsics
#
# Fill, load, multiply, store. The layout belongs to the type of an operand fragment, so a transposed operand
# changes one word of its load.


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
# ## The schedule
#
# Cut every loop into 16s and hand the innermost ones to `tensorize`. The loops over fragments are unrolled,
# because an array of fragments stays in registers only if every index is a constant.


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
# ## Before and after
#
# The PTX is `wmma.mma.sync`, not `mma.sync`: the two are different instructions, even though both end as HMMA.

# %%
if __name__ == "__main__":
    from tltoolkit.compiler.demonstration import show_tensorize

    show_tensorize("sm_80", "wmma")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_80"
# path = "wmma"
# expect = ["wmma.load.a", "wmma.mma.sync.m16n16k16", "wmma.store"]
# forbid = ["mma", "ldmatrix"]
# expect_sass = ["HMMA"]
# ```
#
# ## Limits
#
# Only the 16x16x16 shape is used. tf32 needs the fragment type `precision::tf32`, which TVM's codegen cannot print.
