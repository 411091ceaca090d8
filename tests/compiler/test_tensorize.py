import numpy as np
import pytest
import tvm
from tvm import s_tir, te, tirx, topi
from tvm_support import run_on_cpu, script

import tltoolkit
from tltoolkit import ptx
from tltoolkit.compiler.tensorize import variants_for
from tltoolkit.isa.dtypes import F32
from tltoolkit.tir.matching import match_matmul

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
    (found,) = variants_for(matmul(**changes), "80")
    gemm = found.plan.gemm
    assert (gemm.shape, gemm.dtype.name, gemm.acc.name, gemm.layout) == ((24, 40, 56), *spec)
    assert (found.matmul.a.source.name, found.matmul.b.source.name, found.matmul.result.buffer.name) == (
        "x",
        "w",
        "out",
    )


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
    assert match_matmul(script(source.format(zeroed="i, j"))).gemm(F32).out.name == "bf16"
    with pytest.raises(tltoolkit.InputError, match="zero once before"):
        match_matmul(script(source.format(zeroed="j, i")))


@pytest.mark.parametrize(
    ("changes", "arch", "words"),
    [
        ({"update": 'T.max(out[r, c], T.cast(x[r, d] * w[d, c], "float32"))'}, "80", r"T.max.* is not of the form"),
        ({"update": 'out[r, c] + T.cast(x[r, d] * w[d, c], "float32")'}, "80", "computes in float16"),
        (
            {"dtype": "float64", "out": "float64", "update": "out[r, c] + x[r, d] * w[d, c]"},
            "80",
            "no kernel that multiplies float64",
        ),
        ({"dtype": "bfloat16"}, "75", "needs sm_80"),
    ],
)
def test_it_says_what_it_could_not_match(changes, arch, words):
    with pytest.raises(tltoolkit.InputError, match=words):
        tltoolkit.tensorize(matmul(**changes), arch)


LOOPS = """
@T.prim_func(s_tir=True)
def f(B: T.Buffer((6, 5), "float16"), C: T.Buffer((4, 5), "float32"), A: T.Buffer((4, 6), "float16"{options})):
"""
BLOCK = """
for x, y, z in T.grid(4, 5, 6):
    with T.sblock("sum"):
        i, j, k = T.axis.remap("{}", [x, y, z])
        T.where({})
        with T.init():
            C[i, j] = 0.0
        C[i, j] += PRODUCT
"""


def loops(body, options=""):
    product = 'T.cast(A[i, k], "float32") * T.cast(B[k, j], "float32")'
    return script(LOOPS.format(options=options), body.replace("PRODUCT", product))


def computed(compute, *shapes, names="ABD"):
    inputs = [te.placeholder(shape, "float16", name) for shape, name in zip(shapes, names, strict=False)]
    return te.create_prim_func([*inputs, compute(*inputs)])


def widened(tensor):
    return topi.cast(tensor, "float32")


def split():
    schedule = s_tir.Schedule(computed(topi.matmul, (4, 6), (6, 5)))
    schedule.split(schedule.get_loops("T_matmul")[0], [None, 3])
    return schedule


PLAIN = {
    "zero on the first step": lambda: loops(
        "for k, j, i in T.grid(6, 5, 4):\n  if k == 0:\n    C[i, j] = 0.0\n  C[i, j] += PRODUCT"
    ),
    "scalar sum": lambda: loops(
        'for j, i in T.grid(5, 4):\n  s = alloc_var("float32")\n  for k in range(6):\n    s += PRODUCT\n  C[i, j] = s'
    ),
    "binding": lambda: loops(
        "for i, j in T.grid(4, 5):\n  C[i, j] = 0.0\n  for k in range(6):\n    p: T.let = PRODUCT\n    C[i, j] += p"
    ),
    "cast stages": lambda: computed(lambda a, b: topi.matmul(widened(a), widened(b)), (4, 6), (6, 5)),
    "transpose stage": lambda: computed(lambda a, b: topi.matmul(a, topi.transpose(b)), (6, 6), (6, 6)),
    "transposed result": lambda: computed(lambda a, b: topi.einsum("ik,kj->ji", a, b), (6, 6), (6, 6)),
    "a sum that starts from one": lambda: matmul(init=1),
    "a part of a factor": lambda: matmul(x=(24, 64)),
    "a reversed factor": lambda: matmul(update=DEFAULTS["update"].replace("x[r, d]", "x[r, 55 - d]")),
    "int64 and one row": lambda: computed(topi.nn.dense, [tirx.IntImm("int64", side) for side in (1, 6)], (5, 6)),
}


@pytest.mark.parametrize("form", PLAIN)
def test_the_gemm_that_is_scheduled_computes_the_same(form):
    func, rng = PLAIN[form](), np.random.default_rng(0)
    arrays = [rng.integers(-4, 5, list(map(int, each.shape))).astype(str(each.dtype)) for each in func.params]
    run = tltoolkit.build(tltoolkit.tensorize(func, "89"), "89").simulate(*arrays)
    assert not run.findings
    for at, expected in enumerate(run_on_cpu(func, *arrays)):
        np.testing.assert_array_equal(run.buffers[at], expected)


NOT_PLAIN = {
    "zero once before": lambda: loops(BLOCK.format("SSS", True)),
    "set to zero once": lambda: loops(
        "for i, j, k in T.grid(4, 5, 6):\n  if j == 0:\n    C[i, j] = 0.0\n  C[i, j] += PRODUCT"
    ),
    "has a predicate": lambda: loops(BLOCK.format("SSR", False)),
    "A is aligned to 2": lambda: loops(BLOCK.format("SSR", True), ", align=2"),
    "before any split": split,
    r'mod\["a"\] or mod\["b"\]': lambda: tvm.IRModule({name: matmul().without_attr("global_symbol") for name in "ab"}),
}


@pytest.mark.parametrize("words", NOT_PLAIN)
def test_it_names_what_is_not_plain(words):
    with pytest.raises(tltoolkit.InputError, match=words):
        tltoolkit.tensorize(NOT_PLAIN[words](), "80")


def test_the_result_can_take_the_place_of_the_original():
    func = computed(topi.matmul, (4, 6), (6, 5), names=["my input", "0.weight"])
    schedule = tltoolkit.tensorize(
        tvm.IRModule({"dense": func.without_attr("global_symbol").with_attr("mine", 4)}), "80"
    )
    attributes = schedule.mod["dense"].attrs
    assert (attributes["mine"], attributes["tirx.is_scheduled"], "global_symbol" in attributes) == (4, True, False)
    assert ptx.parse(tltoolkit.build(schedule, "80").ptx).kernels[0].name == "dense_kernel"
    with pytest.raises(tltoolkit.InputError, match="already tensorized"):
        tltoolkit.tensorize(schedule, "80")
