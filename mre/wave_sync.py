"""64 threads of an AMD GPU sum a row of int16. Stock TVM emits nothing between the in-wave steps. Needs no ROCm."""

import re
import sys

import tvm
import tvm_ffi
from tvm.script import tirx as T

import tltoolkit

WAVE_SIZES = {"gfx1100": 32, "gfx942": 64}
STEP = re.compile(r"(?:load|store) .*addrspace\(3\)|call .*barrier")


@T.prim_func(s_tir=True)
def subject(rows: T.handle, totals: T.handle) -> None:
    Rows = T.match_buffer(rows, (4, 64), "int16")
    Totals = T.match_buffer(totals, (4,), "int16")
    for block in T.thread_binding(4, "blockIdx.x"):
        for thread in T.thread_binding(64, "threadIdx.x"):
            with T.sblock("sum"):
                i, k = T.axis.remap("SR", [block, thread])
                with T.init():
                    Totals[i] = T.int16(0)
                Totals[i] += Rows[i, k]


if __name__ == "__main__":
    # We only read the LLVM IR, so we can do without ROCm's device libraries and its linker.
    tvm_ffi.register_global_func("tvm_callback_rocm_bitcode_path", list, override=True)
    tvm_ffi.register_global_func("tvm_callback_rocm_link", bytearray, override=True)
    barriers = {}
    for processor, lanes in WAVE_SIZES.items():
        target = tvm.target.Target({"kind": "rocm", "mcpu": processor, "thread_warp_size": lanes}, host="llvm")
        for side, pipeline in (("faulty", "s_tir"), ("fixed", tltoolkit.pipeline())):
            llvm = tvm.compile(subject, target, tir_pipeline=pipeline).mod.imports[0].inspect_source("llvm")
            steps = list(filter(STEP.search, llvm.splitlines()))
            barriers[side, lanes] = sum("@llvm.amdgcn.wave.barrier" in each for each in steps)
            print(f"{side}, {processor}, waves of {lanes}", "  ...", *steps[-12:], sep="\n")
    # A wave of 32 takes five steps and one of 64 six, each with a barrier after its loads and one after its store.
    holds = barriers == {("faulty", 32): 0, ("fixed", 32): 10, ("faulty", 64): 0, ("fixed", 64): 12}
    sys.exit(0 if holds else "no longer true")
