"""A program zeroes counters and then adds to them atomically, with no barrier between, so a zero can erase a count.

As in Liger-Kernel's `_moe_router_histogram_kernel`, at ead96b61, whose atomic has the default order, `acq_rel`.
Triton 3.9 puts a barrier before such an atomic, which leaves the race only to a relaxed one.
Finding: global-race
"""

import torch
import triton
import triton.language as tl


@triton.jit
def histogram(choices: tl.tensor, counts: tl.tensor, FIXED: tl.constexpr, ORDER: tl.constexpr) -> None:
    tl.store(counts + tl.arange(0, 8), 0)
    if FIXED:
        tl.debug_barrier()
    tl.atomic_add(counts + tl.load(choices + tl.arange(0, 128)), 1, sem=ORDER)


choices = torch.arange(128, device="cuda") * 3 % 8
for is_fixed, order in ((True, "acq_rel"), (False, "acq_rel"), (False, "relaxed")):
    histogram[(1,)](choices, torch.empty(8, dtype=torch.int32, device="cuda"), is_fixed, order)
