"""Options that sound as if they chose between Tensor Cores and plain cores."""

from fallbacks import only_bound
from matmuls import cuda_target, matmul, with_dlight
from tvm.ir.transform import PassContext

import tltoolkit


def with_async_copy(scheduled):
    with PassContext(config={"tirx.use_async_copy": True}):
        return tltoolkit.build(scheduled, "sm_89", tir_pipeline="s_tir")


def plain_loops_with_options():
    return with_async_copy(only_bound())


def dlight_with_options():
    return with_async_copy(with_dlight(matmul(), "sm_89", max_num_threads=32))


def use_tensorcore():
    return cuda_target("sm_89", tvm_use_tensorcore=True)
