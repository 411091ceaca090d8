"""What the other examples schedule."""

from tvm import s_tir, te
from tvm.s_tir import dlight
from tvm.target import Target


def matmul(m=128, n=128, k=128, dtype="float16", *, transposed_b=False):
    a = te.placeholder((m, k), dtype, name="A")
    b = te.placeholder((n, k) if transposed_b else (k, n), dtype, name="B")
    r = te.reduce_axis((0, k))
    acc = "int32" if dtype == "int8" else "float32"

    def element(i, j):
        return te.sum(a[i, r].astype(acc) * (b[j, r] if transposed_b else b[r, j]).astype(acc), r)

    return te.create_prim_func([a, b, te.compute((m, n), element, name="C")])


def cuda_target(arch, **options):
    return Target({"kind": "cuda", "arch": arch, "max_shared_memory_per_block": 49152, **options})


def with_dlight(func, arch, **options):
    with cuda_target(arch, **options):
        return dlight.ApplyDefaultSchedule(dlight.gpu.Matmul())(s_tir.Schedule(func).mod)
