"""A warpgroup stores its totals after its last arrival, and the other one reads them as soon as it has waited.

As `sum_exp_shared` in TileLang's `sparse_mla_fwd_pipelined.py`, at a35008a42.
Finding: mbarrier
"""

import tilelang
import tilelang.language as T
import torch


def normalise(is_fixed: bool) -> object:
    @T.prim_func
    def halves(X: T.Tensor((2, 128), "float"), Y: T.Tensor((128,), "float")) -> None:
        with T.Kernel(1, threads=256):
            totals, thread = T.alloc_shared((128,), "float"), T.get_thread_binding()
            done = T.alloc_barrier(arrive_count=128)
            if thread < 128:
                if not is_fixed:
                    T.barrier_arrive(done)
                totals[thread] = X[0, thread] + X[1, thread]
                if is_fixed:
                    T.barrier_arrive(done)
            else:
                T.barrier_wait(done, 0)
                Y[thread - 128] = X[1, thread - 128] / totals[thread - 128]

    return halves


for is_fixed in (True, False):
    tilelang.compile(normalise(is_fixed), out_idx=[1])(torch.ones(2, 128, device="cuda"))
