"""Triton 3.9: in the code that its concurrency sanitizer adds, one thread rewrites state while others read it.

As in Triton's `test_warp_specialize_tma_matmul_consan`. Triton 3.8 also gets `proxy-fence`: the sanitizer fills a new
buffer with NaN, and no fence comes before the TMA load.
Finding: global-race
"""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def copy(tile: tl.tensor_descriptor, result: tl.tensor) -> None:
    tl.store(result + tl.arange(0, 256).reshape(8, 32), tile.load([0, 0]))


x = torch.ones(8, 32, device="cuda")
for mode in ("", "consan"):
    triton.knobs.compilation.instrumentation_mode = mode
    copy[(1,)](TensorDescriptor.from_tensor(x, [8, 32]), torch.empty_like(x))
