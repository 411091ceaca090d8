import random
import re

import numpy as np
import pytest
import tvm
from tvm_support import run_on_cpu, script

import tltoolkit
from tltoolkit import ptx

PARAMETERS = 'def main(A: T.Buffer((8,), "int32"), Out: T.Buffer((8,), "{}")):'
DIALECTS = {
    "tirx": "@T.prim_func\n{}\n    for i in range(8):",
    "s_tir": "@T.prim_func(s_tir=True)\n{}\n    for i in range(8):",
    "block": '@T.prim_func(s_tir=True)\n{}\n    for j in range(8):\n        with T.sblock("b"):\n'
    "            i = T.axis.spatial(8, j)",
}
KERNELS = {
    "tirx": "@T.prim_func\n{}\n    T.device_entry()\n    b = T.cta_id([1])\n    i = T.thread_id([8])",
    "launch_thread": '@T.prim_func(s_tir=True)\n{}\n    i = T.launch_thread("threadIdx.x", 8)',
    "block": DIALECTS["block"].replace("range(8)", 'T.thread_binding(8, "threadIdx.x")'),
}
A = np.arange(8, dtype=np.int32) * 3 - 7


def computed(dialect, body, dtype="int32"):
    func = script(DIALECTS[dialect].format(PARAMETERS.format(dtype)), body)
    return run_on_cpu(func, A, np.full(8, 99, dtype), pipeline=tltoolkit.pipeline())[1]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("dtype", "init", "expected"),
    [
        ("float32", "", 0),
        ("int32", ", init=2.9", 2),
        ("float64", ", init=0.1", 0.1),
        ("int64", ", 2**40", 2**40),
        ("uint8", ", init=-1", 255),
        ("float32", ", init=A[i] * 2 + i", A * 2 + np.arange(8)),
        ("int8", ", init=A[i] == 2", A == 2),
    ],
)
def test_initial_value(dialect, dtype, init, expected):
    result = computed(dialect, f'v = alloc_var("{dtype}"{init})\nOut[i] = v', dtype)
    np.testing.assert_array_equal(result, np.broadcast_to(expected, 8).astype(dtype))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_it_is_set_anew_each_time_its_scope_is_entered(dialect):
    body = """
        outer = alloc_var("int32", init=A[i])
        for k in range(3):
            inner = alloc_var("int32", init=10)
            inner += k
            outer = outer + inner
        Out[i] = outer
    """
    np.testing.assert_array_equal(computed(dialect, body), A + 33)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_lane_of_a_vectorised_loop_has_its_own(dialect):
    header = DIALECTS[dialect].format(PARAMETERS.format("int32")).replace("range(8)", "T.vectorized(8)")
    func = script(header, 'v = alloc_var("int32", init=A[i])\nv += 1\nOut[i] = v')
    np.testing.assert_array_equal(run_on_cpu(func, A, A, pipeline=tltoolkit.pipeline())[1], A + 1)


def random_program(rng, variables, depth, count):
    def expression():
        terms = [*variables, "A[i]", "i", str(rng.randint(-9, 9))]
        return f"{rng.choice(terms)} {rng.choice('+-')} {rng.choice(terms)}"

    lines, variables = [], list(variables)
    for _ in range(rng.randint(2, 4)):
        kind = rng.choice(["declare", "declare", "assign", "loop", "branch"][: 5 if depth else 3])
        if kind == "declare" or not variables:
            lines.append(f'v{(number := next(count))} = alloc_var("int32", init={expression()})')
            variables.append(f"v{number}")
        elif kind == "assign":
            lines.append(f"{rng.choice(variables)} += {expression()}")
        else:
            lines.append(f"for k{next(count)} in range(3):" if kind == "loop" else f"if {expression()} > A[i]:")
            lines += ["    " + line for line in random_program(rng, variables, depth - 1, count)]
    return [*lines, *(f"Out[i] = Out[i] * 3 % 1009 + {name}" for name in variables[-2:])]


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_agree_with_python(seed):
    body = "\n".join(random_program(random.Random(seed), [], 2, iter(range(1000))))
    expected = [99] * 8
    for i in range(8):
        exec(body, {"A": A.tolist(), "Out": expected, "i": i, "alloc_var": lambda _, init: init})
    np.testing.assert_array_equal(computed(list(DIALECTS)[seed % 3], body), expected, err_msg=body)


@pytest.mark.parametrize("dialect", KERNELS)
def test_two_variables_keep_their_values_on_the_device(dialect):
    body = """
        first = alloc_var("int32", init=1111)
        first += A[i]
        Out[i] = first
        second = alloc_var("int32", init=2222)
        second += A[7 - i]
        Out[i] = Out[i] * second
    """
    kernel = tltoolkit.build(script(KERNELS[dialect].format(PARAMETERS.format("int32")), body), "sm_80")
    assert re.findall(r"\[0\] = (\d+);", kernel.cuda) == ["1111", "2222"]
    module = ptx.parse(kernel.ptx)
    assert {"1111", "2222"} <= {each.operands.split()[-1] for each in ptx.find(module, "add")}
    assert not ptx.find(module, "st.local")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ('"int32", init=A', "index a buffer"),
        ('"int32", init=A[0:4]', "scalar expression"),
        ('"int32", "local"', "scalar expression"),
        ('"int32", init=None', "scalar expression"),
        ('"int32", init=T.Broadcast(1, 4)', "scalar expression"),
        ('"int32", init=1e999', "cannot cast inf"),
        ('"int32", 1, init=2', "multiple values"),
        ("5", "scalar type"),
        ('"float32x4"', "scalar type"),
        ('"number"', "scalar type"),
    ],
)
def test_an_ambiguous_use_is_an_error(arguments, words):
    with pytest.raises(tvm.error.DiagnosticError, match=words):
        computed("block", f"v = alloc_var({arguments})\nOut[i] = v")


def test_outside_tvmscript():
    with pytest.raises(tltoolkit.InputError, match="outside TVMScript"):
        tltoolkit.alloc_var("int32")


@pytest.mark.parametrize("dialect", KERNELS)
def test_a_host_variable_in_a_kernel_is_refused(dialect):
    header = KERNELS[dialect].format(PARAMETERS.format("int32") + '\n    v = alloc_var("int32", init=5)')
    with pytest.raises(tltoolkit.InputError, match="v is declared on the host"):
        tltoolkit.build(script(header, "Out[i] = v"), "sm_80")
