"""One 16x16x16 tile on TVM's own tensor intrinsics."""

from matmuls import matmul, with_dlight
from tvm import s_tir
from tvm.ir.transform import PassContext
from tvm.s_tir.tensor_intrin import cuda

import tltoolkit


def one_warp(func, scopes, intrinsics, layout=None):
    """Stage A and B through shared memory into `scopes`, and tensorize each step."""
    sch = s_tir.Schedule(func)
    update = sch.get_sblock("C")
    block, i = sch.split(sch.get_loops(update)[0], [1, None])
    sch.bind(block, "blockIdx.x")
    steps = {}
    for index, name in enumerate(("load_a", "load_b")):
        copy = sch.cache_read(update, index, "shared")
        steps[name] = sch.cache_read(update, index, scopes[index])
        for each in (steps[name], copy):
            sch.compute_at(each, block)
        sch.bind(sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 32])[1], "threadIdx.x")
    steps["store"] = sch.cache_write(update, 0, scopes[2])
    sch.reverse_compute_at(steps["store"], block)
    steps["init"] = sch.decompose_reduction(update, i)
    for name, side in (("load_a", "write"), ("load_b", "write"), ("store", "read")) if layout else ():
        sch.transform_layout(steps[name], (side, 0), lambda r, c: (r // 16, c // 16, *layout(r % 16, c % 16)))
    sch.tensorize(sch.get_loops(update)[-3], intrinsics["compute"])
    for name, step in steps.items():
        sch.tensorize(sch.get_loops(step)[-2], intrinsics[name])
    return sch


WMMA_SCOPES = ("wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator")


def wmma_intrinsics(*, trans_b):
    return cuda.get_wmma_intrin_group("shared", "global", "float16", "float32", trans_b)


def wmma():
    return one_warp(matmul(16, 16, 16), WMMA_SCOPES, wmma_intrinsics(trans_b=False))


def mma():
    intrinsics = cuda.get_mma_intrin_group("shared", "global", "float16", "float32", False, False)
    intrinsics["store"] = cuda.MMA_store_16x16_f32_global_INTRIN  # the group names one that is not registered
    return one_warp(matmul(16, 16, 16), ["warp"] * 3, intrinsics, cuda.shared_16x16_to_ldmatrix_32x8_layout)


def mma_without_cse(arch):
    with PassContext(config={"tirx.disable_cse_tir": True}):
        return tltoolkit.build(mma(), arch, tir_pipeline="s_tir")


def mma_on_sm_80():
    return mma_without_cse("sm_80")


def mma_on_sm_75():
    return mma_without_cse("sm_75")


def mma_on_sm_70():
    return mma_without_cse("sm_70")


def wrong_layout():
    return one_warp(matmul(16, 16, 16), WMMA_SCOPES, wmma_intrinsics(trans_b=True))


def ragged():
    return one_warp(matmul(17, 16, 16), WMMA_SCOPES, wmma_intrinsics(trans_b=False))


def dlight_on_sm_90():
    return with_dlight(matmul(), "sm_90")


def dlight_on_int8():
    return with_dlight(matmul(dtype="int8", transposed_b=True), "sm_89")
