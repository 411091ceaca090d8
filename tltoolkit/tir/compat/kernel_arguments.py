"""Pass a kernel its scalars in types that TVM's runtime can pack.

Where two kernels of one function compute the same value, such as a wgmma descriptor, CommonSubexprElim moves it to the
host, and it becomes an argument. The runtime throws at the first call unless its type is one of a few.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import collect, identity, op_name, substitute

_CARRIERS = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32"),
    **dict.fromkeys(("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"), "float32"),
    "uint64": "int64",
}
"""A cast to these and back changes no value."""


def _carrier(parameter: Any) -> str | None:
    """The user's own parameters keep their types."""
    return _CARRIERS.get(str(getattr(parameter.ty, "dtype", ""))) if parameter.name.startswith("cse_v") else None


def _with_carriers(kernel: tirx.PrimFunc) -> tirx.PrimFunc:
    params = [tirx.Var(each.name, dtype) if (dtype := _carrier(each)) else each for each in kernel.params]
    pairs = zip(kernel.params, params, strict=True)
    narrowed = {identity(old): tirx.Cast(old.ty.dtype, new) for old, new in pairs if _carrier(old)}
    return tirx.PrimFunc(params, substitute(kernel.body, narrowed), kernel.ret_type, attrs=kernel.attrs)


def _widen(mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
    functions = {str(symbol.name_hint): func for symbol, func in mod.functions_items()}
    kernels = {name: func for name, func in functions.items() if any(map(_carrier, func.params))}

    def is_launch(call: Any) -> bool:
        return op_name(call) == "call_ffi_kernel" and call.args[0].value in kernels

    def widened(call: Any) -> Any:
        if not is_launch(call):
            return call
        title, *arguments = call.args
        for position, parameter in enumerate(kernels[title.value].params):
            if dtype := _carrier(parameter):
                arguments[position] = tirx.Cast(dtype, arguments[position])
        return tvm.ir.Call(call.op, [title, *arguments], attrs=call.attrs, ret_ty=call.ty)

    result = mod.clone()
    for name, func in functions.items() if kernels else ():
        if name in kernels:
            result[name] = _with_carriers(func)
        elif any(map(is_launch, collect(func.body, tvm.ir.Call))):
            result[name] = func.with_body(tvm_ffi.structural_map(func.body, (tvm.ir.Call, widened)))
    return result


def WidenKernelArguments() -> Any:
    return tvm.transform.module_pass(_widen, opt_level=0, name="tltoolkit.WidenKernelArguments")
