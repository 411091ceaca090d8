"""Triton 3.8: a descriptor is drafted in shared memory, and a called function's TMA load reuses that with no fence.

As in Triton's `test_tensor_descriptor_argument`. Mended in Triton 3.9.
Finding: proxy-fence
"""

import torch
import triton
import triton.language as tl


@triton.jit(noinline=True)
def negate_apart(tile: tl.tensor_descriptor) -> None:
    tile.store([0, 0], -tile.load([0, 0]))


@triton.jit
def negate(x: tl.tensor, IS_INLINE: tl.constexpr) -> None:
    tile = tl.make_tensor_descriptor(x, [8, 32], [32, 1], [8, 32])
    if IS_INLINE:
        tile.store([0, 0], -tile.load([0, 0]))
    else:
        negate_apart(tile)


triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
for is_inline in (True, False):
    negate[(1,)](torch.ones(8, 32, device="cuda"), is_inline)
