"""Six common Triton kernels, checked and timed. It prints seconds as JSON, for `scripts/bench_emulate.py`."""

import json
import os
import sys
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
REPEATS = 5

Case = tuple[Callable[[], object], torch.Tensor, torch.Tensor]
"""A launch, its result and what that should be."""


@triton.jit
def add_kernel(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


@triton.jit
def dropout_kernel(x: tl.tensor, out: tl.tensor, n: int, seed: int, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    doubled = 2 * tl.load(x + at, mask=at < n)
    tl.store(out + at, tl.where(tl.rand(seed, at) > 0.5, doubled, 0.0), mask=at < n)


@triton.jit
def softmax_kernel(x: tl.tensor, out: tl.tensor, columns: int, BLOCK: tl.constexpr) -> None:
    is_inside, at = tl.arange(0, BLOCK) < columns, tl.program_id(0) * columns + tl.arange(0, BLOCK)
    row = tl.load(x + at, mask=is_inside, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), mask=is_inside)


@triton.jit
def layer_norm_kernel(x: tl.tensor, scale: tl.tensor, shift: tl.tensor, out: tl.tensor, COLUMNS: tl.constexpr) -> None:
    column = tl.arange(0, COLUMNS)
    row = tl.load(x + tl.program_id(0) * COLUMNS + column).to(tl.float32)
    centred = row - tl.sum(row) / COLUMNS
    normal = centred / tl.sqrt(tl.sum(centred * centred) / COLUMNS + 1e-5)
    tl.store(out + tl.program_id(0) * COLUMNS + column, normal * tl.load(scale + column) + tl.load(shift + column))


@triton.jit
def matmul_kernel(a: tl.tensor, b: tl.tensor, out: tl.tensor, n: int, TILE: tl.constexpr, STEP: tl.constexpr) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, STEP):
        k = start + tl.arange(0, STEP)
        total = tl.dot(tl.load(a + rows * n + k[None, :]), tl.load(b + k[:, None] * n + columns), total)
    tl.store(out + rows * n + columns, total)


@triton.jit
def attention_kernel(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, length: int, TILE: tl.constexpr, DEPTH: tl.constexpr
) -> None:
    tile = (tl.program_id(1) * length + tl.arange(0, TILE)[:, None]) * DEPTH + tl.arange(0, DEPTH)[None, :]
    queries = tl.load(q + tile + tl.program_id(0) * TILE * DEPTH)
    peak, weight = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, DEPTH), tl.float32)
    for start in range(0, length, TILE):
        scores = tl.dot(queries, tl.trans(tl.load(k + tile + start * DEPTH))) * DEPTH**-0.5
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        powers, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = tl.dot(powers.to(tl.float16), tl.load(v + tile + start * DEPTH), total * decay[:, None])
        peak, weight = new_peak, weight * decay + tl.sum(powers, 1)
    tl.store(out + tile + tl.program_id(0) * TILE * DEPTH, total / weight[:, None])


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def add() -> Case:
    x, y, out = (random(98432) for _ in range(3))
    return lambda: add_kernel[(triton.cdiv(len(x), 1024),)](x, y, out, len(x), 1024), out, x + y


def dropout() -> Case:
    x, out = random(98432), random(98432)

    def launch() -> None:
        dropout_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), 123, 1024)

    launch()
    assert 0.49 < (out == 0).float().mean() < 0.51
    return launch, out, 2 * x * (out != 0)


def softmax() -> Case:
    x, out = random(1823, 781), random(1823, 781)
    return lambda: softmax_kernel[(len(x),)](x, out, 781, 1024, num_warps=8), out, x.softmax(1)


def layer_norm() -> Case:
    x, out, scale, shift = (random(*shape, dtype=torch.float16) for shape in [(1151, 8192)] * 2 + [(8192,)] * 2)
    expected = torch.nn.functional.layer_norm(x.float(), (8192,), scale.float(), shift.float())
    return lambda: layer_norm_kernel[(len(x),)](x, scale, shift, out, 8192, num_warps=8), out, expected


def matmul() -> Case:
    a, b, out = (random(512, 512, dtype=torch.float16) for _ in range(3))
    return lambda: matmul_kernel[(4, 4)](a, b, out, 512, 128, 64, num_warps=8), out, a.float() @ b.float()


def attention() -> Case:
    q, k, v, out = (random(2, 1024, 64, dtype=torch.float16) for _ in range(4))
    expected = (q.float() @ k.float().mT / 8).softmax(2) @ v.float()
    return lambda: attention_kernel[(16, 2)](q, k, v, out, 1024, 64, 64), out, expected


def seconds(launch: Callable[[], object], result: torch.Tensor, expected: torch.Tensor) -> float:
    """The first launch compiles, and is not timed."""
    launch()
    torch.testing.assert_close(result.float(), expected.float(), rtol=1e-2, atol=1e-2)
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        launch()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    cases = [each for each in (add, dropout, softmax, layer_norm, matmul, attention) if each.__name__ in sys.argv[1:]]
    print(json.dumps({each.__name__: seconds(*each()) for each in cases}))
