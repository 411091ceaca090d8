"""A kernel broadcasts a column by its strides, but a column that was never expanded has a stride of 1 along its rows.

As in Liger-Kernel's `_grpo_loss_bwd_kernel_seq` with the `luspo` loss, at ead96b61. Liger-Kernel 0.8.7 expands it.
Finding: out-of-bounds
"""

import torch
import triton
import triton.language as tl


@triton.jit
def spread(weights: tl.tensor, result: tl.tensor, row_stride: int, column_stride: int) -> None:
    row, column = tl.program_id(0), tl.program_id(1)
    tl.store(result + row * 4 + column, tl.load(weights + row * row_stride + column * column_stride))


column = torch.tensor([[1.0], [2.0]], device="cuda")
for weights in (column.expand(2, 4), column):
    spread[(2, 4)](weights, torch.empty(2, 4, device="cuda"), *weights.stride())
