"""Padding that no kernel wrote is multiplied by zero, which keeps a NaN that happens to lie there.

As `Delta` in TileLang's `example_gqa_sink_bwd_varlen.py`, at a35008a42.
Finding: uninitialised
"""

import tilelang
import tilelang.language as T
import torch


@T.prim_func
def weigh(Padded: T.Tensor((32,), "float"), Weights: T.Tensor((32,), "float"), Y: T.Tensor((32,), "float")) -> None:
    with T.Kernel(1, threads=32):
        for i in T.Parallel(32):
            Y[i] = Weights[i] * Padded[i]


for allocate in (torch.zeros, torch.empty):
    padded = allocate(32, device="cuda")
    padded[:30] = 1
    tilelang.compile(weigh, out_idx=[2])(padded, (torch.arange(32, device="cuda") < 30).float())
