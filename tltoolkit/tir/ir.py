"""Small questions about TVM's IR that several passes ask."""

import textwrap
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tltoolkit.errors import InputError
from tltoolkit.isa.archs import features_of, sm_of
from tltoolkit.isa.features import Feature

# An error raised in a pass crosses TVM's C++ on its way out, and comes back as RuntimeError unless its type is known.
tvm_ffi.register_error(InputError.__name__, InputError)

_JUMPS = {
    **dict.fromkeys(("Break", "break_loop"), "break"),
    **dict.fromkeys(("Continue", "continue_loop"), "continue"),
    **dict.fromkeys(("Return", "thread_return"), "return"),
}


def identity(node: Any) -> int:
    """A key that tells IR objects apart. `==` on an expression builds a comparison instead."""
    return int(node.__chandle__())


def collect(root: Any, kind: Any) -> list[Any]:
    """Every node of a type, or of a tuple of types, under `root`: children before parents."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def op_name(node: Any) -> str:
    """The builtin that `node` calls, without its dialect (`tirx.`, `prim.`); empty if it is not a call to a builtin."""
    if isinstance(node, tvm.ir.Call) and isinstance(node.op, tvm.ir.Op):
        return str(node.op.name).partition(".")[2]
    return ""


def one_line(node: Any) -> str:
    """An expression or a simple statement, for a message. TVMScript puts declarations before it."""
    return textwrap.shorten(str(node.script()).strip().rpartition("\n")[2], 120, placeholder=" ...")


def is_shared(buffer: Any) -> bool:
    return str(buffer.scope()).startswith("shared")


def statements(body: Any) -> list[Any]:
    """A body as a flat list."""
    if body is None:
        return []
    return [each for child in body.seq for each in statements(child)] if isinstance(body, tirx.SeqStmt) else [body]


def sequence(body: list[Any]) -> Any:
    return tirx.SeqStmt(body) if len(body) > 1 else body[0] if body else tirx.Evaluate(0)


def bodies_of(stmt: Any) -> list[list[Any]]:
    """The statement lists directly inside `stmt`: none, one, or two for an `if` and for a block with its `init`."""
    if isinstance(stmt, tirx.IfThenElse):
        return [statements(stmt.then_case), statements(stmt.else_case)]
    if isinstance(stmt, s_tir.SBlockRealize):
        return [statements(stmt.block.init), statements(stmt.block.body)]
    return [statements(stmt.body)] if isinstance(stmt, tirx.For | tirx.While | tirx.AttrStmt) else []


def with_bodies(stmt: Any, bodies: list[list[Any]]) -> Any:
    """`stmt` with other statements inside it, given in the order of `bodies_of`."""
    first, last = sequence(bodies[0]), sequence(bodies[-1])
    if isinstance(stmt, tirx.IfThenElse):
        return tirx.IfThenElse(stmt.condition, first, last if bodies[1] else None, stmt.span)
    if isinstance(stmt, tirx.For):
        loop = (stmt.loop_var, stmt.min, stmt.extent, stmt.kind, first)
        return tirx.For(*loop, stmt.thread_binding, stmt.annotations, stmt.step, stmt.span)
    if isinstance(stmt, tirx.While):
        return tirx.While(stmt.condition, first, stmt.span)
    if isinstance(stmt, tirx.AttrStmt):
        return tirx.AttrStmt(stmt.node, stmt.attr_key, stmt.value, first, stmt.span)
    old = stmt.block
    parts = (old.iter_vars, old.reads, old.writes, old.name_hint, last, first if bodies[0] else None)
    block = s_tir.SBlock(*parts, old.alloc_buffers, old.match_buffers, old.annotations, old.span)
    return s_tir.SBlockRealize(stmt.iter_values, stmt.predicate, block, stmt.span)


def jump_kind(stmt: Any) -> str | None:
    """`break`, `continue` or `return`, in either of TVM's two spellings of each."""
    return _JUMPS.get(op_name(stmt.value) if isinstance(stmt, tirx.Evaluate) else type(stmt).__name__)


def is_pure(call: Any) -> bool:
    """Whether a call at most reads."""
    if op_name(call) == "tvm_access_ptr":
        return True
    kind = call.op.get_attr("TCallEffectKind") if op_name(call) else None
    return kind is not None and int(kind) <= int(tirx.CallEffectKind.ReadState.value)


def mentions(root: Any, variables: set[int]) -> bool:
    return any(identity(each) in variables for each in collect(root, tvm.ir.Var))


def substitute(root: Any, values: dict[int, Any]) -> Any:
    """Replace variables, given by their `identity`."""
    return tvm_ffi.structural_map(root, (tvm.ir.Var, lambda variable: values.get(identity(variable), variable)))


def provably_equal(one: Any, other: Any) -> bool:
    """Of two integers or integer expressions."""
    if isinstance(one, int | tirx.IntImm) and isinstance(other, int | tirx.IntImm):
        return int(one) == int(other)
    difference = tvm.sym.Analyzer().simplify(one - other)
    return isinstance(difference, tirx.IntImm) and difference.value == 0


def as_type_of(model: Any, value: Any) -> Any:
    """A number or an expression, in the type of the expression `model`."""
    dtype = str(model.ty.dtype)
    if isinstance(value, int | tirx.IntImm):
        return tirx.const(int(value), dtype)
    return value if str(value.ty.dtype) == dtype else tirx.Cast(dtype, value)


def target_of(func: tirx.PrimFunc) -> Any:
    """The target bound to a function, else the one in scope, else None."""
    bound = func.attrs.get("target") if func.attrs else None
    return bound if bound is not None else tvm.target.Target.current(allow_none=True)


def may_be_cuda(func: tirx.PrimFunc) -> bool:
    """False only if the function's target is known, and is something else."""
    target = target_of(func)
    return target is None or target.kind.name == "cuda"


def may_have(target: Any, feature: Feature) -> bool:
    """False only if a CUDA target names its architecture, and that lacks the feature."""
    arch = str(target.attrs.get("arch", ""))
    return not sm_of(arch) or feature in features_of(arch)
