"""Move values that TVM must not pass to a kernel back into it.

Where two kernels of one function compute the same value, such as a wgmma descriptor, CommonSubexprElim moves it to the
host, and it becomes an argument. The runtime throws at the first call unless its type is one of a few, and the host's
codegen knows neither bf16 nor fp8.

An argument also hides that it is even, or positive. Codegen needs both to see that a vector is aligned, where its index
has such a pitch or a remainder. Otherwise it loads lane by lane, which for eight 16-bit floats does not compile.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import collect, identity, op_name, substitute
from tltoolkit.tir.vectors import known_divisor

_PASSABLE = ("int32", "uint32", "int64", "float32", "float64")
_NOT_ON_HOST = ("bfloat", "float8")


def _is_misplaced(value: Any) -> bool:
    dtype, inner_types = (
        str(value.ty.dtype),
        (str(each.ty.dtype) for each in collect(value, (tirx.Cast, tirx.FloatImm))),
    )
    if dtype not in _PASSABLE or any(each.startswith(_NOT_ON_HOST) for each in inner_types):
        return True
    if not dtype.startswith("int"):
        return False
    analyzer = tvm.sym.Analyzer()
    return known_divisor(analyzer, value) % 2 == 0 or bool(analyzer.const_int_bound(value).min_value > 0)


def _misplaced_values(host: tirx.PrimFunc) -> dict[int, Any]:
    """By the `identity` of their variables. None of them mentions another."""
    found: dict[int, Any] = {}
    for bind in collect(host.body, tirx.Bind):
        is_hoisted = bind.var.name.startswith("cse_v") and isinstance(bind.var.ty, tvm.ir.PrimType)
        if is_hoisted and _is_misplaced(value := substitute(bind.value, found)):
            found[identity(bind.var)] = value
    return found


def _recomputing(kernel: tirx.PrimFunc, launch: Any, values: dict[int, Any]) -> tuple[tirx.PrimFunc, Any]:
    """The kernel and its launch, with the variables of each such value in its place."""
    title, *arguments = launch.args
    pairs, sizes = list(zip(kernel.params, arguments, strict=False)), arguments[len(kernel.params) :]
    moved = {identity(parameter): values[identity(given)] for parameter, given in pairs if identity(given) in values}
    needed = {identity(each): each for each in collect(list(moved.values()), tvm.ir.Var)}
    twins = {key: tirx.Var(each.name, each.ty) for key, each in needed.items()}
    kept = [(parameter, given) for parameter, given in pairs if identity(parameter) not in moved]
    params, arguments = [*(each for each, _ in kept), *twins.values()], [*(each for _, each in kept), *needed.values()]
    body = substitute(kernel.body, {key: substitute(value, twins) for key, value in moved.items()})
    return (
        tirx.PrimFunc(params, body, kernel.ret_type, attrs=kernel.attrs),
        tvm.ir.Call(launch.op, [title, *arguments, *sizes], attrs=launch.attrs, ret_ty=launch.ty),
    )


def _move_into_kernels(mod: tvm.IRModule, host: tirx.PrimFunc) -> tirx.PrimFunc:
    """Replaces the kernels in `mod`, and returns the new host function."""
    if not (values := _misplaced_values(host)):
        return host

    def visit_call(call: Any) -> Any:
        if op_name(call) == "call_ffi_kernel" and any(identity(each) in values for each in call.args):
            name = str(call.args[0].value)
            mod[name], call = _recomputing(mod[name], call, values)
        return call

    def visit_bind(bind: Any) -> Any:
        return tirx.Evaluate(0) if identity(bind.var) in values else bind

    body = tvm_ffi.structural_map(host.body, [(tvm.ir.Call, visit_call), (tirx.Bind, visit_bind)])
    return host.with_body(substitute(body, values))


def _recompute(mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
    result = mod.clone()
    for symbol, func in mod.functions_items():
        if not func.attrs.get("tirx.is_global_func") and "calling_conv" in func.attrs:
            result[symbol] = _move_into_kernels(result, func)
    return result


def RecomputeInKernels() -> Any:
    return tvm.transform.module_pass(_recompute, opt_level=0, name="tltoolkit.RecomputeInKernels")
