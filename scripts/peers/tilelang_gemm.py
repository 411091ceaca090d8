"""Compile a plain TileLang GEMM at 4096 cubed for the architecture given."""

import sys

import tilelang
import tilelang.language as T

SIZE, TILE, DEPTH = 4096, 128, 64
Matrix = T.Tensor((SIZE, SIZE), "float16")


@T.prim_func
def gemm(A: Matrix, B: Matrix, C: Matrix):
    with T.Kernel(SIZE // TILE, SIZE // TILE, threads=128) as (col, row):
        a = T.alloc_shared((TILE, DEPTH), "float16")
        b = T.alloc_shared((TILE, DEPTH), "float16")
        total = T.alloc_fragment((TILE, TILE), "float32")
        T.clear(total)
        for k in T.Pipelined(SIZE // DEPTH, num_stages=3):
            T.copy(A[row * TILE, k * DEPTH], a)
            T.copy(B[col * TILE, k * DEPTH], b)
            T.gemm(a, b, total, transpose_B=True)
        T.copy(total, C[row * TILE, col * TILE])


tilelang.compile(gemm, target={"kind": "cuda", "arch": sys.argv[1]})
