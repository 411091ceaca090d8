"""TileLang 0.1.16 leaves two gaps in its pipelines' proxy fences. Each is a warning.

With cp.async, the fence comes before the wait for the copy, as in `example_fusedmoe_tilelang.py`. With TMA, none parts
an ordinary read of a stage from its refill, as in `example_dequant_gemm_w4a8.py`.
Finding: proxy-fence
"""

import tilelang
import tilelang.language as T
import torch


def squares(stages: int) -> object:
    @T.prim_func
    def summed(A: T.Tensor((64, 256), "float16"), C: T.Tensor((64, 64), "float")) -> None:
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float")
            T.clear(total)
            for k in T.Pipelined(4, num_stages=stages):
                T.copy(A[0, k * 64], tile)
                T.gemm(tile, tile, total, transpose_B=True)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += tile[i, j]
            T.copy(total, C)

    return summed


a = (torch.arange(64 * 256, device="cuda") % 7).reshape(64, 256).half()
for stages, uses_tma in ((0, False), (2, False), (2, True)):
    tilelang.compile(squares(stages), [1], pass_configs={"tl.disable_warp_specialized": not uses_tma})(a)
