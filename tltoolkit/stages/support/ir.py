"""Small questions about TVM's IR that several passes ask."""

import re
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx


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


def is_shared(buffer: Any) -> bool:
    return str(buffer.scope()).startswith("shared")


def statements(body: Any) -> list[Any]:
    """A body as a flat list."""
    if body is None:
        return []
    return [each for child in body.seq for each in statements(child)] if isinstance(body, tirx.SeqStmt) else [body]


def sequence(body: list[Any]) -> Any:
    return tirx.SeqStmt(body) if len(body) > 1 else body[0] if body else tirx.Evaluate(0)


def target_of(func: tirx.PrimFunc) -> Any:
    """The target bound to a function, else the one in scope, else None."""
    bound = func.attrs.get("target") if func.attrs else None
    return bound if bound is not None else tvm.target.Target.current(allow_none=True)


def cuda_sm(target: Any) -> int | None:
    """89 for `sm_89`; None if the target does not say."""
    match = re.match(r"sm_(\d+)", str(target.attrs.get("arch", "")))
    return int(match[1]) if match else None
