"""Compile a plain Triton GEMM at 4096 cubed for the architecture given, and print the seconds after imports."""

import sys
import time

import triton
import triton.backends.nvidia.compiler
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

start = time.perf_counter()


@triton.jit
def gemm(A, B, C, SIZE: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    ks = tl.arange(0, DEPTH)
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, SIZE, DEPTH):
        a = tl.load(A + rows[:, None] * SIZE + (k + ks)[None, :])
        b = tl.load(B + cols[None, :] * SIZE + (k + ks)[:, None])
        total = tl.dot(a, b, total)
    tl.store(C + rows[:, None] * SIZE + cols[None, :], total.to(tl.float16))


constants = {"SIZE": 4096, "TILE": 128, "DEPTH": 64}
signature = dict.fromkeys("ABC", "*fp16") | dict.fromkeys(constants, "constexpr")
aligned = {(index,): [["tt.divisibility", 16]] for index in range(3)}
kernel = triton.compile(
    ASTSource(gemm, signature, constants, aligned),
    target=GPUTarget("cuda", int(sys.argv[1].removeprefix("sm_").removesuffix("a")), 32),
    options={"num_warps": 4, "num_stages": 3},
)
assert kernel.asm["cubin"]
print(time.perf_counter() - start)
