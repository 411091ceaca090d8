"""Three ways in which a scalar variable goes wrong in stock TVM."""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def copy_through_variable(source: T.handle, target: T.handle) -> None:
    Source = T.match_buffer(source, (32, 4), "int32")
    Target = T.match_buffer(target, (32, 4), "int32")
    thread = T.launch_thread("threadIdx.x", 32)
    for i in T.vectorized(4):
        value: T.int32 = Source[thread, i]
        Target[thread, i] = value


@T.prim_func(s_tir=True)
def uninitialised_total(rows: T.handle, totals: T.handle) -> None:
    Rows = T.match_buffer(rows, (32, 8), "int32")
    Totals = T.match_buffer(totals, (32,), "int32")
    thread = T.launch_thread("threadIdx.x", 32)
    total = T.alloc_buffer((1,), "int32", scope="local.var")
    for k in range(8):
        total[0] += Rows[thread, k]
    Totals[thread] = total[0]


def scalar_in_block():
    @T.prim_func(s_tir=True)
    def main(totals: T.handle) -> None:
        Totals = T.match_buffer(totals, (32,), "int32")
        for thread in T.thread_binding(32, "threadIdx.x"):
            with T.sblock("row"):
                i = T.axis.spatial(32, thread)
                total: T.int32 = 7
                Totals[i] = total

    return main
