"""Pass each buffer to a kernel once, however many views of it the kernel uses."""

# %% [markdown]
# # One pointer for each buffer
#
# A kernel that uses both a buffer and a view of it gets two pointer parameters from TVM, and the host passes the same
# address for both. Each is marked `__restrict__`, so NVRTC may move a load through one above a store through the other.
#
# `MergeAliasedArguments` accepts a module whose host and device code have been split. It keeps the first such
# parameter, and derives the other views from it.

# %%
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import collect, identity, op_name, substitute
from tltoolkit.tir.views import Views


def repeated_arguments(arguments: list[Any], views: Views) -> dict[int, int]:
    """For the position of each argument that repeats an earlier pointer, the position of the first."""
    origins = [views.origin(each.args[0]) if op_name(each) == "buffer_data" else None for each in arguments]
    firsts = {position: origins.index(origin) for position, origin in enumerate(origins) if origin is not None}
    return {position: first for position, first in firsts.items() if first != position}


def merged_kernel(kernel: tirx.PrimFunc, repeats: dict[int, int]) -> tirx.PrimFunc:
    kept = [each for position, each in enumerate(kernel.params) if position not in repeats]
    firsts = {identity(kernel.params[position]): kernel.params[first] for position, first in repeats.items()}
    return tirx.PrimFunc(kept, substitute(kernel.body, firsts), kernel.ret_type, attrs=kernel.attrs, span=kernel.span)


def merge_aliased_arguments(mod: tvm.IRModule, _context: Any) -> tvm.IRModule:
    result, functions = mod.clone(), dict(mod.functions.items())
    kernels = {str(each.name_hint) for each, func in functions.items() if (func.attrs or {}).get("tirx.is_global_func")}
    for symbol, host in functions.items():
        if symbol.name_hint in kernels:
            continue
        launches = [call for call in collect(host.body, tvm.ir.Call) if op_name(call) == "call_ffi_kernel"]
        names, views, shortened = [str(call.args[0].value) for call in launches], Views(host), {}
        for name, call in zip(names, launches, strict=True):
            title, *arguments = call.args
            if (repeats := repeated_arguments(arguments, views)) and name in kernels and names.count(name) == 1:
                result[name] = merged_kernel(mod[name], repeats)
                kept = [each for position, each in enumerate(arguments) if position not in repeats]
                shortened[name] = tvm.ir.Call(call.op, [title, *kept], attrs=call.attrs, ret_ty=call.ty)
        if shortened:
            result[symbol] = with_launches(host, shortened)
    return result


def with_launches(host: tirx.PrimFunc, launches: dict[str, Any]) -> tirx.PrimFunc:
    def replaced(call: Any) -> Any:
        return launches.get(str(call.args[0].value), call) if op_name(call) == "call_ffi_kernel" else call

    return host.with_body(tvm_ffi.structural_map(host.body, (tvm.ir.Call, replaced)))


def MergeAliasedArguments() -> Any:
    """The pass that keeps two `__restrict__` parameters of a kernel from being one address."""
    return tvm.transform.module_pass(merge_aliased_arguments, opt_level=0, name="tltoolkit.MergeAliasedArguments")


# %% [markdown]
# ## With and without

# %%
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.build import as_module, lower
    from tltoolkit.compiler.demonstration import show

    @T.prim_func(s_tir=True)
    def example(values: T.handle) -> None:
        Values = T.match_buffer(values, (32, 2), "float32")
        Bits = T.decl_buffer((64,), "int32", data=Values.data)
        for thread in T.thread_binding(32, "threadIdx.x"):
            Bits[thread * 2] = 0
            Values[thread, 1] = Values[thread, 0]

    for title, pipeline in (("TVM alone", "s_tir"), ("with the pass", None)):
        cuda = lower(as_module(example), "sm_89", pipeline).cuda
        show(title, cuda[cuda.rindex('extern "C"') :])

# %% [markdown]
# ## The proof
#
# A kernel that uses one buffer under two types has one parameter. From stock TVM it has two.
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:buffer_and_view"
# count = { "ld.param" = 1 }
# ```
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:buffer_and_view"
# pipeline = "s_tir"
# count = { "ld.param" = 2 }
# ```
#
# ## Limits
#
# A view that the host makes from an element's address stays a parameter of its own.
