"""Check each layer's kernels against PyTorch in f32, and time them in pairs."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from math import prod
from pathlib import Path
from statistics import median
from typing import Any

import cupy
import torch

import tltoolkit
from layers.cases import Layer
from tltoolkit.gemm import Gemm
from tltoolkit.gpu import benchmark, device

_ALLOWED_ERRORS = {"hopper": 2e-3, "ada": 2e-2, "dlight": 5e-2}
"""As a fraction of the result's norm. All but the pipelined kernel sum in f16, as Relax asks."""
_WITHOUT_TMA = ("q4", "conv")


def _random(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
    if dtype == "uint32":
        return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device="cuda").view(torch.uint32)
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def _four_bit_matmul(x: torch.Tensor, words: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    nibbles = words[..., None] >> torch.arange(0, 32, 4, device="cuda") & 15
    return x @ ((nibbles.flatten(1) - 7) * scales.repeat_interleave(32, dim=1)).T


_REFERENCES: dict[str, Callable[..., torch.Tensor]] = {
    "gated": lambda x, w, b, u: torch.nn.functional.silu(x @ w.T + b) * u,
    "values": torch.matmul,
    "q4": _four_bit_matmul,
    "conv": lambda x, w, b: torch.relu(torch.nn.functional.conv2d(x, w, padding=1) + b),
}


def _expected(layer: Layer, inputs: list[torch.Tensor]) -> torch.Tensor:
    wide = [each.view(torch.int32) if each.dtype == torch.uint32 else each.float() for each in inputs]
    return _REFERENCES[layer.kind](*wide) if layer.kind in _REFERENCES else wide[0] @ wide[1].mT


def _on_current_stream(function: Callable[..., object], *arguments: Any, **options: Any) -> None:
    with torch.cuda.stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr)):
        function(*arguments, **options)


def _library(layer: Layer, sets: list[list[torch.Tensor]]) -> tuple[str, benchmark.Side]:
    if layer.kind in ("scores", "values"):
        operands = [(a, b.mT if layer.kind == "scores" else b, c) for a, b, c in sets]
        return "torch.bmm", [partial(_on_current_stream, torch.bmm, a, b, out=c) for a, b, c in operands]
    gemm = Gemm.parse("x".join(map(str, layer.sizes)), out="f16")
    return "cuBLASLt", benchmark.fastest_cublas(gemm, [[x.data_ptr() for x in (*each[:2], each[-1])] for each in sets])


def _compared(ours: benchmark.Side, theirs: benchmark.Side, rounds: int) -> dict[str, float]:
    our_times, their_times = benchmark.time_interleaved([ours, theirs], rounds=rounds, round_seconds=0.03)
    ratio = median(other / mine for mine, other in zip(our_times, their_times, strict=True))
    microseconds = [round(median(times) * 1e6, 2) for times in (our_times, their_times)]
    return {"ratio": round(ratio, 4), "microseconds": microseconds[0], "their_microseconds": microseconds[1]}


def time_layer(layer: Layer, folder: Path) -> dict[str, Any]:
    kernels = {name: tltoolkit.load(folder / layer.build / name) for name in _ALLOWED_ERRORS}
    inputs = [_random(*each) for each in layer.inputs]
    expected = _expected(layer, inputs)
    tensors = [*inputs, torch.empty(expected.shape, dtype=torch.float16, device="cuda")]
    errors = {}
    for name, kernel in kernels.items():
        tensors[-1].fill_(torch.nan)
        kernel(*tensors)
        device.finish()
        errors[name] = float(f"{float((tensors[-1].float() - expected).norm() / expected.norm()):.2e}")
    is_pipelined = layer.kind not in _WITHOUT_TMA and not (layer.symbolic and layer.sizes[1] % 8)
    allowed = _ALLOWED_ERRORS | ({} if is_pipelined else {"hopper": _ALLOWED_ERRORS["ada"]})
    is_right = all(errors[name] <= allowed[name] for name in errors)
    entry = asdict(layer) | {"status": "pass" if is_right else "fail", "errors": errors}

    count = benchmark.buffer_sets(sum(prod(each.shape) * each.element_size() for each in tensors))
    sets = [tensors, *([each.clone() for each in tensors] for _ in range(count - 1))]
    sides = {name: [partial(_on_current_stream, kernels[name], *each) for each in sets] for name in kernels}
    against, baseline = ("dlight", sides["dlight"]) if layer.kind in _WITHOUT_TMA else _library(layer, sets)
    return entry | {
        "sm_90": {"against": against, **_compared(sides["hopper"], baseline, rounds=15)},
        "sm_89": {"against": "dlight", **_compared(sides["ada"], sides["dlight"], rounds=5)},
    }
