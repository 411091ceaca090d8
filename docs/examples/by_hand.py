"""A Tensor Core instruction, called by name."""

from tvm.script import tirx as T


@T.prim_func
def one_mma(A: T.Buffer((32, 2), "uint32"), B: T.Buffer((32,), "uint32"), C: T.Buffer((32, 4), "float32")):
    """Each lane has a row of A, B and C, which is its share of the fragment. A uint32 holds two f16 values."""
    T.device_entry()
    T.cta_id([1])
    lane = T.thread_id([32])
    c = T.alloc_buffer((4,), "float32", scope="local")
    for i in T.unroll(4):
        c[i] = T.float32(0)
    T.ptx["mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"](
        c[0], c[1], c[2], c[3], A[lane, 0], A[lane, 1], B[lane], c[0], c[1], c[2], c[3]
    )
    for i in T.unroll(4):
        C[lane, i] = c[i]
