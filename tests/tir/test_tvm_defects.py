"""Each test shows a defect that we work around. When one fails, TVM is mended: remove the workaround."""

import inspect

import numpy as np
import pytest
import tvm
from random_loops import Loop, inputs, run_on_executor
from relax_models import module_of
from tvm import relax, te, tirx, topi
from tvm.s_tir import dlight
from tvm.script import tirx as T
from tvm_support import run_on_cpu

import tltoolkit
from tltoolkit.compiler import build
from tltoolkit.compiler.generate import generate
from tltoolkit.kernels import assembly
from tltoolkit.mre.cases import expand
from tltoolkit.tir import fusing
from tltoolkit.tir.compat.decorators import inline
from tltoolkit.tir.expressions import all_of


def test_noop_barrier_fails_in_codegen():
    @T.prim_func
    def main(A: T.Buffer((1,), "float32")):
        T.device_entry()
        _block = T.cta_id([1])
        _thread = T.thread_id([32])
        T.cuda.wgmma.noop_barrier(A[0])

    with pytest.raises(tltoolkit.CompileError, match="has no attribute"):
        tltoolkit.build(main, "sm_90a")


def test_tensor_maps_are_undefined_under_nvrtc(monkeypatch):
    monkeypatch.setattr(build, "prepare_for_nvrtc", lambda source: source)
    with pytest.raises(tltoolkit.CompileError, match='"CUtensorMap" is undefined'):
        tltoolkit.build(generate(expand(["90"], ["512"], path="wgmma")[0].plan()), "sm_90")


def test_s8_wgmma_stops_at_224_columns():
    with pytest.raises(KeyError):
        T.ptx["wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8"]


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_wide_vectors_of_8_bit_zeros_do_not_compile(dtype):
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((16,), dtype)):
        for _thread in T.thread_binding(1, "threadIdx.x"):
            for i in T.vectorized(16):
                A[i] = T.cast(0, dtype)

    with pytest.raises(tltoolkit.CompileError):
        tltoolkit.build(main, "sm_89", tir_pipeline="s_tir")
    assert "st.global.v4" in tltoolkit.build(main, "sm_89").ptx


def test_the_stock_cp_async_pass_does_not_pad_integers():
    func = generate(expand(["80"], ["4000"], ["s8"], path="mma")[0].plan())
    with tvm.transform.PassContext(config={"tirx.use_async_copy": True}):
        assert "cp_async_raw" not in build.lower(build.as_module(func), "sm_80", "s_tir").device.script()


def test_a_pointer_into_reused_storage_is_refused():
    with pytest.raises(tltoolkit.CompileError, match="element type must match"):
        tltoolkit.build(generate(expand(["89"], ["256"], path="wmma")[0].plan()), "sm_89", tir_pipeline="s_tir")


def test_vector_lanes_share_a_scalar_variable():
    @T.prim_func
    def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        for i in T.vectorized(4):
            v: T.int32 = A[i]
            B[i] = v

    assert run_on_cpu(main, *[np.arange(4, dtype="int32")] * 2)[1].tolist() == [3] * 4


WRONG_IN_STOCK = {
    "lanes that meet": Loop(4, "W[t, 0] = W[t, 0] + W[t, i + 4]"),
    "a store that is not aligned": Loop(4, "W[t, i + 1] = Index[t, i]"),
    "narrow arithmetic that does not wrap": Loop(1, 'W[t, 0] = T.cast(U[t, 0] * U[t, 1], "int32")'),
}


@pytest.mark.parametrize("loop", WRONG_IN_STOCK.values(), ids=WRONG_IN_STOCK)
def test_a_loop_loses_its_serial_meaning(loop):
    arrays, findings, _ = run_on_executor(loop.function("s_tir"), inputs(), pipeline="s_tir")
    assert findings or not all(map(np.array_equal, arrays, loop.serial_result(inputs())))


UNPRINTABLE = {
    "p.has_value": "B[t, i] = B[t, i] - B[t, 47]",
    "make_int": 'B[t, i] = T.cast(t * 4 + i, "int8")',
    "(?i)undefined": "x: T.let = W[t, i]\nif i < 3:\n    Index[t, i] = x",
}


@pytest.mark.parametrize(("words", "body"), UNPRINTABLE.items())
def test_an_ordinary_loop_of_four_lanes_is_refused(words, body):
    with pytest.raises(tltoolkit.CompileError, match=words):
        tltoolkit.build(Loop(4, body).function("s_tir"), "sm_89", tir_pipeline="s_tir")


def test_a_buffer_and_its_view_are_two_restricted_parameters():
    func = build.as_module(Loop(4, "FlatF[t * 48 + i + 4] = F[t, i]").function("s_tir"))
    assert "F_ptr, float* __restrict__ F_ptr_1" in build.lower(func, "sm_89", "s_tir").cuda


def test_tvmscript_inspects_the_whole_stack(monkeypatch):
    calls, stack = [], inspect.stack
    monkeypatch.setattr(inspect, "stack", lambda *context: calls.append(context) or stack(*context))
    T.prim_func(s_tir=True)
    assert calls == [()]


def test_a_macro_inspects_the_whole_stack(monkeypatch):
    def calls_to_inspect(decorator):
        @decorator
        def clear(A):
            A[0] = 0

        calls, outer_frames = [], inspect.getouterframes
        with monkeypatch.context() as patch:
            patch.setattr(inspect, "getouterframes", lambda *given: calls.append(given) or outer_frames(*given))

            @T.prim_func(s_tir=True)
            def main(A: T.Buffer((1,), "int32")):
                clear(A)

        assert "A[0] = 0" in main.script()
        return len(calls)

    assert calls_to_inspect(T.inline) == calls_to_inspect(inline) + 1


def test_thread_sync_refuses_an_if_on_the_host(monkeypatch):
    x, w = te.placeholder((te.var("rows"), 64), "float16"), te.placeholder((64, 64), "float16")
    monkeypatch.setattr(assembly, "_only_if", lambda tests, launch: tirx.IfThenElse(all_of(tests), launch, None))
    with pytest.raises(tltoolkit.CompileError, match="Cannot insert syncs inside condition"):
        tltoolkit.build(tltoolkit.tensorize(te.create_prim_func([x, w, topi.nn.dense(x, w)]), "sm_89"), "sm_89")


def test_an_assertion_takes_its_first_two_arguments_swapped():
    condition, kind = tirx.Var("holds", "bool"), tvm.ir.StringImm("ValueError")
    assert tirx.AssertStmt(kind=condition, condition=kind).condition.same_as(condition)


def test_tirx_cannot_lower_a_parameter_that_has_no_layout(monkeypatch):
    monkeypatch.setattr(fusing, "_parameter", lambda each: tirx.decl_buffer(each.shape, each.dtype, layout=None))
    func = generate(expand(["90"], ["512x511x512"], path="wgmma")[0].plan())
    with pytest.raises(tltoolkit.CompileError, match="flat_map_"):
        tltoolkit.build(func, "sm_90")


@pytest.mark.parametrize("shapes", [[(4, 6)], [(2, 4, 6), (5, 6, 2)]], ids=["its own transpose", "three axes reversed"])
def test_fusing_a_transpose_throws(shapes):
    mod = module_of(lambda *given: relax.op.matmul(given[0], relax.op.permute_dims(given[-1])), *shapes)
    with pytest.raises((IndexError, TypeError)):
        relax.transform.FuseTransposeMatmul()(mod)


def test_a_value_that_two_kernels_share_becomes_an_argument_of_any_type():
    """TVM's runtime would throw "Cannot handle uint64 as device function argument"."""

    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((2,), "uint64"), n: T.int32):
        for _first in T.thread_binding(1, "threadIdx.x"):
            A[0] = T.cast(n, "uint64") << T.uint64(62)
        for _second in T.thread_binding(1, "threadIdx.x"):
            A[1] = T.cast(n, "uint64") << T.uint64(62)

    stock, ours = (tltoolkit.build(main, "sm_89", tir_pipeline=each) for each in ("s_tir", None))
    assert ("uint64_t cse_v" in stock.cuda, "uint64_t cse_v" in ours.cuda) == (True, False)
    assert ours.simulate(np.zeros(2, "uint64"), 3).buffers[0].tolist() == [3 << 62] * 2


@pytest.mark.parametrize("rows", [100, 17])
def test_a_reduction_across_threads_loses_a_guard_of_one_clause(rows):
    x, w = te.placeholder((1, 200), "float16"), te.placeholder((rows, 200), "float16")
    k = te.reduce_axis((0, 200))
    y = te.compute((1, rows), lambda i, j: te.sum(x[i, k] * w[j, k], k))
    with tvm.target.Target({"kind": "cuda", "arch": "sm_89"}):
        mod = dlight.ApplyDefaultSchedule(dlight.gpu.GEMV())(tvm.IRModule({"main": te.create_prim_func([x, w, y])}))

    weights = np.repeat(np.arange(rows) % 7, 200).reshape(rows, 200).astype("float16")
    arrays = np.ones((1, 200), "float16"), weights, np.zeros((1, rows), "float16")
    stock, ours = (tltoolkit.build(mod, "sm_89", tir_pipeline=each).simulate(*arrays) for each in ("s_tir", None))
    assert ([each.rule for each in stock.findings], ours.findings) == (["out-of-bounds"], [])
    assert np.array_equal(ours.buffers[2][0], weights.sum(axis=1))
