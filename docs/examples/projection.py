"""A matmul as a user has it, and as `tensorize` schedules it."""

from tvm.script import tirx as T

import tltoolkit


@T.prim_func(s_tir=True)
def project(x: T.Buffer((100, 64), "float16"), w: T.Buffer((48, 64), "float16"), y: T.Buffer((100, 48), "float32")):
    for row, col, depth in T.grid(100, 48, 64):
        with T.sblock("y"):
            i, j, k = T.axis.remap("SSR", [row, col, depth])
            with T.init():
                y[i, j] = T.float32(0)
            y[i, j] += T.cast(x[i, k], "float32") * T.cast(w[j, k], "float32")


def scheduled():
    return tltoolkit.tensorize(project, "sm_89")
