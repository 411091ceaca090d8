"""`kernel(*tensors)` on a Hopper. `tests/frameworks` runs those that `emulate` serves, with no GPU.

On a host with no TVM, carry over what `python tests/host_functions.py DIR` saves, and run
`TLTOOLKIT_TEST_KERNELS=DIR pytest --noconftest` on this file.
"""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tltoolkit


def kernel(name):
    """A new one each time, so that each test makes a first call."""
    if folder := os.environ.get("TLTOOLKIT_TEST_KERNELS"):
        return tltoolkit.load(Path(folder, name))
    from host_functions import built

    return replace(built(name))


def library(name):
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("needs a Hopper GPU")
    return pytest.importorskip(name)


@pytest.fixture
def torch():
    module = library("torch")
    if not module.cuda.is_available() or module.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    return module


@pytest.fixture
def cupy():
    module = library("cupy")
    if not module.cuda.is_available() or module.cuda.Device().compute_capability != "90":
        pytest.skip("needs a Hopper GPU")
    return module


def counted(torch, rows):
    return torch.arange(rows * 32, dtype=torch.int32, device="cuda").reshape(rows, 32)


def test_older_ptx_with_symbolic_shapes(torch):
    mirror = kernel("mirror")
    for rows, scale in ((0, 1), (1, 2), (333, 2.5), (333, -1.0)):
        x, y = torch.randn(rows, 6, device="cuda"), torch.empty(rows, 6, device="cuda")
        mirror(x, scale, y)
        assert torch.equal(y, scale * x.flip(0))


def test_both_branches(torch):
    branches = kernel("branches")
    for rows in (2, 5, 6, 1, 5):
        x = counted(torch, rows)
        y = torch.zeros_like(x)
        branches(x, -7, y)
        branches(y, 2, x)
        assert torch.equal(x, counted(torch, rows) - 5)


def test_scalars_of_each_width(torch):
    y = torch.zeros(4, dtype=torch.float64, device="cuda")
    kernel("several")(-3, -(2**40), 1.5, 0.1, y, function="scalars")
    assert y.tolist() == [-3, -(2**40), 1.5, 0.1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_the_pipelined_gemm(torch, dtype):
    a, b = (torch.randint(-1, 2, (rows, 4096), device="cuda").float() for rows in (130, 201))
    c = torch.empty(130, 201, device="cuda")
    kernel(f"gemm_{dtype}")(a.to(getattr(torch, dtype)), b.to(getattr(torch, dtype)), c)
    assert torch.equal(c, a @ b.T)


def test_tensors_that_do_not_fit(torch):
    mirror, x = kernel("mirror"), torch.zeros(4, 6, device="cuda")
    for y, message in (
        (x.cpu(), "mirrored is on the device cpu"),
        (x.half(), "mirrored is a buffer of float32, and was given one of float16"),
        (x[:3], r"Mismatched mirrored.shape\[0\].*mirrored has shape \(3, 6\)"),
        (x.reshape(6, 4).T, r"Mismatched mirrored.strides.*strides \(1, 4\)"),
        (torch.zeros(25, device="cuda")[1:].reshape(4, 6), "mirrored must be aligned to 16 bytes"),
        (x.cpu().to_sparse(), "mirrored is a sparse"),
    ):
        with pytest.raises(tltoolkit.InputError, match=message):
            mirror(x, 1, y)


def test_a_new_thread(torch):
    x, y = counted(torch, 2), counted(torch, 2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kernel("branches"), x, 1, y).result()
    assert torch.equal(y, x + 1)


def test_hardware_refuses_a_cooperative_grid_that_is_not_resident(torch):
    several, y = kernel("several"), torch.zeros(100_000, dtype=torch.int32, device="cuda")
    with pytest.raises(tltoolkit.InputError, match="cooperative"):
        several(y, function="together")
    several(y[:9], function="together")
    assert y[:10].tolist() == [*range(9), 0]


def test_hardware_keeps_the_order_of_the_current_stream(torch):
    branches, x, y = kernel("branches"), counted(torch, 5), counted(torch, 5)
    branches(x, 0, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(4)
        branches(x, 1, y)
        assert (y == 5).all()


@pytest.mark.parametrize("name", ["branches", "mirror"])
def test_hardware_captures_a_first_call_in_pytorch(torch, name):
    called, graph = kernel(name), torch.cuda.CUDAGraph()
    x = counted(torch, 5) if name == "branches" else torch.zeros(5, 6, device="cuda")
    y = torch.zeros_like(x)
    with torch.cuda.graph(graph):
        called(x, 2, y)
        called(y, 2, x)
    del called
    x.fill_(3)
    graph.replay()
    graph.replay()
    assert (x == (11 if name == "branches" else 48)).all()


def test_hardware_with_cupy(cupy):
    branches, x = kernel("branches"), cupy.arange(160, dtype="int32").reshape(5, 32)
    branches(x, 3, y := cupy.zeros_like(x))
    np.testing.assert_array_equal(y.get(), x.get() + 3)
    with pytest.raises(tltoolkit.InputError, match=r"Mismatched x\.strides"):
        branches(x.repeat(2, 0)[::2], 3, y)


@pytest.mark.parametrize("mode", ["Global", "Relaxed"])
def test_hardware_captures_a_first_call_in_cupy(cupy, mode):
    """The graph's workspace is not handed out again."""
    branches, x, y = kernel("branches"), cupy.ones((5, 32), "int32"), cupy.zeros((5, 32), "int32")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(getattr(cupy.cuda.runtime, f"streamCaptureMode{mode}"))
        branches(x, 2, y)
        branches(y, 2, x)
        graph = stream.end_capture()
        del branches
        later = [cupy.zeros(160, "int32") for _ in range(8)]
        graph.launch(stream)
        graph.launch(stream)
        assert (x == 9).all() and not any(each.any() for each in later)
