"""Triton 3.8: the first block of a cluster shares an atomic's result, and may exit before its peers have read that.

As in Triton's `test_scalar_atomic_cas_multicta_result`. Mended in Triton 3.9.
Finding: cluster-lifetime
"""

import torch
import triton
import triton.language as tl


@triton.jit
def take_turn(ticket: tl.tensor, seen: tl.tensor) -> None:
    tl.store(seen + tl.arange(0, 256), tl.atomic_cas(ticket, 0, 1))


for blocks in (1, 2):
    ticket = torch.tensor([7], dtype=torch.int32, device="cuda")
    take_turn[(1,)](ticket, torch.empty(256, dtype=torch.int32, device="cuda"), num_ctas=blocks)
