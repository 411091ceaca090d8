"""The plain TensorIR matmul that every tensorized kernel starts from."""

from typing import Any

from tvm import te, tirx

from tltoolkit.gemm import Gemm


def plain_matmul(gemm: Gemm) -> tirx.PrimFunc:
    """Three loops and no schedule, with the parameters A, B and C."""
    index_type = index_dtype(gemm)

    def extents(shape: tuple[int, ...]) -> list[tirx.IntImm]:
        return [tirx.IntImm(index_type, extent) for extent in shape]

    a = te.placeholder(extents(gemm.a_shape), gemm.dtype.storage, name="A")
    b = te.placeholder(extents(gemm.b_shape), gemm.dtype.storage, name="B")
    k = te.reduce_axis(tuple(extents((0, gemm.shape.k))), name="k")

    def product(i: Any, j: Any) -> Any:
        left = a[i, k] if gemm.layout.a_k_major else a[k, i]
        right = b[j, k] if gemm.layout.b_k_major else b[k, j]
        return te.sum(left.astype(gemm.acc.storage) * right.astype(gemm.acc.storage), axis=k)

    c = total = te.compute(extents(gemm.c_shape), product, name="C" if gemm.out == gemm.acc else "C_sum")
    if gemm.out != gemm.acc:
        c = te.compute(total.shape, lambda i, j: total[i, j].astype(gemm.out.storage), name="C")
    return te.create_prim_func([a, b, c]).with_attr("global_symbol", "gemm")


def index_dtype(gemm: Gemm) -> str:
    """32-bit indices, unless an offset into a matrix padded to whole tiles could overflow them."""
    m, n, k = (extent + 256 for extent in gemm.shape)
    return "int32" if max(m * n, m * k, n * k) < 2**31 else "int64"
