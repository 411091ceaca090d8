"""Each thread casts 16 floats to int8. Stock TVM has no type for 16 floats; decoupled, it is one 16-byte store."""

import sys

import numpy as np
from tvm.script import tirx as T

import tltoolkit
from tltoolkit.ptx import find, parse


@T.prim_func(s_tir=True)
def subject(source: T.handle, target: T.handle) -> None:
    Source = T.match_buffer(source, (32, 16), "float32")
    Target = T.match_buffer(target, (32, 16), "int8")
    for thread in T.thread_binding(32, "threadIdx.x"):
        for i in T.vectorized(16):
            Target[thread, i] = T.cast(Source[thread, i], "int8")


def sides() -> dict[str, tltoolkit.Kernel]:
    """The faulty side does not compile."""
    return {"fixed": tltoolkit.build(subject, "sm_89")}


if __name__ == "__main__":
    try:
        tltoolkit.build(subject, "sm_89", tir_pipeline="s_tir")
        refusal = "it compiles"
    except tltoolkit.CompileError as error:
        refusal = str(error)
    kernel = sides()["fixed"]
    found = find(parse(kernel.ptx), "ld.global", "st.global")
    print("faulty", f"    {refusal}", "fixed", *(f"{each.line:>6}  {each.text}" for each in found), sep="\n")
    widths = [(each.mnemonic, "v4" in each.modifiers) for each in found]
    values = np.arange(512, dtype=np.float32) % 200 - 100
    run = tltoolkit.simulate(kernel, [values, np.zeros(512, np.int8)], grid=1, block=32)
    is_right = not run.findings and (run.buffers[1] == values).all()
    print("on the CPU, right values:", is_right)
    holds = "Cannot convert type" in refusal and widths == [("ld", True)] * 4 + [("st", True)]
    sys.exit(0 if holds and is_right else "no longer true")
