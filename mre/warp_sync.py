"""32 threads sum a row of int16 through shared memory. Stock TVM emits nothing between the in-warp steps."""

import sys

from tvm.script import tirx as T

import tltoolkit
from tltoolkit.ptx import find, parse


@T.prim_func(s_tir=True)
def subject(rows: T.handle, totals: T.handle) -> None:
    Rows = T.match_buffer(rows, (4, 32), "int16")
    Totals = T.match_buffer(totals, (4,), "int16")
    for block in T.thread_binding(4, "blockIdx.x"):
        for thread in T.thread_binding(32, "threadIdx.x"):
            with T.sblock("sum"):
                i, k = T.axis.remap("SR", [block, thread])
                with T.init():
                    Totals[i] = T.int16(0)
                Totals[i] += Rows[i, k]


def sides() -> dict[str, tltoolkit.Kernel]:
    return {
        "faulty": tltoolkit.build(subject, "sm_89", tir_pipeline="s_tir"),
        "fixed": tltoolkit.build(subject, "sm_89"),
    }


if __name__ == "__main__":
    counts = {}
    for side, kernel in sides().items():
        module = parse(kernel.ptx)
        counts[side] = len(find(module, "vote.ballot")), len(find(module, "bar.warp.sync"))
        first_steps = find(module, "vote", "ld.shared", "st.shared", "bar")[:13]
        print(side, *(f"{each.line:>6}  {each.text}" for each in first_steps), "   ...", sep="\n")
    # Five steps, each with a sync after its load and one after its store.
    sys.exit(0 if counts == {"faulty": (0, 0), "fixed": (1, 10)} else "no longer true")
