"""Triton 3.8: the stages of a pipelined TMA load lie side by side, so those of a small box are misaligned.

As in Triton's `test_tma_load_unaligned_stage_size`. Mended in Triton 3.9.
Finding: misaligned
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def copy(source: tl.tensor_descriptor, result: tl.tensor, BOX: tl.constexpr) -> None:
    for start in tl.range(0, 128, BOX, num_stages=3):
        tl.store(result + start + tl.arange(0, BOX), source.load([start]))


x = torch.arange(128.0, device="cuda")
for box in (32, 8):
    copy[(1,)](TensorDescriptor.from_tensor(x, [box]), torch.empty_like(x), box)
