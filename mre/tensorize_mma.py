"""A plain 16x16x16 matmul, tensorized onto MMA. It takes two `mma.sync.m16n8k16`, fed by `ldmatrix`."""

import sys

from tvm.script import tirx as T

import tltoolkit
from tltoolkit.ptx import find, parse

ARCH = "sm_89"


@T.prim_func(s_tir=True)
def matmul(a: T.handle, b: T.handle, c: T.handle) -> None:
    A = T.match_buffer(a, (16, 16), "float16")
    B = T.match_buffer(b, (16, 16), "float16")
    C = T.match_buffer(c, (16, 16), "float32")
    for i, j, k in T.grid(16, 16, 16):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += T.cast(A[vi, vk], "float32") * T.cast(B[vj, vk], "float32")


subject = tltoolkit.tensorize(matmul, ARCH, path="mma")


def sides() -> dict[str, tltoolkit.Kernel]:
    return {"tensorized": tltoolkit.build(subject, ARCH)}


if __name__ == "__main__":
    kernel = sides()["tensorized"]
    module = parse(kernel.ptx)
    for instruction in find(module, "ldmatrix", "mma"):
        print(f"{instruction.line:>4}  {instruction.text[:110]}")
    holds = len(find(module, "mma.sync.m16n8k16")) == 2 and find(module, "ldmatrix") and "HMMA" in kernel.sass
    sys.exit(0 if holds else "no longer true")
