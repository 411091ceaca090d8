"""A running total inside a block. TVM's own scalar is refused there, and its `local.var` starts from garbage."""

import re
import sys
from typing import Any

import numpy as np
import tvm
from tvm.script import tirx as T

import tltoolkit


def row_sum(declare: Any) -> Any:
    @T.prim_func(s_tir=True)
    def main(rows: T.handle, totals: T.handle) -> None:
        Rows = T.match_buffer(rows, (32, 8), "int32")
        Totals = T.match_buffer(totals, (32,), "int32")
        for thread in T.thread_binding(32, "threadIdx.x"):
            with T.sblock("row"):
                i = T.axis.spatial(32, thread)
                total = declare()
                for k in range(8):
                    total += Rows[i, k]
                Totals[i] = total

    return main


subject = row_sum(lambda: tltoolkit.alloc_var("int32", init=7))


def sides() -> dict[str, tltoolkit.Kernel]:
    stock = row_sum(lambda: T.scalar_wrapper(T.sblock_alloc_buffer((1,), "int32", scope="local.var")[0]))
    return {"faulty": tltoolkit.build(stock, "sm_89", tir_pipeline="s_tir"), "fixed": tltoolkit.build(subject, "sm_89")}


if __name__ == "__main__":
    try:
        row_sum(lambda: T.local_scalar("int32"))  # what `total: T.int32 = 7` declares
        refused = False
    except tvm.error.DiagnosticError as error:
        refused = "ill-formed" in str(error)
    print("TVM's own scalar is refused as ill-formed:", refused)

    first_values, is_right, rows = {}, {}, np.arange(256, dtype=np.int32).reshape(32, 8)
    for side, kernel in sides().items():
        lines = [line.strip() for line in kernel.cuda.splitlines() if "total_ptr" in line]
        first_values[side] = re.findall(r"total_ptr\[0\] = (.*);", "\n".join(lines))[0]
        print(side, *(f"    {line}" for line in lines), sep="\n")
        totals = tltoolkit.simulate(kernel, [rows, np.zeros(32, np.int32)], grid=1, block=32).buffers[1]
        is_right[side] = (totals == rows.sum(1) + 7).all()
        print(f"on the CPU: {totals[:4]}..., for {rows.sum(1)[:4] + 7}...")
    holds = refused and "total_ptr" in first_values["faulty"] and first_values["fixed"] == "7"
    sys.exit(0 if holds and is_right == {"faulty": False, "fixed": True} else "no longer true")
