import os
import runpy

import pytest
import tvm
from support import ROOT
from tvm import tirx
from tvm.script import tirx as T

import tltoolkit

CUDA = {"kind": "cuda", "arch": "sm_90"}


@pytest.fixture(scope="module")
def row_sum():
    return runpy.run_path(str(ROOT / "mre" / "warp_sync.py"))["subject"].with_attr("global_symbol", "row_sum")


@pytest.fixture(scope="module")
def reverse():
    return runpy.run_path(str(ROOT / "mre" / "extern_fence.py"))["subject"].with_attr("global_symbol", "reverse")


def source(mod, monkeypatch, **options):
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")
    return tvm.compile(mod, tvm.target.Target(CUDA), **options).mod.imports[0].inspect_source("cuda")


def test_tvm_compile_takes_both_dialects_in_one_module(row_sum, reverse, monkeypatch):
    text = source(
        tvm.IRModule({"row_sum": row_sum, "reverse": reverse}), monkeypatch, tir_pipeline=tltoolkit.pipeline()
    )
    assert all(word in text for word in ("row_sum_kernel", "reverse_kernel", "__syncwarp("))


def test_other_builds_are_as_they_were(row_sum, monkeypatch):
    def state():
        pipelines = {name: each for name, each in tirx.compilation_pipeline.PIPELINE_MAP.items() if name != "tltoolkit"}
        context = tvm.transform.PassContext.current()
        return pipelines, dict(context.config), tvm.target.Target.current(allow_none=True), dict(os.environ)

    stock, before = source(row_sum, monkeypatch), state()
    assert "__syncwarp(" in source(row_sum, monkeypatch, tir_pipeline=tltoolkit.pipeline())
    tltoolkit.build(row_sum, "sm_80")
    assert (source(row_sum, monkeypatch), state()) == (stock, before)
    assert "__syncwarp(" not in stock


def test_a_failed_build_restores_the_environment(monkeypatch):
    monkeypatch.delenv("TVM_COMPILE_FORCE_FALLBACK", raising=False)

    @T.prim_func(s_tir=True)
    def unbound(A: T.Buffer((4,), "float32")):
        A[0] = T.float32(1)

    with pytest.raises(tltoolkit.ToolkitError, match="bind"):
        tltoolkit.build(unbound, "sm_80")
    assert "TVM_COMPILE_FORCE_FALLBACK" not in os.environ


def test_it_wraps_tvms_pipeline_instead_of_copying_it(row_sum, monkeypatch):
    stock, calls = tirx.compilation_pipeline.PIPELINE_MAP["s_tir"], []

    def spy():
        lowering, *finalizers = stock()
        return tvm.transform.module_pass(lambda mod, _: calls.append(1) or lowering(mod), opt_level=0), *finalizers

    monkeypatch.setitem(tirx.compilation_pipeline.PIPELINE_MAP, "s_tir", spy)
    tltoolkit.build(row_sum, "sm_80")
    assert calls == [1]


def test_build_takes_a_function_a_module_or_a_schedule(row_sum):
    kernels = [
        tltoolkit.build(each, "8.9") for each in (row_sum, tvm.IRModule({"f": row_sum}), tvm.s_tir.Schedule(row_sum))
    ]
    assert len({each.ptx for each in kernels}) == 1
    assert (kernels[0].target, "BAR" in kernels[0].sass) == ("sm_89", True)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("text", "sm_80"), {}, "PrimFunc"),
        ((None, "sm_61"), {}, "sm_61"),
        ((None, "80"), {"tir_pipeline": "x"}, "s_tir"),
    ],
)
def test_bad_arguments(arguments, options, words, row_sum):
    with pytest.raises(tltoolkit.InputError, match=words):
        tltoolkit.build(arguments[0] or row_sum, arguments[1], **options)
