"""Triton 3.8: every warp loads a flag and thread 0 then sets it, so a late warp may take the other branch.

As in Triton's layer norm tutorial, where that branch only adds zeros. Mended in Triton 3.9.
Finding: global-race
"""

import torch
import triton
import triton.language as tl


@triton.jit
def accumulate(is_used: tl.tensor, sums: tl.tensor) -> None:
    at, part = tl.arange(0, 128), tl.full([128], 1.0, tl.float32)
    if tl.load(is_used) == 0:
        tl.atomic_xchg(is_used, 1)
    else:
        part += tl.load(sums + at)
    tl.store(sums + at, part)


for warps in (1, 4):
    accumulate[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"), torch.ones(128, device="cuda"), num_warps=warps)
