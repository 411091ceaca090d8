"""Pass each buffer to a kernel once, however many views of it the kernel uses."""

# %% [markdown]
# # One pointer for each buffer
#
# In TVM, a *view* is a second buffer on the same memory, with another shape or type, like a cast pointer in C. If a
# kernel uses both a buffer and a view of it, TVM [gives it a pointer parameter for each][each], and the host passes the
# same address twice.
#
# TVM also [declares every pointer parameter `__restrict__`][restrict], which promises the CUDA compiler that no two of
# them reach the same memory. Here that promise is false. The compiler may move a load through one pointer above a store
# through the other, and the kernel then reads a stale value.
#
# [each]: tvm:src/tirx/transform/split_host_device.cc#L213 "kernel_params.push_back(data_param)"
# [restrict]: tvm:src/tirx/transform/split_host_device.cc#L255 "kNoAlias, true"
#
# `MergeAliasedArguments` keeps the first such parameter, and derives the other views from it.

# %% [markdown]
# ## Before and after
#
# `Bits` is a view of the floats in `Values` as integers. Each thread clears a value through the view, and then reads it
# through the buffer.

# %% tags=["fold"]
if __name__ == "__main__":
    from tvm.script import tirx as T

    from tltoolkit.compiler.demonstration import both_builds, show_cuda

    @T.prim_func(s_tir=True)
    def example(values: T.handle) -> None:
        Values = T.match_buffer(values, (32, 2), "float32")
        Bits = T.decl_buffer((64,), "int32", data=Values.data)
        for thread in T.thread_binding(32, "threadIdx.x"):
            Bits[thread * 2] = 0
            Values[thread, 1] = Values[thread, 0]

    for built, kernel in both_builds(example, "sm_89").items():
        show_cuda(kernel.cuda, title=f"CUDA {built}")

# %% [markdown]
# Look at the parameters. From TVM alone there are two, so nothing tells the compiler that the last line reads what the
# line before it wrote. With the pass there is one, and the floats are reached by a cast of it.
#
# ## The proof
#
# With the pass, that kernel has one parameter:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:buffer_and_view"
# count = { "ld.param" = 1 }
# ```
#
# From TVM's own pipeline it has two:
#
# ```claim
# arch = "sm_89"
# source = "../../docs/examples/wrong_code.py:buffer_and_view"
# pipeline = "s_tir"
# count = { "ld.param" = 2 }
# ```
#
# ## The code
#
# Only the host's code shows that two arguments are one address, so the pass works on a whole module, after TVM has
# [split it into host and device functions][split]. For each launch it traces every pointer argument back to the buffer
# that it is a view of. It drops the repeats from the launch and from the kernel, and makes the kernel use the first in
# their place.
#
# [split]: tvm:python/tvm/s_tir/pipeline.py#L112 "SplitHostDevice()"

# %%
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.tir.ir import collect, identity, op_name, substitute
from tltoolkit.tir.views import Views


# %%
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
# ## Limits
#
# A view that the host makes from the address of an element stays a parameter of its own. A kernel that one host
# function launches from several places is left alone.
