"""A store to a tile that is split otherwise than its values reaches the peer block, which may not have started.

As in Triton's `test_local_store_tmem_32x32b_2cta_splitm_to_splitk`. Needs Triton 3.9.
Finding: cluster-lifetime
"""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def resplit(x: gl.tensor, FIXED: gl.constexpr) -> None:
    by_columns: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0], cga_layout=[[0, 1]])
    rows = gl.arange(0, 8, gl.SliceLayout(1, by_columns))[:, None]
    columns = gl.arange(0, 64, gl.SliceLayout(0, by_columns))[None, :]
    tile = gl.allocate_shared_memory(gl.float32, [8, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0], cga_layout=[[1, 0]]))
    if FIXED:
        gl.barrier(cluster=True)
    tile.store(gl.load(x + rows * 64 + columns))
    gl.barrier(cluster=True)
    gl.store(x + rows * 64 + columns, 2 * tile.load(by_columns))
    gl.barrier(cluster=True)


for is_fixed in (True, False):
    resplit[(1,)](torch.ones(8, 64, device="cuda"), is_fixed, num_ctas=2)
