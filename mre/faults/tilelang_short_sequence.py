"""A loop fills as many columns of a shared tile as its sequence has blocks, and then all columns are scaled and stored.

As in TileLang's `example_gqa_decode_varlen_logits.py`, at a35008a42, whose caller discards those columns.
Finding: uninitialised
"""

import tilelang
import tilelang.language as T
import torch


def scores(is_fixed: bool) -> object:
    @T.prim_func
    def kept_scores(X: T.Tensor((32, 4), "float"), Y: T.Tensor((32, 4), "float"), blocks: T.int32) -> None:
        with T.Kernel(1, threads=32):
            kept = T.alloc_shared((32, 4), "float")
            if is_fixed:
                T.clear(kept)
            for k in T.serial(blocks):
                for row in T.Parallel(32):
                    kept[row, k] = X[row, k]
            for row, k in T.Parallel(32, 4):
                Y[row, k] = T.exp2(kept[row, k])

    return kept_scores


for is_fixed in (True, False):
    tilelang.compile(scores(is_fixed), out_idx=[1])(torch.ones(32, 4, device="cuda"), 3)
