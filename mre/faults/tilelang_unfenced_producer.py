"""One warpgroup fills a tile with cp.async and signals, and another feeds it to wgmma, with no proxy fence between.

As in TileLang's `sparse_mla_fwd_pipelined.py`, at a35008a42.
Finding: proxy-fence
"""

import tilelang
import tilelang.language as T
import torch


def square(is_fixed: bool) -> object:
    @T.prim_func
    def handed_over(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float")) -> None:
        with T.Kernel(1, threads=256):
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float")
            filled, thread = T.alloc_barrier(arrive_count=128), T.get_thread_binding()
            if thread < 128:
                T.barrier_wait(filled, 0)
                if is_fixed:
                    T.fence_proxy_async()
                T.gemm(tile, tile, total, transpose_B=True, clear_accum=True)
                T.copy(total, C)
            else:
                for part in T.serial(4):
                    row, column = part * 16 + (thread - 128) // 8, thread % 8 * 8
                    T.ptx_cp_async(T.access_ptr(tile[row, column], "w", 8), T.access_ptr(A[row, column], "r", 8), 8)
                T.cp_async_barrier_noinc(filled[0])

    return handed_over


a = (torch.arange(64 * 64, device="cuda") % 7).reshape(64, 64).half()
for is_fixed in (True, False):
    kernel = tilelang.compile(square(is_fixed), out_idx=[1], pass_configs={"tl.disable_warp_specialized": True})
    kernel(a)
