"""`TensorizeMatmuls` and `compile`. tests/emulation/test_tvm.py runs whole models."""

import re

import numpy as np
import pytest
import tvm
import tvm_ffi
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from relax_models import CPU, LAYERS, MODELS, TOLERANCE, Layer, arguments, module_of, random_array, relative_error, run
from tvm import relax, te, tirx, topi
from tvm_support import script

import tltoolkit
from tltoolkit.compiler.models import fused
from tltoolkit.isa.archs import ARCHS
from tltoolkit.stages import tensorize_matmuls
from tltoolkit.testing import assert_no_hazards
from tltoolkit.tir.graph.transposes import FuseTransposedWeights
from tltoolkit.tir.tensor_cores import multiplies

INSTRUCTION = "tltoolkit.instruction"


def by_name(mod):
    return {symbol.name_hint: func for symbol, func in mod.functions_items()}


@pytest.mark.parametrize(("arch", "opcode"), [("sm_89", "mma.sync"), ("sm_90", "wgmma.mma_async")])
def test_all_23_matmuls_are_taken_and_nothing_else_is_touched(arch, opcode):
    taken = []
    for model in MODELS.values():
        mod = fused(model(), arch)
        before, after = by_name(mod), by_name(tltoolkit.TensorizeMatmuls(arch)(mod))
        assert before.keys() == after.keys()
        for name, func in after.items():
            if re.search("matmul|conv2d", name):
                assert multiplies(func)
                taken.append(func.attrs[INSTRUCTION])
            else:
                assert tvm_ffi.structural_equal(func, before[name])
    assert len(taken) == 23
    assert any(each.startswith(opcode) for each in taken)


@settings(derandomize=True, database=None, deadline=None, max_examples=8, phases=[Phase.explicit, Phase.generate])
@given(LAYERS, st.sampled_from([str(each) for each in ARCHS]))
@example(Layer((3,), 140, 136, 272, False, False, True, ["bias", "silu", "gate"]), "sm_90")  # pipelined, in rounds
def test_a_random_layer_equals_the_cpu_target(layer, arch):
    (func,) = (each for each in fused(layer.module(), arch).functions.values() if isinstance(each, tirx.PrimFunc))
    func, rng = func.with_attr("global_symbol", "main"), np.random.default_rng(0)
    arrays = [random_array(each.shape, layer.m, rng) for each in func.params]
    tensorized = tltoolkit.TensorizeMatmuls(arch, multiprocessors=2)(tvm.IRModule({"main": func}))
    assert INSTRUCTION in tensorized["main"].attrs
    done = tltoolkit.build(tensorized, arch).simulate(*arrays)
    assert not done.findings
    tensors = [tvm.runtime.tensor(each) for each in arrays]
    tvm.compile(func, CPU)["main"](*tensors)
    assert relative_error(done.buffers[len(arrays) - 1], tensors[-1].numpy()) < TOLERANCE


def half(*shape):
    return te.placeholder(shape, "float16")


def function(compute, *inputs):
    result = compute(*inputs)
    return te.create_prim_func([*inputs, *(result if isinstance(result, tuple) else [result])])


def three_factors(x, w, scale):
    k = te.reduce_axis((0, 32))
    return te.compute((24, 16), lambda i, j: te.sum(x[i, k] * w[j, k] * scale[k], k))


def dense():
    return function(topi.nn.dense, half(24, 32), half(16, 32))


def after_dense(compute):
    return function(lambda x, w: compute(topi.nn.dense(x, w)), half(24, 32), half(16, 32))


REFUSED = {
    "no sum of the form": lambda: function(topi.nn.softmax, half(8, 8)),
    "3 reductions": lambda: after_dense(topi.nn.softmax),
    "a kernel has one result": lambda: after_dense(lambda y: (y, topi.nn.relu(y))),
    "each element of the sum exactly once": lambda: after_dense(lambda y: topi.strided_slice(y, [0, 0], [24, 8])),
    "more than two factors": lambda: function(three_factors, half(24, 32), half(16, 32), half(32)),
    "grouped convolution": lambda: function(
        lambda x, w: topi.nn.group_conv2d_nchw(x, w, 1, 1, 1, 2), half(1, 16, 6, 6), half(32, 8, 3, 3)
    ),
    "extents is 0": lambda: function(topi.nn.dense, half(0, 32), half(16, 32)),
    "pass tf32=True": lambda: function(topi.nn.dense, te.placeholder((24, 32)), te.placeholder((16, 32))),
    "already scheduled": lambda: tltoolkit.tensorize(dense(), "sm_89").mod["main"],
    "dlight.do_not_tensorize": lambda: dense().with_attr("dlight.do_not_tensorize", True),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_left_alone_has_a_reason(words):
    mod, transform = tvm.IRModule({"main": REFUSED[words]()}), tltoolkit.TensorizeMatmuls("sm_89")
    assert words in transform.reasons(mod)["main"]
    assert transform(mod)["main"].same_as(mod["main"])


def test_float32_is_taken_on_request():
    mod = tltoolkit.TensorizeMatmuls("sm_89", tf32=True)(tvm.IRModule({"main": REFUSED["pass tf32=True"]()}))
    assert ".tf32." in mod["main"].attrs[INSTRUCTION]


def test_a_fault_of_ours_leaves_the_function_to_dlight(monkeypatch):
    monkeypatch.setattr(tensorize_matmuls, "launch_of", lambda *_: 1 // 0)
    mod = tvm.IRModule({"main": dense()})
    with pytest.warns(RuntimeWarning, match="main is left alone: .*ZeroDivisionError"):
        assert tltoolkit.TensorizeMatmuls("sm_89")(mod)["main"].same_as(mod["main"])


def small_integers(shape, dtype):
    return np.random.default_rng(0).integers(0, 3, shape).astype(dtype)


def simulated(func, arch, *given):
    kernel = tltoolkit.build(tltoolkit.TensorizeMatmuls(arch)(tvm.IRModule({"main": func})), arch)
    assert "mma" in kernel.ptx
    assert ".local" not in kernel.ptx
    done = kernel.simulate(*given)
    assert not done.findings
    return done.buffers[len(given) - 1]


@pytest.mark.parametrize(("arch", "dtype"), [("sm_89", "int32"), ("sm_90", "float64")])
def test_a_cast_to_a_type_that_no_kernel_gives(arch, dtype):
    x, w = small_integers((24, 32), "f2"), small_integers((16, 32), "f2")
    found = simulated(after_dense(lambda y: y.astype(dtype)), arch, x, w, np.zeros((24, 16), dtype))
    np.testing.assert_array_equal(found, x @ w.T)


def test_kernels_that_share_a_symbolic_pitch_still_load_vectors():
    """Lane by lane, TVM cannot load eight 16-bit floats."""
    size = te.var("size", "int64")
    x, w, k = (
        te.placeholder((20, size + 8), "bfloat16"),
        te.placeholder((size, size), "bfloat16"),
        te.reduce_axis((0, size)),
    )
    y = te.compute((20, size), lambda i, j: te.sum(x[i, k + 8].astype("float32") * w[j, k].astype("float32"), k))
    func, x, w = (
        te.create_prim_func([x, w, y]),
        small_integers((20, 24), "bfloat16"),
        small_integers((16, 16), "bfloat16"),
    )
    found = simulated(func, "sm_89", x, w, np.zeros((20, 16), "f4"))
    np.testing.assert_array_equal(found, x[:, 8:].astype("f4") @ w.T.astype("f4"))


def test_a_vector_whose_index_is_a_remainder_of_a_symbolic_position():
    batch, size, k = te.var("batch", "int64"), te.var("size", "int64"), te.reduce_axis((0, 16))
    x, w, scale = half(size, 16), half(batch, 16, 24), half(24)
    y = te.compute((batch, size, 24), lambda b, i, j: te.sum(x[i, k] * (w[b, k, j] * scale[j]), k))
    given = [small_integers(shape, "f2") for shape in ((5, 16), (2, 16, 24), 24)]
    found = simulated(te.create_prim_func([x, w, scale, y]), "sm_89", *given, np.zeros((2, 5, 24), "f2"))
    np.testing.assert_array_equal(found, given[0] @ (given[1] * given[2]))


def test_a_binding_keeps_the_value_that_it_had_before_a_store():
    func = script("""
        @T.prim_func(s_tir=True)
        def main(x: T.Buffer((24, 32), "float16"), w: T.Buffer((16, 32), "float16"), y: T.Buffer((24, 16), "float16")):
            for i, j in T.grid(24, 16):
                y[i, j] = T.float16(0)
                for k in range(32):
                    y[i, j] += x[i, k] * w[j, k]
                before: T.let = y[i, j]
                y[i, j] = before * T.float16(3)
                y[i, j] -= before
    """)
    x, w = small_integers((24, 32), "f2"), small_integers((16, 32), "f2")
    np.testing.assert_array_equal(simulated(func, "sm_89", x, w, np.zeros((24, 16), "f2")), 2 * x @ w.T)


def test_a_batch_whose_weights_are_chosen_by_a_table():
    def routed(x, w, experts):
        return topi.nn.batch_matmul(x, te.compute((2, 72, 264), lambda b, n, k: w[experts[b], n, k]))

    func = function(routed, half(2, 70, 264), half(3, 72, 264), te.placeholder((2,), "int32"))
    x, w, experts = small_integers((2, 70, 264), "f2"), small_integers((3, 72, 264), "f2"), np.int32([2, 0])
    found = simulated(func, "sm_89", x, w, experts, np.zeros((2, 70, 72), "f2"))
    np.testing.assert_array_equal(found, x @ w[experts].transpose(0, 2, 1))


def test_a_table_of_rows_is_not_read_beyond_its_end():
    def embedded(table, tokens, w):
        return topi.nn.dense(te.compute((20, 256), lambda i, k: table[tokens[i], k]), w)

    func = function(embedded, half(3, 256), te.placeholder((20,), "int32"), half(16, 256))
    table, tokens, w = small_integers((3, 256), "f2"), small_integers(20, "i4"), small_integers((16, 256), "f2")
    found = simulated(func, "sm_89", table, tokens, w, np.zeros((20, 16), "f2"))
    np.testing.assert_array_equal(found, table[tokens] @ w.T)


def test_an_extent_with_a_scalar_parameter_keeps_the_sums_in_registers():
    past = te.var("past", "int64")
    x, w = half(24, 32), half(past + 3, 32)
    func = te.create_prim_func([x, w, past, topi.nn.dense(x, w)])
    x, w = small_integers((24, 32), "f2"), small_integers((13, 32), "f2")
    np.testing.assert_array_equal(simulated(func, "sm_89", x, w, 10, np.zeros((24, 13), "f2")), x @ w.T)


def test_a_symbolic_depth_leaves_the_static_rules_in_no_doubt():
    depth = te.var("depth")
    func = function(topi.nn.batch_matmul, half(2, 1024, depth), half(2, 256, depth))
    kernel = tltoolkit.build(tltoolkit.tensorize(func, "sm_80"), "sm_80")
    assert "cp.async.wait_group" in kernel.ptx
    assert_no_hazards(kernel, strict=True)


@pytest.mark.parametrize(("mask", "has_bias"), [(None, False), ("TopLeft", False), ("BottomRight", True)])
def test_attention_is_split_into_products_that_are_taken(mask, has_bias):
    shapes = [(2, 5, 2, 8), (2, 7, 2, 8), (2, 7, 2, 4), *[(1, 2, 5, 7)] * has_bias]
    mod = module_of(lambda *given: relax.op.nn.attention(*given, causal_mask=mask), *shapes)
    split = fused(mod, "sm_89")
    assert {"attention_scores", "attention_values"} <= by_name(split).keys()
    assert tltoolkit.TensorizeMatmuls("sm_89").reasons(split).keys() == {"softmax"}
    found, expected = (run(tvm.compile(each, CPU), tvm.cpu(), arguments(mod, 0)) for each in (split, mod))
    assert relative_error(found, expected) < TOLERANCE


def times_transpose(axes=None):
    return lambda x, *w: relax.op.matmul(x, relax.op.permute_dims(*(w or [x]), axes))


TRANSPOSES = {
    "of the other factor": (times_transpose(), [(4, 6)], True),
    "with broadcast batches": (times_transpose([0, -1, -2]), [(2, 1, 4, 6), (3, 5, 6)], True),
    "beside a vector": (times_transpose([0, 2, 1]), [(6,), (3, 5, 6)], True),
    "of all three axes": (times_transpose(), [(2, 4, 6), (5, 6, 2)], False),
    "of a vector": (times_transpose(), [(4, 6), (6,)], False),
}


@pytest.mark.parametrize(("compute", "shapes", "is_fused"), TRANSPOSES.values(), ids=TRANSPOSES)
def test_fusing_a_transpose_keeps_the_value(compute, shapes, is_fused):
    mod = module_of(compute, *shapes)
    after = FuseTransposedWeights()(mod)
    assert ("permute_dims" not in after["forward"].script()) == is_fused
    np.testing.assert_array_equal(*(run(tvm.compile(each, CPU), tvm.cpu(), arguments(mod, 0)) for each in (mod, after)))


@pytest.mark.parametrize("arch", ["sm_90", "sm_90a"])
def test_both_spellings_of_hopper_give_wgmma_for_sm_90a(arch, monkeypatch):
    seen, compile_module = [], tvm.compile
    monkeypatch.setattr(
        tvm, "compile", lambda *given, **options: seen.append(given) or compile_module(*given, **options)
    )
    tltoolkit.compile(module_of(lambda x, w: relax.op.nn.softmax(relax.op.linear(x, w)), (64, 32), (16, 32)), arch)
    ((mod, target),) = seen
    assert target.attrs["arch"] == "sm_90a"
    assert mod["NT_matmul"].attrs[INSTRUCTION].startswith("wgmma")
    assert mod["softmax"].attrs["tirx.is_scheduled"]


@pytest.mark.parametrize(
    ("subject", "words"),
    [((None, []), "pass the first"), (tvm.IRModule(), "no Relax function")],
    ids=["all that export_tvm returns", "TIR alone"],
)
def test_compile_wants_a_relax_module(subject, words):
    with pytest.raises(tltoolkit.InputError, match=words):
        tltoolkit.compile(subject, "sm_90")
