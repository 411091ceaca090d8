import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"STEP": step}) for step in (1, 2)], key=[])
@triton.jit
def count(x, start, STEP: tl.constexpr):
    while start != 7:
        tl.store(x, start)
        start += STEP


count[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"), 2)
