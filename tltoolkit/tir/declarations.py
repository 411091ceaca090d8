"""Hold everything that a matmul's function declares against what `tensorize` can keep.

`matching` reads the arithmetic. This walks every field of every node through TVM's reflection, and refuses a node, a
field or an annotation that is not listed here. So whatever a later TVM adds is refused until someone has read it.
"""

from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.tirx import layout

from tltoolkit.errors import InputError
from tltoolkit.isa.archs import VECTOR_BYTES
from tltoolkit.tir import storage
from tltoolkit.tir.ir import collect, identity, is_pure, one_line
from tltoolkit.tir.vectors import is_zero

_BINARY = (*tirx.expr.BinaryOpExpr.__subclasses__(), *tirx.expr.CmpExpr.__subclasses__(), tirx.And, tirx.Or)

FIELDS: dict[type, str] = {
    tirx.PrimFunc: "params ret_type body (ty) (attrs)",
    tvm.ir.TupleType: "fields",
    tvm.ir.PrimType: "dtype",
    tvm.ir.Var: "ty name",
    tirx.BufferType: "dtype storage_scope shape strides elem_offset data_alignment offset_factor layout allocated_addr",
    layout.TileLayout: "shard replica offset",
    layout.Iter: "extent stride axis",
    layout.Axis: "name",
    tirx.SeqStmt: "seq",
    tirx.For: "loop_var min extent step kind thread_binding body (annotations)",
    tirx.IfThenElse: "condition then_case else_case",
    tirx.Bind: "var value",
    tirx.AllocBuffer: "buffer (annotations)",
    tirx.BufferStore: "buffer indices value",
    s_tir.SBlockRealize: "iter_values predicate block",
    s_tir.SBlock: "name_hint iter_vars alloc_buffers match_buffers init body (reads) (writes) (annotations)",
    tirx.IterVar: "dom var iter_type thread_tag",
    tvm.ir.Range: "min extent",
    tvm.ir.TensorLoad: "ty source indices",
    tvm.ir.Call: "ty args (op) (attrs) (ty_args)",
    tirx.Select: "ty condition true_value false_value",
    tirx.Let: "ty var value body",
    **dict.fromkeys((tirx.Not, tirx.BitwiseNot), "ty a"),
    tvm.ir.StringImm: "(ty) value",
    **dict.fromkeys((tirx.Cast, tirx.IntImm, tirx.FloatImm), "ty value"),
    **dict.fromkeys(_BINARY, "ty a b"),
}
"""The fields that `matching` or `_objections` read, or that mean nothing to the result. So does `span`, on any node.

The walk does not enter those in brackets.
"""

# These tell TVM how to schedule the loops that we replace, and change no value.
_HINTS = {
    *("disable_unroll", "pragma_unroll", "pragma_auto_unroll_max_step", "pragma_unroll_explicit"),
    *("pragma_loop_partition_hint", "tirx.volatile", "tirx.script_parsing_detect_access", "buffer_dim_align"),
    *("schedule_rule", "workload", "layout_free_placeholders", "meta_schedule_original_shape"),
    *("software_pipeline_stage", "software_pipeline_order", "software_pipeline_async_stages", "double_buffer_scope"),
    *("pragma_vectorize", "auto_copy", "vector_bytes", "local_stage", "tirx.manifest_shared_memory_local_stage"),
    *("warp_execution", "explicit_read_region", "explicit_write_region"),
}
_HINT_NAMESPACE = "meta_schedule."
# A function attribute outside TVM's namespaces is a label, such as a user's own, and the new function keeps it.
_TVM_NAMESPACES = ("tirx.", "s_tir.", "relax.")
_KEPT_ATTRIBUTES = {"tirx.noalias", "tirx.is_scheduled", "tirx.is_entry_func"}
_PLAIN_SCOPES = ("global", "local", "shared", "shared.dyn")
_SERIAL_AXES = (tirx.IterVar.DataPar, tirx.IterVar.CommReduce, tirx.IterVar.Ordered, tirx.IterVar.Opaque)


def fields_of(node_type: Any) -> list[str]:
    """As TVM's reflection lists them, the inherited ones too."""
    names, info = [], node_type.__tvm_ffi_type_info__
    while info is not None:
        names += [field.name for field in info.fields if field.name != "span"]
        info = info.parent_type_info
    return names


def require_known_declarations(func: tirx.PrimFunc) -> None:
    """Raises InputError, naming the first thing that a tensorized function would not honour."""
    for node in _nodes(func, set()):
        for objection in _objections(node, func):
            raise InputError(objection)


def _nodes(value: Any, seen: set[int]) -> Iterator[Any]:
    """Parents first, so that what is wrong with a field is said in its owner's terms."""
    if isinstance(value, tvm_ffi.Array):
        for each in value:
            yield from _nodes(each, seen)
    elif isinstance(value, tvm_ffi.Map):
        yield from _nodes(tvm_ffi.Array([*value.keys(), *value.values()]), seen)
    elif isinstance(value, tvm_ffi.Object) and not isinstance(value, str) and identity(value) not in seen:
        seen.add(identity(value))
        kind = type(value).__name__
        if type(value) not in FIELDS:
            raise InputError(f"the function holds a {kind}, which tensorize does not know; write the matmul without")
        known = FIELDS[type(value)].split()
        for field in fields_of(type(value)):
            if field not in known and f"({field})" not in known:
                raise InputError(f"tensorize does not know the field {field} of a {kind}; install the TVM that we pin")
        yield value
        for field in (each for each in fields_of(type(value)) if each in known):
            yield from _nodes(getattr(value, field), seen)


def _objections(node: Any, func: tirx.PrimFunc) -> Iterator[str]:
    if isinstance(node, tirx.PrimFunc):
        yield from _to_function(node)
    elif tirx.is_buffer_var(node):
        is_parameter = any(node.same_as(each) for each in func.params)
        yield from _to_parameter(node, func) if is_parameter else _to_intermediate(node)
    elif isinstance(node, tirx.For):
        yield from _to_loop(node)
    elif isinstance(node, s_tir.SBlock):
        yield from _to_block(node)
    elif isinstance(node, tirx.AllocBuffer):
        yield from _to_annotations(node, f"the allocation of {node.buffer.name}")
    elif isinstance(node, tvm.ir.Call) and not is_pure(node):
        yield f"`{one_line(node)}` may have effects; give it a function of its own"


def _to_annotations(node: Any, owner: str) -> Iterator[str]:
    for key in (each for each in node.annotations if each not in _HINTS and not each.startswith(_HINT_NAMESPACE)):
        yield f"{owner} has the annotation {key}, which tensorize does not know; remove it"


def _to_function(func: tirx.PrimFunc) -> Iterator[str]:
    attributes = dict(func.attrs or {})
    for key in (each for each in attributes if each.startswith(_TVM_NAMESPACES) and each not in _KEPT_ATTRIBUTES):
        yield f"the function has the attribute {key}, which tensorize cannot carry over to a kernel; remove it"
    if int(attributes.get("calling_conv", tvm.ir.CallingConv.DEFAULT)) != tvm.ir.CallingConv.DEFAULT:
        yield "the function has a calling_conv, so it is already lowered; pass it as it was before"
    if "target" in attributes and attributes["target"].kind.name != "cuda":
        yield f"the function is bound to the target {attributes['target'].kind.name}; remove the attribute target"
    if not (isinstance(func.ret_type, tvm.ir.TupleType) and not func.ret_type.fields):
        yield "the function declares a return type; a matmul returns its result in a parameter"


def _to_any_buffer(buffer: Any) -> Iterator[str]:
    if not is_zero(buffer.elem_offset):
        yield f"{buffer.name} has an elem_offset or offset_factor; its first element must be at the start of its memory"
    if buffer.ty.allocated_addr:
        yield f"{buffer.name} has an allocated_addr; let TVM place it"


def _to_parameter(buffer: Any, func: tirx.PrimFunc) -> Iterator[str]:
    name, dense = buffer.name, storage.row_major(buffer)
    yield from _to_any_buffer(buffer)
    if buffer.scope() != "global":
        yield f"{name} is in scope {buffer.scope()}; parameters must be in global memory"
    if buffer.data_alignment < VECTOR_BYTES:
        yield f"{name} is aligned to {buffer.data_alignment} bytes, and copies need {VECTOR_BYTES}"
    if not storage.is_static(buffer):
        if not storage.is_row_major(buffer):
            yield f"{name} has a symbolic shape, and strides or a layout that are not row-major; declare it without"
        return
    if storage.by_strides(buffer) != dense:
        yield f"{name} has strides; it must be dense, so swap its indices to transpose it"
    if storage.by_layout(buffer) not in (dense, storage.column_major(buffer)):
        yield f"{name} has a layout that is neither row-major nor column-major; copy it into one that is"
    # TVM's pipeline for blocks ignores a layout, and the one for TIRx lets it override the strides.
    if storage.is_transposed(buffer) and (buffer.strides or (func.attrs and func.attrs.get("s_tir"))):
        yield f"{name} has a column-major layout beside strides or s_tir, which say row-major; swap its indices instead"


def _to_intermediate(buffer: Any) -> Iterator[str]:
    """We drop it, so it may lie in any way that gives back what was stored."""
    yield from _to_any_buffer(buffer)
    if buffer.scope() not in _PLAIN_SCOPES:
        yield f"{buffer.name} is in scope {buffer.scope()}; use one of {', '.join(_PLAIN_SCOPES)}"
    if storage.is_row_major(buffer):
        return
    for field, digits in (("strides", storage.by_strides(buffer)), ("layout", storage.by_layout(buffer))):
        if not storage.keeps_elements_apart(buffer, digits):
            yield f"by its {field}, two elements of {buffer.name} may share a place; declare it without"


def _to_loop(loop: Any) -> Iterator[str]:
    name = loop.loop_var.name
    yield from _to_annotations(loop, f"the loop over {name}")
    if (tag := thread_tag(loop)) and tag in map(thread_tag, collect(loop.body, tirx.For)):
        yield f"the loop over {name} and one inside it are both {tag}, so they run as one; bind only one of them"


def thread_tag(loop: Any) -> str | None:
    return None if loop.thread_binding is None else str(loop.thread_binding.thread_tag)


def _to_block(block: Any) -> Iterator[str]:
    name = f"block {block.name_hint}"
    yield from _to_annotations(block, name)
    for axis in (each for each in block.iter_vars if each.iter_type not in _SERIAL_AXES or each.thread_tag):
        yield f"the axis {axis.var.name} of {name} is bound to threads or lanes; make it spatial or a reduction"
