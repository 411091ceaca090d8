"""Which sums the diagnosis takes for a matmul."""

import pytest
import tvm
from tvm import te, topi
from tvm_support import script

from tltoolkit.tracing.diagnosis import diagnose
from tltoolkit.tracing.scheduling import Scheduling

HEADER = """
@T.prim_func
def f(X: T.Buffer((16, 16)), Y: T.Buffer((16, 16)), V: T.Buffer((16,)), C: T.Buffer((16, 16))):
    s = T.alloc_local((1,))
    for i, j, k, f in T.grid(16, 16, 16, 256):
"""
DOT, GEMV, NOTHING, MATMUL = "a dot product", "a matrix-vector product", "No statement", "still scalar arithmetic"


def first_reason(func):
    reason = diagnose(tvm.IRModule({"main": func}), "sm_89", Scheduling()).reasons[0]
    assert (reason.kind == "never-tensorized") == (MATMUL in reason.message)
    return reason.message


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("V[i] += X[i, k] * X[i, k]", DOT),
        ("V[i] += X[i, k] * Y[k, i]", DOT),
        ("s[0] += X[i, k] * Y[i, k]", DOT),
        ("V[i] += (X[i, k] - C[i, 0]) * (X[i, k] - C[i, 0])", DOT),
        ("V[0] += X[i, k] * Y[k, j]", DOT),
        ("C[i, 0] += X[i, k] * V[k]", GEMV),
        ("C[i, j] += X[i, j + k] * Y[i, k]", GEMV),
        ("C[i, j] += (X[i, k] - Y[j, k]) * (X[i, k] - Y[j, k])", DOT),
        ("C[i, j] = T.max(C[i, j], X[i, k] * Y[k, j])", NOTHING),
        ("C[i, j] *= X[i, k] * Y[k, j]", NOTHING),
        ("C[i, j] += T.exp(X[i, k] * Y[k, j])", NOTHING),
        ("C[i, j] += X[i, k] / Y[j, k]", NOTHING),
        ("C[i, j] += X[i, k] * (1.0 / Y[j, k])", NOTHING),
        ("C[i, j] += X[i, k] * V[k] / Y[j, k]", GEMV),
        ("C[i, j] += X[i, k] / V[i] * Y[j, k]", MATMUL),
        ("C[i, j] += X[i, k] * X[j, k]", MATMUL),
        ("s[0] += X[i, k] * Y[k, j]", MATMUL),
        ("C[i, j] -= V[k] * X[i, k] * (Y[k, j] - V[j]) / 2.0", MATMUL),
        ("C[i, j] = T.fma(X[i, k], Y[k, j], C[i, j])", MATMUL),
        ("C[i, j] += T.if_then_else(k < 9, X[i, k] * Y[k, j], 0.0)", MATMUL),
        ("C[f // 16, f % 16] += X[f // 16, k] * Y[k, f % 16]", MATMUL),
        ("s[0] += X[f // 16, k] * Y[k, f % 16]", MATMUL),
    ],
)
def test_only_a_product_of_two_matrices_is_a_matmul(statement, words):
    assert words in first_reason(script(HEADER, statement))


@pytest.mark.parametrize(
    ("compute", "words"),
    [
        (lambda x, w: topi.nn.rms_norm(x, w, [1]), NOTHING),  # it squares in a stage of its own
        (lambda x, w: topi.nn.layer_norm(x, w, w, [1]), DOT),
        (lambda x, w: topi.einsum("ik,k->i", x, w), GEMV),
    ],
)
def test_topi(compute, words):
    x, w = te.placeholder((128, 512), "float16"), te.placeholder((512,), "float16")
    assert words in first_reason(te.create_prim_func([x, w, compute(x, w)]))
