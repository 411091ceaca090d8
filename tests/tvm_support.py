import textwrap

import tvm
from tvm.script import tirx as T

import tltoolkit


def script(header, body="", **names):
    """A PrimFunc from TVMScript text. `body` is indented to continue the last line of `header`."""
    header = textwrap.dedent(header).strip("\n")
    last = header.rpartition("\n")[2]
    indent = len(last) - len(last.lstrip()) + (4 if last.endswith(":") else 0)
    source = header + "\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), " " * indent)
    return tvm.script.from_source(source, {"T": T, "alloc_var": tltoolkit.alloc_var, **names})


def apply(transform, func):
    return transform(tvm.IRModule({"main": func}))["main"]


def run_on_cpu(func, *arrays, pipeline=None):
    """The arrays after a run. The originals are not changed."""
    pipeline = pipeline or ("s_tir" if func.attrs.get("s_tir") else "tirx")
    tensors = [tvm.runtime.tensor(each) for each in arrays]
    tvm.compile(func.with_attr("global_symbol", "main"), "llvm", tir_pipeline=pipeline)["main"](*tensors)
    return [each.numpy() for each in tensors]
