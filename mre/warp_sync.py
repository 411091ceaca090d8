"""32 threads sum a row of int16 through shared memory. Stock TVM emits nothing between the in-warp steps."""

import sys

import numpy as np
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
    counts, rules, is_right = {}, {}, {}
    rows = np.arange(128, dtype=np.int16).reshape(4, 32)
    for side, kernel in sides().items():
        module = parse(kernel.ptx)
        counts[side] = len(find(module, "vote.ballot")), len(find(module, "bar.warp.sync"))
        first_steps = find(module, "vote", "ld.shared", "st.shared", "bar")[:13]
        print(side, *(f"{each.line:>6}  {each.text}" for each in first_steps), "   ...", sep="\n")
        run = tltoolkit.simulate(kernel, [rows, np.zeros(4, np.int16)], grid=4, block=32)
        rules[side], is_right[side] = {each.rule for each in run.findings}, (run.buffers[1] == rows.sum(1)).all()
        print(
            "on the CPU:",
            run.findings[0] if run.findings else "no finding",
            f"\n  sums: {run.buffers[1]}, of {rows.sum(1)}",
        )
    # Five steps, each with a sync after its load and one after its store.
    holds = counts == {"faulty": (0, 0), "fixed": (1, 10)} and rules == {"faulty": {"warp-sync"}, "fixed": set()}
    sys.exit(0 if holds and is_right["fixed"] else "no longer true")
