"""Three functions for which stock TVM emits wrong or undefined CUDA, without a warning."""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def unaligned_store(source: T.handle, target: T.handle) -> None:
    Source = T.match_buffer(source, (32, 4), "float32")
    Target = T.match_buffer(target, (32, 8), "float32")
    for thread in T.thread_binding(32, "threadIdx.x"):
        for i in T.vectorized(4):
            Target[thread, i + 1] = Source[thread, i]


@T.prim_func(s_tir=True)
def narrow_difference(source: T.handle, target: T.handle) -> None:
    Source = T.match_buffer(source, (32, 2), "int8")
    Target = T.match_buffer(target, (32,), "int32")
    for thread in T.thread_binding(32, "threadIdx.x"):
        Target[thread] = T.cast(Source[thread, 0] - Source[thread, 1], "int32")


@T.prim_func(s_tir=True)
def buffer_and_view(values: T.handle) -> None:
    Values = T.match_buffer(values, (32, 2), "float32")
    Bits = T.decl_buffer((64,), "int32", data=Values.data)
    for thread in T.thread_binding(32, "threadIdx.x"):
        Bits[thread * 2] = 0
        Values[thread, 1] = Values[thread, 0]
