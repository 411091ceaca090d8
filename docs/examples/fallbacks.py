"""Ways to end up on plain cores without being told."""

from matmuls import matmul, with_dlight
from tvm import s_tir


def only_bound():
    sch = s_tir.Schedule(matmul())
    i, j, _ = sch.get_loops(sch.get_sblock("C"))
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    return sch


def dlight_on_sm_90a():
    return with_dlight(matmul(), "sm_90a")


def dlight_on_a_short_side():
    return with_dlight(matmul(m=64), "sm_90")


def dlight_on_bf16():
    return with_dlight(matmul(dtype="bfloat16"), "sm_90")


def dlight_opted_out():
    return with_dlight(matmul().with_attr("dlight.do_not_tensorize", False), "sm_90")
