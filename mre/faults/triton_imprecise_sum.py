"""Triton 3.8 and 3.9: with `max_num_imprecise_acc`, the partial sum of an fp8 wgmma is added before its wait.

The PTX ISA leaves that undefined. As in Triton's `test_dot_max_num_imprecise_acc`.
Finding: wgmma-wait
"""

import torch
import triton
import triton.language as tl


@triton.jit
def product(a: tl.tensor, b: tl.tensor, c: tl.tensor, IMPRECISE: tl.constexpr) -> None:
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + tile, tl.dot(tl.load(a + tile), tl.load(b + tile), tl.load(c + tile), max_num_imprecise_acc=IMPRECISE))


a = (torch.arange(64 * 64, device="cuda") % 3).reshape(64, 64).float().to(torch.float8_e4m3fn)
for imprecise in (None, 32):
    product[(1,)](a, a, torch.zeros(64, 64, device="cuda"), imprecise)
