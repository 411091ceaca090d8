"""A kernel from `build` knows its launch."""

import pickle

import numpy as np
import pytest
from host_functions import built

import tltoolkit
from tltoolkit.inputs import BuildOptions, read_object


def small(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


@pytest.fixture(scope="module")
def dynamic():
    return built("mirror")


@pytest.mark.parametrize("rows", [0, 1, 333])
def test_the_shapes_decide_the_launches(dynamic, rows):
    x, out = small(rows, 6), np.zeros((rows, 6), np.float32)
    run = pickle.loads(pickle.dumps(dynamic)).simulate(x, 2.5, out)
    assert run.finished and not run.findings and not out.any()
    np.testing.assert_array_equal(run.buffers[2], 2.5 * x[::-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((small(4, 6), 1), r"takes 3 arguments \(x, scale, mirrored\), not 2"),
        ((small(4, 6), 1, small(5, 6)), r"Mismatched mirrored.shape\[0\]"),
        ((small(24), 1, small(4, 6)), "Mismatched x.ndim"),
        ((small(4, 6, dtype="float64"), 1, small(4, 6)), "x is a buffer of float32, and was given one of float64"),
        ((1, 1, small(4, 6)), "x is a buffer of float32, and was given a int"),
        ((small(4, 6), small(4, 6), small(4, 6)), "scale is float32, and cannot be given a ndarray"),
    ],
)
def test_arguments_that_do_not_fit_are_named(dynamic, arguments, message):
    with pytest.raises(tltoolkit.InputError, match=message):
        dynamic.simulate(*arguments)


def test_tensor_maps_clusters_and_dynamic_shared_memory():
    a, b = small(130, 4096, dtype="float16"), small(201, 4096, dtype="float16")
    run = built("gemm_float16").simulate(a, b, np.zeros((130, 201), np.float32))
    assert not run.findings
    np.testing.assert_array_equal(run.buffers[2], a.astype(np.float32) @ b.astype(np.float32).T)


def test_the_static_rules_get_the_true_blocks(dynamic):
    (read,) = read_object(dynamic, BuildOptions("sm_89"))
    assert sorted(read.blocks.values()) == [(64, 1, 1), (96, 1, 1)]


def test_a_kernel_from_source_says_what_to_use_instead():
    with pytest.raises(tltoolkit.InputError, match=r"give this one to tltoolkit\.simulate"):
        tltoolkit.Kernel.compile("__global__ void k() {}", "sm_89").simulate()
