import pytest
from tvm_support import script

import tltoolkit
from tltoolkit import ptx
from tltoolkit.stages.support.matching import match_matmul

TEMPLATE = """
@T.prim_func(s_tir=True)
def mine(out: T.Buffer((24, 40), "{out}"), w: T.Buffer({w}, "{dtype}"), x: T.Buffer({x}, "{dtype}")):
    for {loops}:
        with T.sblock("anything"):
            r, c, d = T.axis.remap("SSR", [row, col, depth])
            with T.init():
                out[r, c] = T.cast({init}, "{out}")
            out[r, c] = {update}
"""
DEFAULTS = {
    "out": "float32",
    "dtype": "float16",
    "x": (24, 56),
    "w": (56, 40),
    "loops": "depth, col, row in T.grid(56, 40, 24)",
    "init": 0,
    "update": 'T.cast(w[d, c], "float32") * T.cast(x[r, d], "float32") + out[r, c]',
}


def matmul(**changes):
    return script(TEMPLATE.format(**DEFAULTS | changes))


@pytest.mark.parametrize(
    ("arch", "path", "pattern"), [("70", "wmma", "wmma.mma"), ("89", "auto", "mma"), ("90", "wgmma", "wgmma")]
)
def test_any_names_and_orders(arch, path, pattern):
    schedule = tltoolkit.tensorize(matmul(), arch, path)
    assert [(each.name, tuple(each.shape)) for each in schedule.mod["main"].params] == [
        ("out", (24, 40)),
        ("w", (56, 40)),
        ("x", (24, 56)),
    ]
    module = ptx.parse(tltoolkit.build(schedule, arch).ptx)
    assert ptx.find(module, pattern)
    assert module.kernels[0].name == "mine_kernel"


@pytest.mark.parametrize(
    ("changes", "spec"),
    [
        ({}, ("f16", "f32", "row.row")),
        (
            {
                "x": (56, 24),
                "w": (40, 56),
                "update": 'out[r, c] + T.cast(x[d, r], "float32") * T.cast(w[c, d], "float32")',
            },
            ("f16", "f32", "col.col"),
        ),
        ({"dtype": "float32", "update": "out[r, c] + x[r, d] * w[d, c]"}, ("tf32", "f32", "row.row")),
        ({"out": "float16", "update": "out[r, c] + x[r, d] * w[d, c]"}, ("f16", "f16", "row.row")),
    ],
)
def test_what_is_recognised(changes, spec):
    found = match_matmul(matmul(**changes))
    assert (found.gemm.shape, found.gemm.dtype.name, found.gemm.acc.name, found.gemm.layout) == ((24, 40, 56), *spec)
    assert [each.name for each in found.operands] == ["x", "w", "out"]


def test_a_separate_zeroing_and_a_final_cast():
    source = """
    @T.prim_func(s_tir=True)
    def f(A: T.Buffer((8, 8), "bfloat16"), B: T.Buffer((8, 8), "bfloat16"), C: T.Buffer((8, 8), "bfloat16")):
        S = T.alloc_buffer((8, 8), "float32")
        for i, j in T.grid(8, 8):
            S[{zeroed}] = T.float32(0)
            for k in range(8):
                S[i, j] += T.cast(A[i, k], "float32") * T.cast(B[j, k], "float32")
        for i, j in T.grid(8, 8):
            C[i, j] = T.cast(S[i, j], "bfloat16")
    """
    assert match_matmul(script(source.format(zeroed="i, j"))).gemm.out.name == "bf16"
    with pytest.raises(tltoolkit.InputError, match="zero once before"):
        match_matmul(script(source.format(zeroed="j, i")))


@pytest.mark.parametrize(
    ("changes", "arch", "words"),
    [
        ({"init": 1}, "80", "set to zero"),
        ({"update": 'T.max(out[r, c], T.cast(x[r, d] * w[d, c], "float32"))'}, "80", "0 statements of the form"),
        ({"update": 'out[r, c] + T.cast(x[r, 55 - d], "float32") * T.cast(w[d, c], "float32")'}, "80", "not indexed"),
        ({"update": 'out[r, c] + T.cast(x[r, d] * w[d, c], "float32")'}, "80", "computes in float16"),
        ({"x": (24, 64)}, "80", "cover it exactly"),
        ({"dtype": "float64"}, "80", "float64 inputs"),
        ({"dtype": "bfloat16"}, "75", "needs sm_80"),
    ],
)
def test_it_says_what_it_could_not_match(changes, arch, words):
    with pytest.raises(tltoolkit.InputError, match=words):
        tltoolkit.tensorize(matmul(**changes), arch)
