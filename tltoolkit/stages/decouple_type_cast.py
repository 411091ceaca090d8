"""Give the casts and the memory accesses of a vectorised loop each their own width."""

# %% [markdown]
# # Decoupling casts from memory
#
# A vectorised loop has one width, and a cast has two types. Sixteen lanes of int8 make one perfect 16-byte store,
# but sixteen lanes of f32 are no CUDA type at all, and TVM stops with "Cannot convert type float32x16". Four lanes
# compile, and store 4 bytes at a time.
#
# `DecoupleTypeCast` accepts any PrimFunc before vectorisation. It splits such a store into up to three loops, which
# meet in registers: load, compute, store. Each then gets the width that suits it.
#
# ```
# for i in vectorized(16):              for j in 4: for i in vectorized(4):  staged[4j + i] = int8(x[4j + i])
#     Out[i] = int8(x[i])        ->     for i in vectorized(16):             Out[i] = staged[i]
# ```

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
# ## Which loops
#
# Only those whose body is stores, under any bindings, conditions and blocks. A loop that evaluates a call is left
# alone, whatever casts it holds. In TileLang an int64 cast in the predicate of a `cp.async` once triggered this pass,
# which then "staged" the two operands whose addresses the copy takes. The copy ran from local memory to local memory,
# and the launch failed.
#
# For the same reason only the data counts. We follow a stored value down to its operands, and step over indices,
# conditions and addresses.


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
# ## The widths
#
# Memory gets up to 16 bytes, as far as the addresses are consecutive and provably aligned. Compute gets up to 16
# bytes of its widest type. CUDA converts fp8 vectors only to and from f32 and f16, so other pairs go lane by lane.
# So do booleans, and types that the architecture lacks and TVM emulates.
#
# So does whatever TVM's codegen cannot print as a vector. It cannot repeat a condition across the lanes, nor an
# 8-bit integer that is no literal, which rules out `X[i] - zero_point`. And it turns a narrow integer cast of the
# lane's number into a ramp of that type, which may not compile. The loads and the store stay wide all the same.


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
# ## Splitting a store
#
# All three loops keep the store's guards, so a lane that was not written stays unwritten. A load also keeps the
# conditions of every `if_then_else` around it, so it reads nothing that it did not read before. The loads come first
# and the store last, which keeps a read-modify-write right. If a condition or binding reads a buffer that the loop
# writes, `read_vector_loop` has saved it in a register beforehand.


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
# ## The pass
#
# An `if` that holds nothing but the loop moves inside with the other guards. TVM may want a barrier between a load
# from shared memory and a store to it, and cannot place one in a branch.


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
# ## Before and after
#
# Each thread quantises 16 floats. Four 16-byte loads feed one 16-byte store.

# %%
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.build import build
    from tltoolkit.compiler.demonstration import show_pass, show_ptx

    @T.prim_func(s_tir=True)
    def example(source: T.handle, target: T.handle) -> None:
        Source = T.match_buffer(source, (32, 16), "float32")
        Target = T.match_buffer(target, (32, 16), "int8")
        for thread in T.thread_binding(32, "threadIdx.x"):
            for i in T.vectorized(16):
                Target[thread, i] = T.cast(Source[thread, i] * T.float32(8), "int8")

    show_pass(example, DecoupleTypeCast())
    show_ptx(build(example, "sm_89").ptx, "ld.global", "st.global")

# %% [markdown]
# ## The proof
#
# ```claim
# arch = "sm_89"
# source = "../../mre/wide_cast.py"
# count = { "st.global" = 1, "st.global.v4" = 1 }
# ```
#
# ```claim
# arch = "sm_89"
# source = "../../mre/wide_cast.py"
# pipeline = "s_tir"
# rejected = "Cannot convert type"
# ```
#
# ## Limits
#
# A loop is left as it is if it holds a call with effects, an inner loop or an allocation, if its extent is not
# constant, or if one lane may read what another writes, or two stores may meet. Our pipeline then
# [makes it serial](serialize_unsafe_loops.md) where TVM would get it wrong. A guard that differs between lanes makes
# TVM issue the accesses under it one by one.
