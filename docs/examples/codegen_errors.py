"""The smallest kernels that reach the errors of TVM's CUDA codegen."""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def float_fragment(A: T.Buffer((16, 16), "float32")):
    for _lane in T.thread_binding(32, thread="threadIdx.x"):
        with T.sblock("load"):
            fragment = T.sblock_alloc_buffer((16, 16), "float32", scope="wmma.matrix_a")
            T.tvm_load_matrix_sync(fragment.data, 16, 16, 16, 0, A.access_ptr("r"), 16, "row_major")


@T.prim_func(s_tir=True)
def indexed_fragment(A: T.Buffer((32,), "float32")):
    for lane in T.thread_binding(32, thread="threadIdx.x"):
        with T.sblock("copy"):
            fragment = T.sblock_alloc_buffer((16, 16), "float32", scope="wmma.accumulator")
            A[lane] = fragment[0, 0]


@T.prim_func(s_tir=True)
def call_for_metal(A: T.Buffer((8, 8), "float32")):
    for _lane in T.thread_binding(32, thread="threadIdx.x"):
        T.metal.make_filled_simdgroup_matrix(A.data, 0, T.float32(0), 8, 8)
