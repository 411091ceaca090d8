"""A user's suite. The name of a test that must fail has the rule's."""

import pytest
import tilelang
import tilelang.language as T
import torch


def product(step=64):
    rows = T.dynamic("rows")

    @T.prim_func
    def matmul(
        A: T.Tensor((rows, 128), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((rows, 64), "float")
    ):
        with T.Kernel(T.ceildiv(rows, 64), threads=128) as block:
            a, b = T.alloc_shared((64, step), "float16"), T.alloc_shared((step, 64), "float16")
            total = T.alloc_fragment((64, 64), "float")
            T.clear(total)
            for k in T.Pipelined(128 // step, num_stages=2):
                T.copy(A[block * 64, k * step], a)
                T.copy(B[k * step, 0], b)
                T.gemm(a, b, total)
            T.copy(total, C[block * 64, 0])

    return matmul


@pytest.fixture
def operands():
    return torch.randn(100, 128, device="cuda").half(), torch.randn(128, 64, device="cuda").half()


def test_a_pipelined_product_of_a_dynamic_shape(operands):
    kernel = tilelang.compile(product(), out_idx=[2], execution_backend="cython")
    torch.testing.assert_close(kernel(*operands), operands[0].float() @ operands[1].float(), atol=1e-3, rtol=1e-3)
    assert kernel.get_profiler().do_bench() > 0
    with pytest.raises(Exception, match="device"):
        kernel(operands[0].cpu(), operands[1])


def test_each_configuration_of_the_tuner(operands):
    tuner = tilelang.autotuner.AutoTuner.from_kernel(product, [{"step": 32}, {"step": 16}])
    tuner.set_compile_args(out_idx=[2]).set_profile_args(supply_prog=lambda _: operands, skip_check=True)
    assert tuner.run().config["step"] in (16, 32)


def test_out_of_bounds_in_the_next_buffer():
    @T.prim_func
    def shifted(X: T.Tensor((32,), "float"), Y: T.Tensor((32,), "float"), shift: T.int32):
        with T.Kernel(1, threads=32):
            left, right = T.alloc_shared((32,), "float"), T.alloc_shared((32,), "float")
            lane = T.get_thread_binding()
            left[lane], right[lane] = X[lane], X[lane]
            T.sync_threads()
            Y[lane] = left[lane + shift] + right[lane + shift]

    kernel, x = tilelang.compile(shifted), torch.ones(32, device="cuda")
    kernel(x, y := torch.empty_like(x), 0)
    assert y.sum() == 64
    kernel(x, y, 1)
