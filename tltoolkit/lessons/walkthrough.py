"""Follow one 16x16x16 matrix multiply from three loops to SASS."""

# %% [markdown]
# # One matmul, from loop to SASS
#
# This page takes the smallest useful matrix multiply, 16x16x16 in f16, and turns it into Tensor Core code for an Ada
# GPU (sm_89). It assumes that you can read CUDA, and nothing else. Every listing and number below was printed by
# the code on this page, on a machine with no GPU.
#
# Here is the whole story in five lines.
#
# 1. You write the multiply as [three loops](#the-loops), in the language of the TVM compiler.
# 2. A [tensor intrinsic](#what-a-tensor-intrinsic-is) tells TVM which loops an instruction can replace, and with what.
# 3. A [schedule](#the-schedule) reshapes your loops until they match the intrinsic. Then `tensorize` replaces them with
#    the instruction.
# 4. [Lowering passes](#the-passes) turn the result into plain statements, which TVM prints as CUDA C++.
# 5. NVIDIA's compilers turn that into [PTX and then SASS](#cuda-ptx-and-sass), the GPU's machine code.
#
# The Tensor Cores enter at `tensorize`, and everything after it is translation. At the end we
# [follow one thread's numbers](#one-lane) through the instructions.

# %%
from typing import Any

import numpy as np
from tvm import s_tir
from tvm.script import tirx as T

import tltoolkit
from tltoolkit.compiler.demonstration import show, show_ptx
from tltoolkit.compiler.observing import record_passes
from tltoolkit.isa.dtypes import F16
from tltoolkit.isa.fragments import operand_fragment
from tltoolkit.lessons.registers import watch
from tltoolkit.lessons.walkthrough_output import (
    show_change,
    show_cuda,
    show_passes,
    show_sass,
    show_step,
)

# %% [markdown]
# ## The loops
#
# TVM does not start from CUDA. It starts from TensorIR, a language of loops over buffers that is written in Python's
# syntax. The function below is never run by Python: `T.prim_func` parses its text into a syntax tree, which we call
# the IR. It computes `C = A @ B.T`. As in a neural network's linear layer, both inputs have the summed index `k` last.


# %%
@T.prim_func(s_tir=True)
def matmul(a: T.handle, b: T.handle, c: T.handle) -> None:
    A = T.match_buffer(a, (16, 16), "float16")
    B = T.match_buffer(b, (16, 16), "float16")
    C = T.match_buffer(c, (16, 16), "float32")
    for i, j, k in T.grid(16, 16, 16):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += T.cast(A[vi, vk], "float32") * T.cast(B[vj, vk], "float32")


# %% [markdown]
# - `T.match_buffer` gives a pointer a shape and a type, and `T.grid` is three nested loops.
# - `T.sblock` wraps the loop body in a *schedulable block*: a named statement that TVM may move around. It has
#   nothing to do with a CUDA thread block.
# - `"SSR"` says that `vi` and `vj` are *spatial* (each value is another output) and `vk` is a *reduction*. `T.init`
#   runs before the first step of the reduction.
#
# Nothing here mentions threads, shared memory or Tensor Cores. If we merely spread `i` and `j` over threads, we would
# get a correct kernel made of ordinary multiply-adds, [with no warning](../pitfalls.md).
#
# ## What the hardware wants
#
# On Ada, the Tensor Core instruction is `mma.sync`. All 32 threads of a warp, its *lanes*, execute it together. With
# the shape `m16n8k16` it multiplies a 16x16 piece of A by a piece of B and adds the result to a 16x8 piece of C. Our
# C is 16 wide, so we need two of them.
#
# The instruction reads and writes only registers. No lane holds a whole matrix: each holds a few elements, called
# its *fragment*, and NVIDIA fixes which. For our C, each lane holds 8 of the 256 sums, by this rule:


# %%
def holder(row: Any, col: Any) -> tuple[Any, Any]:
    """The lane that holds C[row, col], and which of that lane's 8 values it is."""
    lane = row % 8 * 4 + col % 8 // 2
    value = col // 8 * 4 + row // 8 * 2 + col % 2
    return lane, value


# %% [markdown]
# Four neighbouring lanes share a row and take two columns each. That covers an 8x8 square, and the pattern repeats in
# the other three squares. A and B are spread over the lanes in the same way, though B counts its squares in another
# order. This is what lane 5 holds:
#
# <!-- generated: figure: one lane -->
#
# A second instruction, `ldmatrix`, brings A and B into that layout. It reads 8x8 squares from shared memory and gives
# every lane its part of each. A full-size kernel on `mma.sync` therefore moves its data like this:
#
# <!-- generated: figure: way to registers, mma -->
#
# Ours is small enough to be simpler. It copies with ordinary loads and stores, keeps its tiles as plain row-major
# arrays (padding or swizzling them only avoids bank conflicts), and stores the sums straight from registers to global
# memory.
#
# ## What a tensor intrinsic is
#
# TVM's schedules know nothing about `mma.sync`. We teach them with a *tensor intrinsic*, which is a find-and-replace
# rule made of two functions.
#
# The **description** is what to find. It says in plain loops what the instructions compute, and in which memory
# (which *scope*) the operands must be. Here A and B are in shared memory. C is in the scope `local`, which is private
# to a thread and ends up in registers. We declare it as a table of 32 lanes by 8 values, so that the loops can speak of
# all of C. Each thread will touch only its own row of that table.


# %%
@T.prim_func(s_tir=True)
def description(a: T.handle, b: T.handle, c: T.handle) -> None:
    A = T.match_buffer(a, (16, 16), "float16", scope="shared")
    B = T.match_buffer(b, (16, 16), "float16", scope="shared")
    C = T.match_buffer(c, (32, 8), "float32", scope="local")
    with T.sblock("root"):
        T.reads(C[0:32, 0:8], A[0:16, 0:16], B[0:16, 0:16])
        T.writes(C[0:32, 0:8])
        for i, j, k in T.grid(16, 16, 16):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[holder(vi, vj)] = C[holder(vi, vj)] + T.cast(A[vi, vk], "float32") * T.cast(B[vj, vk], "float32")


# %% [markdown]
# The **implementation** is what to put there instead. It takes the same three buffers, and it is written from one
# lane's point of view, as CUDA is. `T.ptx[...]` stands for one PTX instruction, and `access_ptr("r", ...)` is a pointer
# that also tells TVM that the buffer is read through it.


# %%
def ldmatrix(registers: Any, tile: Any, lane: Any, *, down_first: bool) -> Any:
    """Load a tile's four 8x8 squares, one into each register. Each lane gives the address of one of their 32 rows."""
    square, line = lane // 8, lane % 8
    down, across = (square % 2, square // 2) if down_first else (square // 2, square % 2)
    address = tile.access_ptr("r", offset=(down * 8 + line) * 16 + across * 8)
    return T.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"](*(registers[n] for n in range(4)), address)


def mma(C: Any, a_held: Any, b_held: Any, lane: Any, half: Any) -> Any:
    """Add A times one half of B to the left or right half of C."""
    sums = [C[lane, half * 4 + n] for n in range(4)]
    a, b = [a_held[n] for n in range(4)], [b_held[half * 2 + n] for n in range(2)]
    return T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"](*sums, *a, *b, *sums)


@T.prim_func(s_tir=True)
def implementation(a: T.handle, b: T.handle, c: T.handle) -> None:
    A = T.match_buffer(a, (16, 16), "float16", scope="shared")
    B = T.match_buffer(b, (16, 16), "float16", scope="shared")
    C = T.match_buffer(c, (32, 8), "float32", scope="local")
    with T.sblock("root"):
        T.reads(C[0:32, 0:8], A[0:16, 0:16], B[0:16, 0:16])
        T.writes(C[0:32, 0:8])
        for lane in T.thread_binding(32, "threadIdx.x"):
            a_held = T.alloc_buffer((4,), "uint32", scope="local")  # two f16 in each register
            b_held = T.alloc_buffer((4,), "uint32", scope="local")
            ldmatrix(a_held, A, lane, down_first=True)
            ldmatrix(b_held, B, lane, down_first=False)
            for half in T.unroll(2):
                mma(C, a_held, b_held, lane, half)


# %% [markdown]
# TVM [compares your loops with the description][compare] node by node: the extents, the types, the scopes and the
# index expressions must all agree. It never compares the description with the implementation. That the two compute
# the same is the author's promise, which we will test by running the kernel.
#
# Our `matmul` does not match yet. Its operands are in global memory, its C is 16x16 rather than 32x8, and it has an
# `init`. Closing those gaps is the schedule's job.
#
# [compare]: tvm:src/s_tir/schedule/ir_comparator.h#L37 "class TensorizeComparator"
#
# ## The schedule
#
# A [`Schedule`][schedule] holds a copy of the function, and has methods that rewrite it without changing what it
# computes. They are called *schedule primitives*. Each step below is a few of them, followed by the difference that
# they make. The listings leave out the lines on which each block declares what it reads and writes, and end very long
# lines with `...`.
#
# [schedule]: tvm:python/tvm/s_tir/schedule/schedule.py#L115 "class Schedule(Object)"
#
# ### Step 1: one thread block
#
# TVM has no `<<<grid, block>>>`. You *bind* a loop to `blockIdx.x` or `threadIdx.x`, and its iterations become
# thread blocks or threads. One thread block is enough for us, so we add a loop of one iteration and bind that.


# %%
def use_one_thread_block(sch: s_tir.Schedule) -> None:
    i, _j, _k = sch.get_loops("C")
    sch.bind(sch.add_unit_loop(i), "blockIdx.x")


if __name__ == "__main__":
    sch = s_tir.Schedule(matmul)
    show_step(sch, use_one_thread_block)

# %% [markdown]
# ### Step 2: copy A and B to shared memory
#
# `ldmatrix` reads only shared memory. `cache_read` makes a new buffer there, adds loops that fill it, and points
# the multiply at it. `compute_at` moves those loops inside our thread block.
#
# Then we share out the copy. `fuse` joins its two loops into one of 256, and `split` cuts that into 32 lanes of 8
# elements. `vectorize` asks for those 8 to move as one access of 16 bytes.


# %%
def copy_to_shared_memory(sch: s_tir.Schedule) -> None:
    thread_block = sch.get_loops("C")[0]
    for operand in (0, 1):  # A, then B
        copy = sch.cache_read("C", operand, "shared")
        sch.compute_at(copy, thread_block)
        _, rows, cols = sch.get_loops(copy)
        lane, element = sch.split(sch.fuse(rows, cols), [32, 8])
        sch.bind(lane, "threadIdx.x")
        sch.vectorize(element)


if __name__ == "__main__":
    show_step(sch, copy_to_shared_memory)

# %% [markdown]
# TVM names a loop after its history: `ax0_ax1_fused_0` is the outer part of what `ax0` and `ax1` were fused into.
# Notice that nobody has written a `__syncthreads()`. A pass will add it.
#
# ### Step 3: keep the sums in registers
#
# `cache_write` is the mirror image: the multiply now adds into a new buffer, `C_local`, and new loops copy that to
# `C` at the end. `mma.sync` only ever adds, so `decompose_reduction` moves the zeroing into loops of its own. The one
# block has become three: `C_init`, `C_update` and the final copy, which is named after the buffer that it reads.


# %%
def sum_in_registers(sch: s_tir.Schedule) -> None:
    thread_block, i, _j, _k = sch.get_loops("C")
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), thread_block)
    sch.decompose_reduction("C", i)


if __name__ == "__main__":
    show_step(sch, sum_in_registers)

# %% [markdown]
# ### Step 4: lay the sums out as the hardware does
#
# `transform_layout` changes where each element of a buffer is stored, and rewrites every access to match. We give it
# `holder`, so `C_local` becomes the table of 32 lanes by 8 values that the description asks for.


# %%
def lay_out_as_fragment(sch: s_tir.Schedule) -> None:
    sch.transform_layout("C_update", ("write", 0), holder)


if __name__ == "__main__":
    show_step(sch, lay_out_as_fragment)

# %% [markdown]
# ### Step 5: let each lane handle its own sums
#
# A thread can reach only its own registers. So the lane that holds a sum must be the one that zeroes it and, at the
# end, stores it. We cut the two loops of `C_init` and of the final copy into the same five pieces that `holder` uses.
# Two of the pieces make the lane, and three make the value.


# %%
def give_each_lane_its_sums(sch: s_tir.Schedule) -> None:
    for block in ("C_init", "C_local"):
        _, rows, cols = sch.get_loops(block)
        row_half, row_in_square = sch.split(rows, [2, 8])
        col_half, col_pair, col_in_pair = sch.split(cols, [2, 4, 2])
        sch.reorder(row_in_square, col_pair, col_half, row_half, col_in_pair)
        sch.bind(sch.fuse(row_in_square, col_pair), "threadIdx.x")
        sch.unroll(sch.fuse(col_half, row_half, col_in_pair))


if __name__ == "__main__":
    show_step(sch, give_each_lane_its_sums)

# %% [markdown]
# ### Step 6: tensorize
#
# The three loops around `C_update` now say exactly what the description says. We register the intrinsic under a
# name, and [`tensorize`][tensorize] checks the match and swaps the loops for the implementation. Had anything
# differed, it would have raised an error rather than carry on.
#
# [tensorize]: tvm:src/s_tir/schedule/primitive/blockize_tensorize.cc#L754 "void Tensorize("


# %%
def tensorize(sch: s_tir.Schedule) -> None:
    s_tir.TensorIntrin.register("walkthrough.mma", description, implementation, override=True)
    _, i, _j, _k = sch.get_loops("C_update")
    sch.tensorize(i, "walkthrough.mma")


if __name__ == "__main__":
    show_step(sch, tensorize)

# %% [markdown]
# **This is the moment at which the kernel reaches the Tensor Cores.** The scalar multiply-add is gone, and
# `T.ptx.ldmatrix` and `T.ptx.mma` stand in its place. Everything that follows only carries those calls along. Here are
# the six steps together:


# %%
def scheduled() -> s_tir.Schedule:
    sch = s_tir.Schedule(matmul)
    use_one_thread_block(sch)
    copy_to_shared_memory(sch)
    sum_in_registers(sch)
    lay_out_as_fragment(sch)
    give_each_lane_its_sums(sch)
    tensorize(sch)
    return sch


# %% [markdown]
# You will seldom write such a schedule by hand. `tltoolkit.tensorize(matmul, "sm_89")` writes one
# [for any shape](../stages/tensorize_mma.md), and TVM has [automatic ways](../choosing.md) of its own. They take the
# same kinds of step, with more loops around them, and details such as padded tiles.
#
# ## The passes
#
# The IR still has blocks, 2-D buffers and five separate loops over `threadIdx.x`, none of which CUDA has. *Lowering*
# removes them. It is a [fixed list of passes][pipeline], each a small rewrite of the whole function. Below are those
# that changed our kernel, in order, with the number of `T.ptx.mma` calls in the IR after each.
#
# [pipeline]: tvm:python/tvm/s_tir/pipeline.py#L28 "def default_s_tir_pipeline("

# %%
if __name__ == "__main__":
    runs = record_passes(scheduled(), "sm_89")
    show_passes(runs)

# %% [markdown]
# No pass creates the multiply. There is one from the start, and two once `UnrollLoop` has written out the loop over
# `half`. [The pipeline](../pipeline.md) explains each of them. Two show well what lowering is like.
#
# [`VectorizeLoop`][vectorize] turns each lane's loop over 8 elements into one wide load and store:
#
# [vectorize]: tvm:src/tirx/transform/vectorize_loop.cc#L1196 "Pass VectorizeLoop("

# %%
if __name__ == "__main__":
    show_change(runs, "VectorizeLoop")

# %% [markdown]
# [`ThreadSync`][sync] sees that lanes write shared memory which other lanes then read, and puts a barrier between:
#
# [sync]: tvm:src/s_tir/transform/thread_storage_sync.cc#L350 "Pass ThreadSync("

# %%
if __name__ == "__main__":
    show_change(runs, "ThreadSync")

# %% [markdown]
# ## CUDA, PTX and SASS
#
# `tltoolkit.build` runs those passes and then three translators: TVM's code generator, NVRTC and ptxas.
#
# ### CUDA C++
#
# The code generator prints the IR statement by statement. Each `T.ptx` call becomes a call to a small function that
# [holds the instruction as inline assembly][codegen].
#
# [codegen]: tvm:python/tvm/backend/cuda/ptx/engine.py#L108 "register_codegen("

# %%
if __name__ == "__main__":
    kernel = tltoolkit.build(scheduled(), "sm_89")
    show_cuda(kernel.cuda, "matmul_kernel", "alignas", "uint4", "__syncthreads", "tvm_builtin_ptx")
    show_cuda(kernel.cuda, "ptx_mma_sync")

# %% [markdown]
# The excerpt leaves out the zeroing and the final stores. `C_local` is declared with all 256 sums and indexed by
# `threadIdx.x`, which looks bound for slow local memory. But every read is of an element that the same thread has just
# written, so the next compiler passes the 8 values on in registers and drops the array. (The kernels of
# `tltoolkit.tensorize` do not rely on that, and [declare only the 8](../stages/tensorize_mma.md#why-c-has-two-shapes).)
#
# ### PTX
#
# NVRTC is NVIDIA's CUDA compiler as a library. It produces PTX, an assembly language with unlimited registers that is
# not yet tied to one chip. Inline assembly passes through as it is. Without its address arithmetic, the kernel is:

# %%
if __name__ == "__main__":
    show_ptx(kernel.ptx, "ld.global", "st", "bar", "ldmatrix", "mma")

# %% [markdown]
# Read the name `mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32` from the left:
#
# | Part | Meaning |
# | --- | --- |
# | `sync.aligned` | The lanes wait for each other, and all must execute this same instruction |
# | `m16n8k16` | The result is 16x8, and each of its elements sums 16 products |
# | `row.col` | Both operands run along `k`: the rows of A, and the columns of the right factor, `B.T` |
# | `f32.f16.f16.f32` | The types of the four operands: the result, A, B, and the sums so far |
#
# ### SASS
#
# ptxas turns PTX into SASS, the machine code of one architecture. `ldmatrix` becomes `LDSM`, and `mma.sync` becomes
# `HMMA`, whose `16816` is the shape again. `RZ` is a register that always reads zero: the sums so far.

# %%
if __name__ == "__main__":
    show_sass(kernel.sass, "LDG", "STS", "BAR", "LDSM", "HMMA", "STG")

# %% [markdown]
# `HMMA` is the proof that the Tensor Cores do the work. PTX alone is not, because ptxas may
# [replace an instruction with ordinary arithmetic](../pitfalls.md) on a chip that lacks it. A green box like the next
# one is a *claim*: it is compiled and checked each time this site is built, and the build fails if it is false.
#
# ```claim
# arch = "sm_89"
# source = "walkthrough.py:scheduled"
# count = { "ldmatrix.x4" = 2, "mma.sync.m16n8k16" = 2 }
# forbid = ["fma", "st.local"]
# expect_sass = ["LDSM", "HMMA.16816"]
# ```
#
# <!-- site only -->
#
# ### All three, side by side
#
# These are the whole listings, linked by the compilers' own line information. Every kernel in
# [the evidence](../evidence/index.md) has such a view, and [`trace`](../trace.md) makes one for a function of yours.
#
# <!-- generated: walk-through listings -->
#
# <!-- end of site only -->
#
# ## One lane
#
# Is it right? tltoolkit has an *executor*, which runs PTX on the CPU and looks for races as it goes. We choose inputs
# that are easy to trace. Each element of A spells its own position: `A[9, 2]` is 902. B has ones on and below its
# diagonal, so `C[i, j]` is the sum of the first `j + 1` elements in row `i` of A.

# %%
if __name__ == "__main__":
    A = np.fromfunction(lambda row, col: 100 * row + col, (16, 16)).astype("float16")
    B = np.tri(16, dtype="float16")
    C = np.zeros((16, 16), "float32")

    run = kernel.simulate(A, B, C)
    expected = A.astype("float32") @ B.T
    assert np.array_equal(run.buffers[2], expected) and not run.findings
    print(f"Equal to NumPy: {np.array_equal(run.buffers[2], expected)}. Races and other findings: {len(run.findings)}.")

# %% [markdown]
# Now we run it again and read the registers of lane 5 after each `ldmatrix` and `mma.sync`.
#
# ### Through ldmatrix
#
# Each lane gives `ldmatrix` one address, that of a row of 8 elements, and gets back four registers with two f16 in
# each.

# %% tags=["fold"]
if __name__ == "__main__":
    LANE = 5
    load_a, load_b, *halves = watch(kernel.ptx, [A, B, C], "ldmatrix", "mma")

    for name, matrix, load, rows in (("A", A, load_a, 16), ("B", B, load_b, 8)):
        fragment = operand_fragment(rows, 16, F16).tiled(16 // rows)
        (addresses,) = load.operands[1].values()
        row, col = divmod(int(addresses[LANE] - addresses[0]) // matrix.itemsize, 16)
        lines = [f"gives the address of {name}[{row}, {col}:{col + 8}]", "receives"]
        for number, (register, pair) in enumerate(load.values(0, LANE, "float16")):
            row, col = fragment.position(LANE, 2 * number)
            assert np.array_equal(pair, matrix[row, col : col + 2])
            lines.append(f"  {register} = {pair[0]:3.0f}, {pair[1]:3.0f}   {name}[{row}, {col}:{col + 2}]")
        show(f"lane {LANE}, in the ldmatrix of {name}", "\n".join(lines))

# %% [markdown]
# Lane 5 named row 5, and received nothing from row 5. The addresses of all 32 lanes together say *what the warp
# loads*. The fragment layout then says *who gets it*: lane 5 gets columns 2 and 3 of row 1 in each 8x8 square. Those
# are the lit cells of [the picture above](#what-the-hardware-wants).
#
# ### Through mma.sync
#
# Both multiplies take all four registers of A. Each takes two of B's, and gives the lane four sums.

# %% tags=["fold"]
if __name__ == "__main__":
    position_of = {holder(row, col): (row, col) for row in range(16) for col in range(16)}
    for half, seen in enumerate(halves):
        lines = [f"gives {', '.join(seen.operands[1])} of A", f"and {', '.join(seen.operands[2])} of B", "receives"]
        for number, (register, (total,)) in enumerate(seen.values(0, LANE, "float32")):
            row, col = position_of[LANE, 4 * half + number]
            assert total == expected[row, col]
            lines.append(f"  {register:<4} = {total:5.0f}   C[{row}, {col}]")
        show(f"lane {LANE}, in the {('first', 'second')[half]} mma.sync", "\n".join(lines))

# %% [markdown]
# Check the first by hand: `C[1, 2]` is 100 + 101 + 102 = 303. Yet lane 5 never held the 100 or the 101, which were
# in lane 4. Nor did it hold row 2 of B, which was in lanes 8 to 11. `mma.sync` is not 32 small multiplies side by side.
# It is one operation on the registers of the whole warp, and that is why every element must be in exactly the right
# lane.
#
# ## What changes on Volta and on Hopper
#
# The story stays the same on other GPUs: loops, an intrinsic, a schedule, passes. What changes is the intrinsic. We let
# `tltoolkit.tensorize` schedule the same `matmul` for the first GPU with Tensor Cores, and for the H100.
#
# ### Volta (sm_70)
#
# Volta has no `ldmatrix`, so each lane fetches its own elements with ordinary loads. Its `mma.sync` has the shape
# `m8n8k4`, with [another fragment layout](../fragments.md). A warp runs four of those at once, which covers our 16x16
# result, but only 4 steps of `k`. So it takes four instructions.

# %%
if __name__ == "__main__":
    volta = tltoolkit.build(tltoolkit.tensorize(matmul, "sm_70", path="mma"), "sm_70")
    assert np.array_equal(volta.simulate(A, B, C).buffers[2], expected)
    show_ptx(volta.ptx, "ld.shared.v2.b32", "mma")

# %% [markdown]
# ```claim
# arch = "sm_70"
# path = "mma"
# count = { "mma.sync.m8n8k4" = 4 }
# forbid = ["ldmatrix"]
# ```
#
# ### Hopper (sm_90)
#
# Hopper still runs our `mma.sync` kernel, but its full speed needs a new instruction, `wgmma`. It exists only in the
# target `sm_90a`, which tltoolkit picks by itself when a kernel needs it. Three things differ.
#
# - **Four warps issue it together**, as a *warpgroup*, and its result always has 64 rows. Our 16 are padded with zeros.
# - **It reads A and B straight from shared memory.** There is no `ldmatrix`. In place of registers it takes two
#   64-bit *descriptors*, which say where the tiles are.
# - **It is asynchronous.** The threads go on while it runs, and must wait before they touch the sums.

# %%
if __name__ == "__main__":
    hopper = tltoolkit.build(tltoolkit.tensorize(matmul, "sm_90", path="wgmma"), "sm_90")
    assert np.array_equal(hopper.simulate(A, B, C).buffers[2], expected)
    show_ptx(hopper.ptx, "st.shared.v4", "fence", "bar", "wgmma")

# %% [markdown]
# `wgmma.fence` guards the registers that hold the sums, and `commit_group` and `wait_group` are the wait. The operands
# of the multiply are the sums, the two descriptors and [five switches](../stages/tensorize_wgmma.md): whether to add to
# the sums, and whether to negate or transpose each input. The last two barriers belong to the store of C, which this
# kernel makes through shared memory.
#
# The subtle line is `fence.proxy.async`, before the barrier. `wgmma` reaches shared memory by another route than
# ordinary stores do. A barrier makes threads wait for each other, but it does not make what was written by one route
# visible on the other. That takes this [proxy fence](../stages/inject_fence_proxy.md). TVM does not add it, so one of
# our passes does.
#
# ```claim
# arch = "sm_90"
# path = "wgmma"
# order = ["st.shared", "fence.proxy.async", "bar.sync", "wgmma.mma_async"]
# forbid = ["ldmatrix"]
# expect_sass = ["HGMMA"]
# ```
#
# ## Where to go next
#
# - [The pipeline](../pipeline.md) is the map of the whole flow.
# - [Choosing a path](../choosing.md) compares `mma.sync` with `wgmma` and with WMMA, the older C++ API.
# - [The pipelined Hopper kernel](hopper.md) goes from a correct `wgmma` to a fast one.
# - To try this on your own code, start with [Triton](../for-triton.md), [TileLang](../for-tilelang.md) or
#   [TVM](../for-tvm.md).
