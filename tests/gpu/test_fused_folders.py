"""`run` and `bench` on batched and fused folders, with the executor as the card and NumPy as cuBLAS."""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

import tltoolkit.gpu
from tltoolkit import ptx
from tltoolkit.gemm import reference
from tltoolkit.isa.arrays import numpy_dtype
from tltoolkit.mre.cases import expand
from tltoolkit.mre.runner import run_cases
from tltoolkit.sim.plans import run_launch_plan


class Buffer:
    """Its pointer is its array."""

    def __init__(self, matrix):
        self.matrix, self.pointer = matrix, np.zeros(matrix.shape, numpy_dtype(matrix.dtype))
        self.size_bytes, self.download = self.pointer.nbytes, self.pointer.copy

    def poison(self):
        self.pointer.view(np.uint8)[...] = 0x7F


class Program:
    loaded_as, provenance = "cubin", "ran on the executor"

    def __init__(self, folder):
        self._folder = folder
        *self.inputs, self.output = map(Buffer, folder.launch_plan().buffers)

    def duplicate(self):
        return Program(self._folder)

    def enqueue(self):
        module, inputs = ptx.parse(self._folder.read("kernel.ptx").decode()), [each.pointer for each in self.inputs]
        self.output.pointer[...] = run_launch_plan(module, self._folder.launch_plan(), inputs).buffers[len(inputs)]

    def run(self, *inputs):
        for buffer, values in zip(self.inputs, inputs, strict=True):
            assert (values.shape, values.dtype) == (buffer.pointer.shape, buffer.pointer.dtype)
            buffer.pointer[...] = values
        self.enqueue()
        return self.output.download()


def numpy_as_cublas(gemm, pointers, *, batch):
    a, b, c = pointers[0]
    assert (gemm.epilogue, gemm.fused, batch, c.dtype) == ((), None, len(a), numpy_dtype(gemm.out.storage))
    return [lambda: np.copyto(c, reference.product(gemm, a, b), "unsafe")]


@pytest.fixture
def benchmark(monkeypatch):
    """The module, imported with no CuPy and forgotten afterwards."""
    fakes = {"cublas": SimpleNamespace(version=lambda: "0"), "device": MagicMock()}
    fakes["loading"] = SimpleNamespace(Buffer=Buffer, LoadedFolder=Program)
    monkeypatch.setitem(sys.modules, "cupy", MagicMock())
    for name in (*fakes, "validation", "benchmark"):
        monkeypatch.setitem(sys.modules, f"tltoolkit.gpu.{name}", fakes.get(name))
        monkeypatch.setattr(tltoolkit.gpu, name, fakes.get(name), raising=False)
        if name not in fakes:
            del sys.modules[f"tltoolkit.gpu.{name}"]
    module = import_module("tltoolkit.gpu.benchmark")
    monkeypatch.setattr(module, "buffer_sets", lambda _: 2)
    monkeypatch.setattr(module, "fastest_cublas", numpy_as_cublas)
    monkeypatch.setattr(module, "time_interleaved", lambda _: [[2e-9], [1e-9]])
    return module


def folder_of(out, dtype, out_dtype, steps):
    cases = expand(["89"], ["24x40x64"], [dtype], None, out_dtype, "col.row", "mma", "3", steps)
    return run_cases(cases, out)[0].folder


@pytest.mark.parametrize(
    ("dtype", "out", "steps", "words"),
    [
        ("f16", "f16", "none", "exact on integers, error"),
        ("f16", "f16", "bias,relu,residual", "exact on integers, error at most"),
        ("s8", "bf16", "scale,silu,gate", "within the bf16 roundings"),
    ],
)
def test_a_right_kernel_passes_and_is_timed_beside_the_bare_product(dtype, out, steps, words, benchmark, tmp_path):
    folder = folder_of(tmp_path, dtype, out, steps)
    assert words in benchmark.validate_program(Program(folder), folder.evidence.gemm)["reason"]
    record = benchmark.benchmark(folder)
    assert (record["status"], record["ratio"]) == ("pass", 0.5)
    assert record["tflops"] == round(2 * 3 * 24 * 40 * 64 / 2e-9 / 1e12, 1)
    assert ("the bare product" in record["reason"]) == (steps != "none")


def test_a_kernel_that_takes_another_matrixs_residual_fails_both_trials(benchmark, tmp_path, monkeypatch):
    right = Program.run
    monkeypatch.setattr(Program, "run", lambda self, *inputs: right(self, *inputs[:-1], inputs[-1][[0, 1, 1]]))
    record = benchmark.benchmark(folder_of(tmp_path, "f16", "f16", "bias,relu,residual"))
    assert record["status"] == "fail" and "ratio" not in record
    assert all(record[trial]["first_wrong"].startswith("C[2, ") for trial in ("exact", "random"))
