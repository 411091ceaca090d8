"""Functions with each kind of host code. `python tests/host_functions.py DIR` saves them all for a GPU host."""

import sys
from functools import cache
from pathlib import Path

import tvm
from tvm import s_tir, te
from tvm.script import tirx as T

import tltoolkit
from tltoolkit.compiler.generate import generate
from tltoolkit.mre.cases import expand


def mirror():
    """Two launches through a workspace, with a scalar, and parameters that are not in the order of their names."""
    n, scale = te.var("n"), te.var("scale", "float32")
    x = te.placeholder((n, 6), name="x")
    scaled = te.compute((n, 6), lambda i, j: x[i, j] * scale, name="scaled")
    mirrored = te.compute((n, 6), lambda i, j: scaled[n - 1 - i, j], name="mirrored")
    schedule = s_tir.Schedule(te.create_prim_func([x, scale, mirrored]))
    for name, threads in (("scaled", 64), ("mirrored", 96)):
        outer, inner = schedule.split(schedule.fuse(*schedule.get_loops(schedule.get_sblock(name))), [None, threads])
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")
    return schedule


def branches():
    """`y = x + step`. From three rows on it goes through a workspace, which clusters then read by TMA."""

    @T.prim_func
    def main(x_handle: T.handle, step: T.int32, y_handle: T.handle):
        T.func_attr({"tirx.kernel_launch_params": ["tirx.use_programtic_dependent_launch"]})
        n = T.int32()
        x = T.match_buffer(x_handle, (n, 32), "int32")
        y = T.match_buffer(y_handle, (n, 32), "int32")
        if n < 3:
            with T.attr({"tirx.device_entry": True}):
                row = T.cta_id([n])
                lane = T.thread_id([32])
                T.evaluate(T.ptx["griddepcontrol.wait"]())
                y[row, lane] = x[row, lane] + step
        else:
            sums = T.alloc_buffer((n, 32), "int32", scope="global")
            with T.attr({"tirx.device_entry": True}):
                row = T.cta_id([n])
                lane = T.thread_id([32])
                T.evaluate(T.ptx["griddepcontrol.wait"]())
                sums[row, lane] = x[row, lane] + step
            y_map: T.let[T.TensorMap()] = T.tvm_stack_alloca("tensormap", 1)
            T.tensormap_encode_tiled(y_map, y.data, 32, n, T.int64(128), 32, 1, 1, 1, descriptor_dtype="int32", rank=2)
            with T.attr({"tirx.device_entry": True}):
                row = T.cta_id([(n + 1) // 2 * 2])
                _rank = T.cta_id_in_cluster([2])
                lane = T.thread_id([32])
                staged = T.alloc_buffer((32,), "int32", scope="shared", align=128)
                T.evaluate(T.ptx["griddepcontrol.wait"]())
                staged[lane] = sums[T.min(row, n - 1), lane]
                T.evaluate(T.ptx["fence.proxy.async"]())
                T.cuda.cta_sync()
                if lane == 0:  # the map drops a row beyond the last
                    source: T.let = T.cuda.cvta_generic_to_shared(staged.ptr_to([0]))
                    store = T.meta_var(T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"])
                    T.evaluate(store(T.address_of(y_map), 0, row, source))
                    T.evaluate(T.ptx["cp.async.bulk.commit_group"]())
                    T.evaluate(T.ptx["cp.async.bulk.wait_group"](0))

    return main


def several():
    """A module: one function with a cooperative launch, and one with scalars of several widths."""

    @T.prim_func
    def together(y_handle: T.handle):
        T.func_attr({"tirx.kernel_launch_params": ["tirx.use_cooperative_launch"]})
        n = T.int32()
        y = T.match_buffer(y_handle, (n,), "int32")
        with T.attr({"tirx.device_entry": True}):
            block = T.cta_id([n])
            lane = T.thread_id([32])
            if lane == 0:
                y[block] = block

    @T.prim_func
    def scalars(small: T.int8, large: T.int64, single: T.float32, double: T.float64, y: T.Buffer((4,), "float64")):
        with T.attr({"tirx.device_entry": True}):
            _block = T.cta_id([1])
            lane = T.thread_id([32])
            if lane == 0:
                y[0] = T.float64(small)
                y[1] = T.float64(large)
                y[2] = T.float64(single)
                y[3] = double

    return tvm.IRModule({"together": together, "scalars": scalars})


def gemm(shape, dtype):
    (case,) = expand(["90"], [shape], [dtype], path="wgmma")
    return generate(case.plan())


FUNCTIONS = {
    "mirror": (mirror, "sm_80"),
    "branches": (branches, "sm_90"),
    "several": (several, "sm_80"),
    "gemm_float16": (lambda: gemm("130x201x4096", "f16"), "sm_90"),
    "gemm_bfloat16": (lambda: gemm("130x201x4096", "bf16"), "sm_90"),
    "gemm_float8_e4m3fn": (lambda: gemm("130x201x4096", "e4m3"), "sm_90"),
}


@cache
def built(name):
    make, arch = FUNCTIONS[name]
    return tltoolkit.build(make(), arch)


if __name__ == "__main__":
    for name in FUNCTIONS:
        built(name).save(Path(sys.argv[1], name))
