"""Kernels in TIRx that name a whole tile's multiply, and leave the instruction to TilePrimitiveDispatch."""

from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TCol, TileLayout, TLane, laneid

# Which lane and register hold each element. These are the layouts that mma.sync.m16n8k16 prescribes.
A_LAYOUT = TileLayout(S[(2, 8, 2, 4, 2) : (2, 4 @ laneid, 4, 1 @ laneid, 1)])
B_LAYOUT = TileLayout(S[(2, 4, 2, 8) : (2, 1 @ laneid, 1, 4 @ laneid)])
C_LAYOUT = TileLayout(S[(2, 8, 4, 2) : (2, 4 @ laneid, 1 @ laneid, 1)])


@T.prim_func
def warp_gemm(A: T.Buffer((16, 16), "float16"), B: T.Buffer((16, 8), "float16"), C: T.Buffer((16, 8), "float32")):
    T.device_entry()
    T.cta_id([1])
    T.warp_id([1])
    T.lane_id([32])
    a = T.alloc_buffer((16, 16), "float16", scope="local", layout=A_LAYOUT)
    b = T.alloc_buffer((16, 8), "float16", scope="local", layout=B_LAYOUT)
    c = T.alloc_buffer((16, 8), "float32", scope="local", layout=C_LAYOUT)
    Tx.warp.copy(a, A)
    Tx.warp.copy(b, B)
    Tx.warp.gemm(c, a, b, c, transpose_A=False, transpose_B=False, alpha=1.0, beta=0.0)
    Tx.warp.copy(C, c)


SHARED_LAYOUT = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (128, 64))
TENSOR_MEMORY_LAYOUT = TileLayout(S[(128, 128) : (1 @ TLane, 1 @ TCol)])


@T.prim_func
def gemm_async():
    """Only the multiply: a real kernel also fills a and b, allocates c's tensor memory, and waits for the result."""
    T.device_entry()
    T.cta_id([1])
    thread = T.thread_id([128])
    a = T.alloc_buffer((128, 64), "float16", scope="shared", layout=SHARED_LAYOUT)
    b = T.alloc_buffer((128, 64), "float16", scope="shared", layout=SHARED_LAYOUT)
    c = T.decl_buffer((128, 128), "float32", scope="tmem", allocated_addr=0, layout=TENSOR_MEMORY_LAYOUT)
    if thread == 0:
        Tx.gemm_async(c[:, :], a[:, :], b[:, :])
