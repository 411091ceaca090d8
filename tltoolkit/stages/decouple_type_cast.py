"""Give the casts and the memory accesses of a vectorised loop each their own width."""

# %% [markdown]
# # Decoupling casts from memory
#
# A thread moves memory fastest 16 bytes at a time. In TVM you ask for that by marking a loop `T.vectorized`. Its
# iterations, the *lanes*, then become one operation on a vector type such as `float4`.
#
# That breaks down when the loop converts between types of different sizes, because the whole loop has one number of
# lanes. Take a loop that turns f32 into int8. With 16 lanes the result is one 16-byte store, but the input is a vector
# of 16 floats, which CUDA does not have, so [TVM stops with an error][refuse]. With 4 lanes it compiles, but stores
# only 4 bytes at a time.
#
# [refuse]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L652 "Cannot convert type"
#
# `DecoupleTypeCast` splits such a loop into up to three, which hand their values on in registers: one loads, one
# computes and one stores. Each gets the number of lanes that suits it.

# %% [markdown]
# ## Before and after
#
# Each thread scales 16 floats and converts them to int8.

# %% tags=["fold"]
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_change, show_ptx
    from tltoolkit.stages import decouple_type_cast as stage

    @T.prim_func(s_tir=True)
    def example(source: T.handle, target: T.handle) -> None:
        Source = T.match_buffer(source, (32, 16), "float32")
        Target = T.match_buffer(target, (32, 16), "int8")
        for thread in T.thread_binding(32, "threadIdx.x"):
            for i in T.vectorized(16):
                Target[thread, i] = T.cast(Source[thread, i] * T.float32(8), "int8")

    show_change(example, stage.DecoupleTypeCast())
    show_ptx(build(example, "sm_89").ptx, "ld.global", "st.global", title="PTX after the pass (loads and stores only)")

# %% [markdown]
# Look at the number in each `T.vectorized`: the loads and the cast now run 4 lanes at a time, and the store keeps its
# 16. The two `_staged` buffers are registers. In the PTX, four 16-byte loads feed one 16-byte store.
#
# ## The proof
#
# With the pass, a thread writes its 16 bytes with a single vector store:
#
# ```claim
# arch = "sm_89"
# source = "../../mre/wide_cast.py"
# count = { "st.global" = 1, "st.global.v4" = 1 }
# ```
#
# TVM's own pipeline refuses the same function:
#
# ```claim
# arch = "sm_89"
# source = "../../mre/wide_cast.py"
# pipeline = "s_tir"
# rejected = "Cannot convert type"
# ```
#
# A vectorised `cp.async` with a cast in its predicate is left alone, so it is never given an address in local memory:
#
# ```claim
# arch = "sm_89"
# source = "../../mre/cp_async_cast.py:subject"
# expect = ["cp.async.ca.shared.global"]
# forbid = ["cvta.local"]
# ```
#
# ## The code
#
# The pass takes its name and its idea from [TileLang's `DecoupleTypeCast`][tilelang]. It accepts any TVM function (a
# PrimFunc), and must run before TVM turns its loops into vectors.
#
# [tilelang]: https://github.com/tile-ai/tilelang/pull/1644

# %%
from collections.abc import Iterator
from math import gcd
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.isa.dtypes import BF16, E4M3, E5M2
from tltoolkit.isa.features import Feature
from tltoolkit.isa.instructions import INSTRUCTIONS
from tltoolkit.tir.ir import (
    bodies_of,
    collect,
    identity,
    may_have,
    mentions,
    op_name,
    sequence,
    statements,
    substitute,
    target_of,
    with_bodies,
)
from tltoolkit.tir.lanes import consecutive_alignment
from tltoolkit.tir.vector_loops import GuardedStore, NotPlainError, VectorLoop, read_vector_loop
from tltoolkit.tir.vectors import dtype_of, is_cuda_vector, is_zero, zero_filled
from tltoolkit.tir.views import Views

_MOST_COMPUTE_LANES = 4
"""CUDA has conversions for vectors up to this long."""

# %% [markdown]
# ### Which loops are split
#
# Only those whose body is stores, which may stand under variable bindings, conditions and blocks. A loop that runs a
# call for its effect is left alone, whatever casts it holds. That rule comes from TileLang's [pull request 2869][fix].
# There, a cast in the predicate of a `cp.async` set the pass off, which then moved to local buffers the two operands
# whose addresses the copy takes. But `cp.async` can only copy from global to shared memory.
#
# [fix]: https://github.com/tile-ai/tilelang/pull/2869
#
# For the same reason, a cast counts only if it converts the data that is stored. We follow the stored value down to its
# operands, and do not look into indices, conditions or addresses.


# %%
def data_operands(value: Any, guards: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """`value` and everything that it is computed from, each with the conditions under which it is evaluated."""
    yield value, guards
    if choice := as_choice(value):
        condition, if_true, if_false = choice
        yield from data_operands(if_true, (*guards, condition))
        yield from data_operands(if_false, (*guards, tirx.Not(condition)))
    else:
        for operand in operands(value):
            yield from data_operands(operand, guards)


def as_choice(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, tirx.Select):
        return value.condition, value.true_value, value.false_value
    return tuple(value.args) if op_name(value) == "if_then_else" else None


def operands(value: Any) -> list[Any]:
    if isinstance(value, tirx.Cast):
        return [value.value]
    if isinstance(value, tvm.ir.Call) and op_name(value) not in ("address_of", "tvm_access_ptr"):
        return [each for each in value.args if tvm.ir.is_prim_expr(each) and not isinstance(each, tvm.ir.StringImm)]
    if isinstance(value, tirx.And | tirx.Or | tirx.Not):
        return []  # conditions, of which the second may guard on the first
    return [getattr(value, name) for name in ("a", "b") if hasattr(value, name)]


def is_memory(buffer: Any) -> bool:
    return bool(buffer.scope() == "global" or buffer.scope().startswith("shared"))


def needs_decoupling(loop: VectorLoop, store: Any) -> bool:
    """Whether a store casts data on its way to or from memory, at more lanes than the cast can take."""
    data = [value for value, _ in data_operands(store.value)]
    buffers = [
        store.buffer,
        *(each.source for each in data if isinstance(each, tvm.ir.TensorLoad) and loop.varies(each)),
    ]
    casts = any(isinstance(value, tirx.Cast) for value in data)
    return casts and any(map(is_memory, buffers)) and loop.extent > compute_lanes(loop, store.value)


# %% [markdown]
# ### How many lanes each loop gets
#
# A load or a store moves up to 16 bytes, as far as we can prove that its addresses are consecutive and aligned. The
# computation gets up to four lanes, and no more than 16 bytes of its widest type.
#
# Some computations have no vector form, and run one lane at a time. Their loads and stores stay wide all the same.
#
# - CUDA converts vectors of fp8 only to and from f32 and f16.
# - Booleans take two bytes each in a vector, and one in a buffer.
# - A type that the architecture lacks, such as bf16 before sm_80, is [emulated by TVM][emulate].
# - To use a scalar in a vector, TVM [repeats it in every lane][repeat]. It cannot do so for a condition, nor for [an
#   8-bit integer that is no literal][literal]. That rules out `X[i] - zero_point` in int8.
# - TVM turns a narrow integer cast of the lane's number into [a vector of that type][ramp], which may not compile.
#
# [emulate]: tvm:python/tvm/s_tir/pipeline.py#L55 "BF16ComputeLegalize()"
# [repeat]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1762 "const BroadcastNode* op"
# [literal]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1768 "as_const_int(op->value)"
# [ramp]: tvm:src/backend/cuda/codegen/codegen_cuda.cc#L1727 "const RampNode* op"


# %%
def narrows_the_lane(value: Any, lane: Any) -> bool:
    """Whether `value` is computed from the lane's number, and is an integer of under 32 bits or a cast to bool."""
    dtype = dtype_of(value)
    is_narrow = isinstance(value, tirx.Cast) if str(dtype) == "bool" else "int" in str(dtype) and dtype.bits < 32
    return is_narrow and any(each.same_as(lane) for each, _ in data_operands(value))


def cuda_can_print(value: Any, lane: Any, lanes: int) -> bool:
    """Whether a stored value, in which the variable `lane` counts the lanes, has a right vector form in CUDA."""

    def is_printable(each: Any) -> bool:
        dtype = dtype_of(each)
        if not is_cuda_vector(dtype, lanes):
            return False
        if not mentions(each, {identity(lane)}):  # a scalar, repeated
            if str(dtype) == "bool" or (str(dtype) in ("int8", "uint8") and not isinstance(each, tirx.IntImm)):
                return False
            return lanes <= _MOST_COMPUTE_LANES or str(dtype) in ("float16", "bfloat16")
        if isinstance(each, tirx.Not) or narrows_the_lane(each, lane):
            return False
        if isinstance(each, tirx.And | tirx.Or):
            return is_printable(each.a) and is_printable(each.b)
        choice = as_choice(each)
        parts = operands(each) if choice is None else choice if isinstance(each, tirx.Select) else choice[1:]
        return all(map(is_printable, parts))

    in_buffers = [value, *collect(value, tvm.ir.TensorLoad)]
    if any(str(dtype_of(each)) == "bool" and mentions(each, {identity(lane)}) for each in in_buffers):
        return False  # a vector gives each boolean two bytes, and a buffer one
    if dtype_of(value).bits == 8 and str(dtype_of(value)) != "bool":  # ZeroFillAsWords sees to these zeros
        padded, _ = zero_filled(value)
        if is_zero(padded) or isinstance(padded, tvm.ir.TensorLoad):
            return is_cuda_vector(dtype_of(value), lanes) if is_zero(padded) else is_printable(padded)
    return is_printable(value)


def compute_lanes(loop: VectorLoop, value: Any) -> int:
    values = [each for each, _ in data_operands(value)]
    for cast in (each for each in values if isinstance(each, tirx.Cast)):
        pair = {str(dtype_of(cast)), str(dtype_of(cast.value))}
        if any(each.startswith("float8") for each in pair) and pair.isdisjoint({"float32", "float16"}):
            return 1
        if not all(loop.has_vectors_of(each) for each in pair):
            return 1
    lanes = min(_MOST_COMPUTE_LANES, *(VECTOR_BYTES * 8 // dtype_of(each).bits for each in values))
    return lanes if cuda_can_print(value, loop.lane, lanes) else 1


def access_lanes(loop: VectorLoop, buffer: Any, offset: Any) -> int:
    """The widest vector in which the lanes of an access can move."""
    alignment = consecutive_alignment(offset, loop.lane, loop.extent)
    if alignment is None or not loop.has_vectors_of(str(buffer.dtype)):
        return 1
    return gcd(VECTOR_BYTES * 8 // tvm.DataType(str(buffer.dtype)).bits, alignment)


def emit(loop: VectorLoop, guards: tuple[Any, ...], store: Any, most_lanes: int) -> Any:
    """One store as a loop over all lanes, in vectors as wide as all its accesses allow."""
    loads = [load for load in collect(store, tvm.ir.TensorLoad) if loop.varies(load)]
    widths = [access_lanes(loop, load.source, loop.views.load_offset(load)) for load in loads]
    widths.append(access_lanes(loop, store.buffer, loop.views.store_offset(store)))
    lanes, dtype = gcd(loop.extent, most_lanes, *widths), str(loop.lane.ty.dtype)
    for guard in reversed(guards):
        store = tirx.IfThenElse(guard, store, None)
    chunk, lane = tirx.Var("chunk", dtype), tirx.Var(loop.lane.name, dtype)
    # TVM refuses to fold a cast of a constant that overflows, so we leave unrolling those to NVRTC.
    may_overflow = any(narrows_the_lane(each, loop.lane) for each in collect(store, tirx.Cast))
    chunk_kind = tirx.ForKind.SERIAL if may_overflow else tirx.ForKind.UNROLLED
    levels = [(lane, lanes, tirx.ForKind.VECTORIZED), (chunk, loop.extent // lanes, chunk_kind)]
    position = (chunk * lanes if lanes < loop.extent else 0) + (lane if lanes > 1 else 0)
    body = substitute(store, {identity(loop.lane): position})
    for variable, extent, kind in levels:
        if extent > 1:
            body = tirx.For(variable, tirx.const(0, dtype), tirx.const(extent, dtype), kind, body)
    return body


# %% [markdown]
# ### Splitting a store
#
# The three loops must touch exactly the memory that the one loop did. So each keeps the conditions that the store stood
# under, its *guards*, and a lane that was not written stays unwritten. A load also keeps the condition of every
# `if_then_else` around it, so it reads nothing that it did not read before.
#
# All loads come first and the store last, so `X[i] = f(X[i])` still reads the old values. If a condition or a binding
# reads a buffer that the loop writes, `read_vector_loop` has saved that value in a register beforehand.


# %%
def decouple(loop: VectorLoop, guarded: GuardedStore) -> Iterator[Any]:
    guards, store, staged = guarded.guards, guarded.store, {}
    for load, conditions in data_operands(store.value):
        if isinstance(load, tvm.ir.TensorLoad) and is_memory(load.source) and loop.varies(load):
            # A binding can put one load in several places. Where they share a register, each fills its own lanes.
            if identity(load) not in staged:
                staged[identity(load)] = loop.new_register(f"{load.source.name}_staged", str(load.source.dtype))
            copy = tirx.BufferStore(staged[identity(load)], load, [loop.lane])
            yield emit(loop, (*guards, *conditions), copy, loop.extent)
    value = from_registers(store.value, {key: register[loop.lane] for key, register in staged.items()})

    lanes = compute_lanes(loop, store.value)
    if is_memory(store.buffer):
        result = loop.new_register(f"{store.buffer.name}_staged", str(store.buffer.dtype))
        yield emit(loop, guards, tirx.BufferStore(result, value, [loop.lane]), lanes)
        yield emit(loop, guards, tirx.BufferStore(store.buffer, result[loop.lane], store.indices), loop.extent)
    else:
        yield emit(loop, guards, tirx.BufferStore(store.buffer, value, store.indices), lanes)


def from_registers(value: Any, staged: dict[int, Any]) -> Any:
    """Replace the staged loads where they are data. In a condition or an index, a load stays as it was."""
    if identity(value) in staged:
        return staged[identity(value)]
    if choice := as_choice(value):
        rebuild = tirx.Select if isinstance(value, tirx.Select) else tirx.if_then_else
        return rebuild(choice[0], *(from_registers(each, staged) for each in choice[1:]))
    if isinstance(value, tirx.Cast) and all(str(dtype_of(each)).startswith("float8") for each in (value, value.value)):
        # CUDA converts between the two kinds of fp8 only by way of a wider type.
        return tirx.Cast(str(dtype_of(value)), tirx.Cast("float32", from_registers(value.value, staged)))
    replaced = {identity(each): from_registers(each, staged) for each in operands(value)}

    def swap(node: Any, mutator: Any) -> Any:
        return mutator.default_mutate(node) if node.same_as(value) else replaced.get(identity(node), node)

    return tvm_ffi.structural_mutate(value, (tvm.ir.Expr, swap)) if replaced else value


def split_loop(loop: VectorLoop) -> list[Any]:
    body: list[Any] = []
    for each in loop.stores:
        if needs_decoupling(loop, each.store):
            body += decouple(loop, each)
        else:
            is_copy = isinstance(each.store.value, tvm.ir.TensorLoad) and loop.varies(each.store.value)
            body.append(
                emit(loop, each.guards, each.store, loop.extent if is_copy else compute_lanes(loop, each.store.value))
            )
    # CompactBufferAllocation would size a register by the guards around its uses, which may be no constant.
    # A store of each element to itself shows it the whole size, and is simplified away afterwards.
    if any(each.guards or any(guards for _, guards in data_operands(each.store.value)) for each in loop.stores):
        body[:0] = [emit(loop, (), tirx.BufferStore(each, each[loop.lane], [loop.lane]), 1) for each in loop.registers]
    if not loop.blocks:
        return [*map(tirx.AllocBuffer, loop.registers), *body]
    # One opaque block stands in for those that we dissolved, with their annotations, such as `storage_align`'s.
    reads, writes = (
        [whole(region.source) for block in loop.blocks for region in getattr(block, side)]
        for side in ("reads", "writes")
    )
    first = loop.blocks[0]
    block = s_tir.SBlock(
        [], reads, writes, first.name_hint, sequence(body), None, loop.registers, [], first.annotations
    )
    return [s_tir.SBlockRealize([], True, block)]


def whole(buffer: Any) -> Any:
    return tirx.BufferRegion(buffer, [tvm.ir.Range(extent) for extent in buffer.shape])


# %% [markdown]
# ### The pass
#
# If an `if` holds nothing but the loop, its condition becomes one more guard inside the new loops. The reason is that
# TVM may want a barrier between a load from shared memory and a store to it, and [refuses to place one in a
# branch][branch].
#
# [branch]: tvm:src/s_tir/transform/thread_storage_sync.cc#L118 "Cannot insert syncs inside condition"


# %%
def rewrite(stmt: Any, threads: set[int], views: Views, missing_types: tuple[str, ...]) -> list[Any]:
    inner = stmt
    guards: list[Any] = []
    while isinstance(inner, tirx.IfThenElse) and inner.else_case is None and len(statements(inner.then_case)) == 1:
        inner, guards = statements(inner.then_case)[0], [*guards, inner.condition]
    if isinstance(inner, tirx.For) and inner.kind == tirx.ForKind.VECTORIZED:
        try:
            loop = read_vector_loop(inner, guards, threads, views)
            loop.missing_types = missing_types
            if any(needs_decoupling(loop, each.store) for each in loop.stores):
                return split_loop(loop)
        except NotPlainError:
            pass
    bodies = [[new for old in body for new in rewrite(old, threads, views, missing_types)] for body in bodies_of(stmt)]
    unchanged = [list(map(identity, body)) for body in bodies] == [
        list(map(identity, body)) for body in bodies_of(stmt)
    ]
    return [stmt if unchanged else with_bodies(stmt, bodies)]


def types_missing_on(target: Any) -> tuple[str, ...]:
    if target is None or target.kind.name != "cuda":
        return ()
    features = {feature for feature in Feature if may_have(target, feature)}
    present = {each.dtype for each in INSTRUCTIONS if each.needs in features}
    return tuple(each.storage for each in (BF16, E4M3, E5M2) if each not in present)


def decouple_casts(func: tirx.PrimFunc, _mod: Any, _context: Any) -> tirx.PrimFunc:
    loops = collect(func.body, tirx.For)
    if not any(loop.kind == tirx.ForKind.VECTORIZED and collect(loop, tirx.Cast) for loop in loops):
        return func
    threads = {identity(loop.loop_var) for loop in loops if loop.thread_binding is not None}
    views, missing_types = Views(func), types_missing_on(target_of(func))
    return func.with_body(
        sequence([new for old in statements(func.body) for new in rewrite(old, threads, views, missing_types)])
    )


def DecoupleTypeCast() -> Any:
    """The pass that stages wide vectorised casts through registers, so that memory moves 16 bytes at a time."""
    return tirx.transform.prim_func_pass(decouple_casts, opt_level=0, name="tltoolkit.DecoupleTypeCast")


# %% [markdown]
# ## Limits
#
# A loop is left as it is if:
#
# - it holds a call with effects, an inner loop or an allocation;
# - its extent is not a constant;
# - one lane may read what another writes, or two stores may write the same element.
#
# Our pipeline then [makes it serial](serialize_unsafe_loops.md) if TVM would get it wrong.
#
# Under a guard that differs between lanes, TVM [issues the accesses one by one][scalar].
#
# [scalar]: tvm:src/tirx/transform/vectorize_loop.cc#L931 "Scalarize("
