"""A fence pass that takes every unknown call for an asynchronous one puts a fence where nothing needs it."""

import sys
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx
from tvm.script import tirx as T

import tltoolkit
from tltoolkit.ptx import find, parse


@T.prim_func
def subject(source: T.handle, target: T.handle) -> None:
    Source = T.match_buffer(source, (128,), "float32")
    Target = T.match_buffer(target, (128,), "float32")
    T.device_entry()
    _block = T.cta_id([1])
    thread = T.thread_id([128])
    tile = T.alloc_buffer((128,), "float32", scope="shared")
    tile[thread] = Source[thread]
    T.cuda.cta_sync()
    T.call_extern("int32", "__nanosleep", 1)
    Target[thread] = tile[127 - thread]


def fence_every_extern(statement: Any) -> Any:
    """The faulty rule."""
    if isinstance(statement.value, tvm.ir.Call) and statement.value.op.name == "tirx.call_extern":
        return tirx.SeqStmt([tirx.Evaluate(T.ptx["fence.proxy.async.shared::cta"]()), statement])
    return statement


def sides() -> dict[str, tltoolkit.Kernel]:
    faulty = tvm_ffi.structural_map(subject, (tirx.Evaluate, fence_every_extern))
    return {"faulty": tltoolkit.build(faulty, "sm_90", tir_pipeline="tirx"), "fixed": tltoolkit.build(subject, "sm_90")}


if __name__ == "__main__":
    steps, is_right, values = {}, True, np.arange(128, dtype=np.float32)
    for side, kernel in sides().items():
        found = find(parse(kernel.ptx), "st.shared", "fence", "nanosleep", "wgmma", "cp")
        steps[side] = [each.mnemonic for each in found]
        print(side, *(f"{each.line:>6}  {each.text}" for each in found), sep="\n")
        run = tltoolkit.simulate(kernel, [values, np.zeros_like(values)], grid=1, block=128)
        is_right &= not run.findings and np.array_equal(run.buffers[1], values[::-1])
    print("on the CPU, both are right and neither has a finding, so the fence is needless:", is_right)
    holds = steps == {"faulty": ["st", "fence", "nanosleep"], "fixed": ["st", "nanosleep"]}
    sys.exit(0 if holds and is_right else "no longer true")
