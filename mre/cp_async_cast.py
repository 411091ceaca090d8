"""A cast in the predicate of a cp.async must not trigger staging: that moves both its operands to local memory."""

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
    Source = T.match_buffer(source, (32, 4), "float32")
    Target = T.match_buffer(target, (32, 4), "float32")
    T.device_entry()
    _block = T.cta_id([1])
    thread = T.thread_id([32])
    tile = T.alloc_buffer((32, 4), "float32", scope="shared")
    for i in T.vectorized(4):
        size: T.let = T.Select(T.cast(thread * 4 + i, "int64") < T.int64(100), T.uint32(4), T.uint32(0))
        T.ptx["cp.async.ca.shared.global"](T.address_of(tile[thread, i]), T.address_of(Source[thread, i]), 4, size)
    T.ptx["cp.async.wait_all"]()
    for i in range(4):
        Target[thread, i] = tile[thread, i]


def stage_every_load(loop: Any) -> Any:
    """The faulty rule: any cast in a vectorised loop sends every operand through a local buffer."""
    if loop.kind != tirx.ForKind.VECTORIZED or "Cast" not in loop.script():
        return loop
    allocations, copies = [], []

    def stage(load: Any) -> Any:
        local = tirx.decl_buffer((loop.extent,), load.source.dtype, "staged", scope="local")
        allocations.append(tirx.AllocBuffer(local))
        copies.append(tirx.BufferStore(local, load, [loop.loop_var]))
        return local[loop.loop_var]

    body = tvm_ffi.structural_map(loop.body, (tvm.ir.TensorLoad, stage))
    serial = tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, tirx.SeqStmt([*copies, body]))
    return tirx.SeqStmt([*allocations, serial])


def sides() -> dict[str, tltoolkit.Kernel]:
    faulty = tvm_ffi.structural_map(subject, (tirx.For, stage_every_load))
    return {
        "faulty": tltoolkit.build(faulty, "sm_89", tir_pipeline="tirx"),
        "fixed": tltoolkit.build(subject, "sm_89"),
    }


if __name__ == "__main__":
    facts, values = {}, np.arange(128, dtype=np.float32)
    for side, kernel in sides().items():
        module = parse(kernel.ptx)
        found = find(module, "cvta.local", "cvta.to.shared", "cvta.to.global", "cp.async.ca")
        print(side, *(f"{each.line:>6}  {each.text}" for each in found), sep="\n")
        run = tltoolkit.simulate(kernel, [values, np.zeros_like(values)], grid=1, block=32)
        is_right = (run.buffers[1] == values * (values < 100)).all()
        print("on the CPU:", run.findings[0] if run.findings else f"no finding; right values: {is_right}")
        facts[side] = bool(find(module, "cvta.local")), [each.rule for each in run.findings], is_right
    sys.exit(
        0 if facts == {"faulty": (True, ["address-space"], False), "fixed": (False, [], True)} else "no longer true"
    )
