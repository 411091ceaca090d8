"""`tensorize` honours or refuses all that a function declares."""

import numpy as np
import pytest
import tvm_ffi
from tvm import relax, s_tir, tirx
from tvm_support import run_on_cpu, script

import tltoolkit
from tltoolkit.compiler.build import as_module, lower
from tltoolkit.compiler.host_code import read_launch_plan
from tltoolkit.gemm import Gemm
from tltoolkit.isa.dtypes import F32
from tltoolkit.kernels.matmul import plain_matmul
from tltoolkit.tir import declarations
from tltoolkit.tir.matching import match_matmul

PRODUCT = 'T.cast(A[i, k], "float32") * T.cast(B[k, j], "float32")'
LOOPS = """
@T.prim_func
def f(A: T.Buffer((4, 6), "float16", {A}), B: T.Buffer((6, 5), "float16", {B}), C: T.Buffer((4, 5), "float32", {C})):
    T.func_attr({attributes})
    S = T.alloc_buffer((4, 5), "float32", {S})
    {statement}
    for i in {i}:
        for j in {j}:
            S[i, j] = 0.0
            for k in {k}:
                S[i, j] += PRODUCT
            C[i, j] = S[i, j]
"""
BLOCK = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((4, 6), "float16"), B: T.Buffer((6, 5), "float16"), C: T.Buffer((4, 5), "float32")):
    for x, y in T.grid(4, 5):
        for z in {k}:
            with T.sblock("sum"):
                i, j = T.axis.remap("SS", [x, y])
                k = T.axis.reduce({domain}, z)
                {statement}
                with T.init():
                    C[i, j] = 0.0
                C[i, j] += PRODUCT
"""
DEFAULTS = dict.fromkeys(("A", "B", "C", "S", "statement"), "") | {"attributes": {}, "domain": 6}
DEFAULTS |= {"i": "range(4)", "j": "range(5)", "k": "range(6)"}


def loops(template=LOOPS, **changes):
    return script(template.format(**DEFAULTS | changes).replace("PRODUCT", PRODUCT))


def block(**changes):
    return loops(BLOCK, **changes)


def layout(spec):
    return f"layout=T.TileLayout(T.S[{spec}])"


def threads(extent):
    return f'T.thread_binding({extent}, "threadIdx.x")'


def simulated(schedule, arrays):
    """The last parameter after a run of the kernel on the executor."""
    (func,) = schedule.mod.functions.values()
    (host,) = lower(as_module(func), "sm_89").host.functions.values()
    (launch,) = read_launch_plan(func, host).launches
    by_name = {parameter.name: array for parameter, array in zip(func.params, arrays, strict=True)}
    names = [each.buffer for each in launch.arguments]
    sizes = {"grid": launch.grid, "block": launch.block, "shared_bytes": launch.shared_bytes}
    run = tltoolkit.simulate(tltoolkit.build(func, "sm_89"), [by_name[name] for name in names], **sizes)
    assert not run.findings
    return run.buffers[names.index(func.params[-1].name)]


COLUMN_MAJOR = {"A": layout("(4, 6):(1, 4)"), "B": layout("(6, 5):(1, 6)"), "C": layout("(4, 5):(1, 4)")}


@pytest.mark.parametrize("names", ["A", "B", "C", "AC"])
def test_a_column_major_operand_gives_what_llvm_gives(names):
    func, rng = loops(**{name: COLUMN_MAJOR[name] for name in names}), np.random.default_rng(0)
    arrays = [rng.integers(-4, 5, list(map(int, each.shape))).astype(str(each.dtype)) for each in func.params]
    expected = run_on_cpu(func, *arrays)[-1]
    assert (expected != arrays[0] @ arrays[1]).any()
    np.testing.assert_array_equal(simulated(tltoolkit.tensorize(func, "sm_89"), arrays), expected)


HARMLESS = {
    "row-major in other digits": lambda: loops(A=layout("(2, 2, 6):(12, 6, 1)"), B="layout=None"),
    "a scalar parameter": lambda: loops(LOOPS.replace("f(A", "f(n: T.int32, A")),
    "dense strides": lambda: loops(A="strides=(6, 1)"),
    "an offset of zero": lambda: loops(A="elem_offset=0, offset_factor=8"),
    "a padded sum": lambda: loops(S=layout("(4, 5):(1, 8)") + ', scope="local"'),
    "a volatile sum": lambda: loops(S='annotations={"tirx.volatile": True}'),
    "loop kinds": lambda: loops(i="T.parallel(4)", j="T.serial(5, unroll=False)", k="T.unroll(6)"),
    "a step of one": lambda: loops(k="range(0, 6, 1)"),
    "an unused value": lambda: loops(statement="n: T.let = T.exp(T.max(A[0, 0], A[0, 1]))"),
    "a sum across threads": lambda: block(k=threads(6)),
    "a wider domain": lambda: block(domain=8),
    "a hint": lambda: block(statement='T.sblock_attr({"schedule_rule": "None"})'),
    "a software pipeline": lambda: block(
        k='T.serial(6, annotations={"software_pipeline_stage": [0, 0], "software_pipeline_order": [0, 1]})'
    ),
    "MetaSchedule's marks": lambda: block(statement='T.sblock_attr({"meta_schedule.auto_tensorize": "x"})'),
    "a double buffer": lambda: block(statement='T.sblock_attr({"double_buffer_scope": 0})'),
    "a target": lambda: loops(attributes='{"target": T.target({"kind": "cuda", "arch": "sm_90"})}'),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_changes_no_value_is_accepted(name):
    assert match_matmul(HARMLESS[name]()).gemm(F32) == match_matmul(loops()).gemm(F32)


def with_axis_kind(kind):
    def change(old):
        axes = [tirx.IterVar(each.dom, each.var, kind) if each.var.name == "j" else each for each in old.iter_vars]
        return s_tir.SBlock(axes, old.reads, old.writes, old.name_hint, old.body, old.init)

    return tvm_ffi.structural_map(block(), (s_tir.SBlock, change))


REFUSED = {
    "A has a layout that is neither": lambda: loops(A=layout("(4, 6):(8, 1)")),
    "B has a layout that is neither": lambda: loops(B="layout=T.TileLayout(T.S[(6, 5):(5, 1)] + 8)"),
    "C has a layout that is neither": lambda: loops(C=layout("(2, 2, 5):(5, 10, 1)")),
    "beside strides": lambda: loops(A=COLUMN_MAJOR["A"] + ", strides=(6, 1)"),
    "or s_tir": lambda: loops(A=COLUMN_MAJOR["A"]).with_attr("s_tir", True),
    "A has strides": lambda: loops(A="strides=(1, 4)"),
    "A has an elem_offset": lambda: loops(A="elem_offset=8"),
    "B has an elem_offset or offset_factor": lambda: loops(B="offset_factor=8"),
    "C is in scope shared": lambda: loops(C='scope="shared"'),
    "allocated_addr": lambda: loops(S="allocated_addr=[0]"),
    "by its layout, two elements of S": lambda: loops(S=layout("(4, 5):(0, 1)")),
    "by its strides, two elements of S": lambda: loops(S="strides=(4, 1)"),
    "S is in scope warp": lambda: loops(S='scope="warp"'),
    "allocation of S has the annotation new": lambda: loops(S='annotations={"new": 1}'),
    "DeclBuffer": lambda: loops(statement='V = T.decl_buffer((20,), "float32", S.data)'),
    "may have effects": lambda: loops(statement='n: T.let = T.call_extern("int32", "f")'),
    "holds a Ramp": lambda: loops(statement="n: T.let = T.Ramp(0, 1, 4)"),
    "loop over k has the annotation new": lambda: loops(k='T.serial(6, annotations={"new": 1})'),
    "does not count from 0": lambda: loops(k="range(0, 6, 2)"),
    "sum over k run at once": lambda: loops(k=threads(6)),
    "sum over z run at once": lambda: block(k="T.parallel(6)"),
    "over z run at once": lambda: block(k='T.thread_binding(6, "blockIdx.x")'),
    "z run at once": lambda: block(k='T.thread_binding(6, "vthread.x")'),
    "is not of the form": lambda: loops(LOOPS.replace("PRODUCT", PRODUCT.replace("*", "/"))),
    "are both threadIdx.x": lambda: loops(i=threads(4), j=threads(5)),
    "block sum has the annotation new": lambda: block(statement='T.sblock_attr({"new": 1})'),
    "makes V a view of A": lambda: block(statement='V = T.match_buffer(A[i, k], (), "float16")'),
    "must start at 0": lambda: block(domain=(2, 6)),
    "hold all its values": lambda: block(domain=3),
    "axis j of block sum": lambda: with_axis_kind(tirx.IterVar.Vectorized),
    "attribute tirx.new": lambda: loops(attributes={"tirx.new": 1}),
    "attribute tirx.is_host_func": lambda: loops(attributes={"tirx.is_host_func": True}),
    "calling_conv": lambda: loops(attributes={"calling_conv": 2}),
    "bound to the target llvm": lambda: loops(attributes='{"target": T.target("llvm")}'),
    "a GPU with no wgmma": lambda: loops(attributes='{"target": T.target({"kind": "cuda", "arch": "sm_80"})}'),
    "return type": lambda: loops(LOOPS.replace("{C})):", "{C})) -> T.int32:")),
    "writes A and C": lambda: script(IN_PLACE),
}
IN_PLACE = """
@T.prim_func
def f(A: T.Buffer((4, 4), "float32"), B: T.Buffer((4, 4), "float32"), C: T.Buffer((4, 4), "float32")):
    for i, j in T.grid(4, 4):
        A[i, j] = 0.0
        for k in range(4):
            A[i, j] += A[i, k] * B[k, j]
        C[i, j] = A[i, j]
"""


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_honoured_is_named(words):
    with pytest.raises(tltoolkit.InputError, match=words):
        tltoolkit.tensorize(REFUSED[words](), "sm_90", "wgmma")


@pytest.mark.parametrize("node_type", declarations.FIELDS, ids=lambda each: each.__name__)
def test_tvm_has_no_field_that_we_have_not_read(node_type):
    """If this fails, decide what the new field means to a matmul before listing it."""
    listed = [each.strip("()") for each in declarations.FIELDS[node_type].split()]
    assert sorted(declarations.fields_of(node_type)) == sorted(listed)


def test_a_field_that_we_have_not_read_is_refused(monkeypatch):
    monkeypatch.setitem(declarations.FIELDS, tirx.For, declarations.FIELDS[tirx.For].replace("step", ""))
    with pytest.raises(tltoolkit.InputError, match="the field step of a For"):
        tltoolkit.tensorize(loops(), "sm_89")


def test_the_parameters_ask_of_a_caller_what_they_did():
    func = loops(A="align=16", B=COLUMN_MAJOR["B"])
    a, b, _ = tltoolkit.tensorize(func, "sm_89").mod["main"].params
    assert (a.data_alignment, list(map(int, b.shape)), b.ty.layout) == (16, [6, 5], func.params[1].ty.layout)


def test_relax_fuses_nothing_into_the_kernel():
    builder = relax.BlockBuilder()
    x, w, bias = (relax.Var(name, relax.TensorType((16, 16), "float16")) for name in "xwb")
    with builder.function("main", [x, w, bias]):
        with builder.dataflow():
            y = builder.emit_output(builder.emit(relax.op.matmul(x, w)) + bias)
        builder.emit_func_output(y)
    mod = relax.transform.AnnotateTIROpPattern()(relax.transform.LegalizeOps()(builder.get()))
    mod["matmul"] = tltoolkit.tensorize(mod["matmul"], "sm_89").mod["main"]
    fused = relax.transform.FuseTIR()(relax.transform.FuseOps()(mod))
    assert sorted(each.name_hint for each in fused.functions) == ["add", "main", "matmul"]


def test_float32_is_truncated_to_tf32():
    """The docs give this bias. Rounding would make these 1 + 2**-10, and truncation makes them 1."""
    factor = np.full((16, 16), 1 + 2**-10 - 2**-23, "float32")
    schedule = tltoolkit.tensorize(plain_matmul(Gemm.parse("16", "tf32")), "sm_89")
    result = simulated(schedule, [factor, -factor, np.zeros_like(factor)])
    assert (result == -16).all()
    np.testing.assert_allclose(result / (factor @ -factor) - 1, -(2**-9), rtol=0.01)
