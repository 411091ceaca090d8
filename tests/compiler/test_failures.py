import pytest
from tvm_support import script

import tltoolkit

KERNEL = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((32, 8), "int8")):
    for t in T.thread_binding(32, "threadIdx.x"):
"""
FAILURES = {
    r"CUDA codegen of main_kernel, at `A\[.*T.Broadcast.*p.has_value": (
        "A[t, 5] = T.int8(1)\nA[t, 0:4] = T.Broadcast(A[t, 7], 4)\nA[t, 6] = T.int8(2)"
    ),
    r"pass tirx.StmtSimplify on main.*exceeds range": 'for i in T.unroll(4):\n    A[t, i] = T.cast(i * 100, "int8")',
}


@pytest.mark.parametrize(("words", "body"), FAILURES.items(), ids=["codegen", "a pass"])
def test_a_failed_check_in_tvm_names_its_place_and_a_remedy(words, body):
    with pytest.raises(tltoolkit.CompileError, match=words) as caught:
        tltoolkit.build(script(KERNEL, body), "sm_89")
    assert "tltoolkit trace" in str(caught.value)
