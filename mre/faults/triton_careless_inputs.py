"""Tests that look only at what was compiled often launch on inputs that do not fit.

As in Triton's `test_load_scope_sem_coop_grid_cta_one`, `test_exceed_threads` and `test_int_annotation`.
Finding: global-race, uninitialised, out-of-bounds
"""

import torch
import triton
import triton.language as tl


@triton.jit
def increment(x: tl.tensor, at: int) -> None:
    tl.store(x + at, tl.load(x + at) + 1)


increment[(1,)](torch.zeros(1, device="cuda"), 0)
increment[(2,)](torch.zeros(1, device="cuda"), 0)
increment[(1,)](torch.empty(1, device="cuda"), 0)
increment[(1,)](torch.zeros(1, device="cuda"), 3)
