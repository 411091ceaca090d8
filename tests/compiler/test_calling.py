"""What `kernel(*tensors)` asks of the driver, seen by a fake of it. `tests/gpu` has the real thing."""

import ctypes
import itertools
import pickle
import struct
import sys
from dataclasses import replace
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from host_functions import built

import tltoolkit
from tltoolkit.gpu import driver

COOPERATIVE, CLUSTER, PROGRAMMATIC = 2, 4, 6


class Driver:
    def __init__(self):
        self.attributes = {75: 9, 76: 0, 97: 227 * 1024}
        self.devices, self.capture = [0], None
        self.images, self.names, self.maps, self.launches = [], [None], [], []

    def cuDeviceGetAttribute(self, result, number, _device):
        result._obj.value = self.attributes[number]

    def cuCtxGetDevice(self, result):
        result._obj.value = self.devices[-1]

    def cuDevicePrimaryCtxRetain(self, result, device):
        result._obj.value = 100 + device

    def cuCtxPushCurrent_v2(self, context):
        self.devices.append(context.value - 100)

    def cuCtxPopCurrent_v2(self, _result):
        self.devices.pop()

    def cuStreamGetCaptureInfo_v2(self, _stream, status, number, *_):
        status._obj.value, number._obj.value = self.capture is not None, self.capture or 0

    def cuModuleLoadData(self, _result, image):
        self.images.append(image[:-1])

    def cuModuleGetFunction(self, result, _module, name):
        result._obj.value = len(self.names)
        self.names.append(name.decode())

    def cuFuncSetAttribute(self, *_):
        return 0

    cuThreadExchangeStreamCaptureMode = cuFuncSetAttribute

    def cuTensorMapEncodeTiled(self, _result, _dtype, _rank, address, dims, *_):
        self.maps.append((address.value, list(dims)))

    def cuLaunchKernelEx(self, reference, function, arguments, _extra):
        config = reference._obj
        launch = SimpleNamespace(
            kernel=self.names[function.value],
            device=self.devices[-1],
            stream=config.stream,
            grid=config.grid[0],
            attributes={each.id: each.value[0] for each in config.attributes[: config.attribute_count]},
            words=[ctypes.c_uint64.from_address(each).value for each in arguments],
        )
        self.launches.append(launch)


class Tensor:
    """With the attributes of a CuPy array."""

    addresses = itertools.count(1 << 32, 1 << 24)

    def __init__(self, *shape, dtype="int32", order="C", device=0, offset=0):
        like = np.empty(shape, dtype, order)
        self.shape, self.strides, self.dtype = like.shape, like.strides, like.dtype
        self.data = SimpleNamespace(ptr=next(self.addresses) + offset, device_id=device)


CUPY = ModuleType("cupy")
CUPY.ndarray = Tensor
CUPY.cuda = SimpleNamespace(
    get_current_stream=lambda device: SimpleNamespace(ptr=70 + device), alloc=lambda size: Tensor(size).data
)


@pytest.fixture
def gpu(monkeypatch):
    fake = Driver()
    monkeypatch.setitem(sys.modules, "cupy", CUPY)
    monkeypatch.setattr(driver, "_library", lambda: fake)
    yield fake
    driver._primary_context.cache_clear()


def fresh(name):
    return replace(built(name))


def test_the_host_code_chooses_the_launches(gpu):
    branches, x, y = fresh("branches"), Tensor(5, 32), Tensor(5, 32)
    branches(Tensor(2, 32), 1, Tensor(2, 32))
    branches(x, 7, y)
    few, first, second = gpu.launches
    assert [(each.grid, each.stream) for each in gpu.launches] == [(2, 70), (5, 70), (6, 70)]
    assert (few.attributes, second.attributes) == ({PROGRAMMATIC: 1}, {PROGRAMMATIC: 1, CLUSTER: 2})
    assert first.words == [second.words[0], x.data.ptr, 5, 7]
    assert gpu.maps == [(y.data.ptr, [32, 5])]
    assert gpu.images == [branches.cubin]


def test_a_repeated_call_is_not_prepared_again(gpu, monkeypatch):
    gemm, c = fresh("gemm_float16"), Tensor(130, 201, dtype="float32")
    a, other, b = (Tensor(rows, 4096, dtype="float16") for rows in (130, 130, 201))
    monkeypatch.setattr(CUPY.cuda, "alloc", lambda _size: c.data)
    gemm(a, b, c)
    launches, maps = len(gpu.launches), len(gpu.maps)
    gemm(a, b, c)
    assert (len(gpu.launches), len(gpu.maps)) == (2 * launches, maps)
    gemm(other, b, c)
    assert other.data.ptr in dict(gpu.maps[maps:])
    assert pickle.loads(pickle.dumps(gemm)) == gemm


def test_scalars_keep_their_bits_and_a_module_its_flags(gpu):
    several, y = fresh("several"), Tensor(4, dtype="float64")
    for zero in (0.0, -0.0):
        several(-3, 2**40, 1.5, zero, y, function="scalars")
        bits = [struct.unpack(code, struct.pack(kind, x))[0] for code, kind, x in (("I", "f", 1.5), ("Q", "d", zero))]
        assert sorted(gpu.launches[-1].words) == sorted([2**64 - 3, 2**40, *bits, y.data.ptr])
    several(Tensor(9), function="together")
    assert gpu.launches[-1].attributes == {COOPERATIVE: 1}
    assert gpu.images == [several.ptx.encode()]


def test_it_runs_on_the_tensors_device_and_leaves_the_current_one(gpu):
    fresh("branches")(Tensor(2, 32, device=1), 1, Tensor(2, 32, device=1))
    assert [(each.device, each.stream) for each in gpu.launches] == [(1, 71)]
    assert gpu.devices == [0]


def test_each_capture_keeps_a_workspace_of_its_own(gpu):
    branches, x = fresh("branches"), Tensor(5, 32)
    for gpu.capture in (1, 1, 2):
        branches(x, 1, x)
    first, again, other = (each.words[0] for each in gpu.launches[::2])
    assert first == again != other


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1,), r"takes 3 arguments \(x, step, y\), not 2"),
        ((1, Tensor(4, 32)), r"Mismatched y.shape\[0\].*y has shape \(4, 32\)"),
        ((1, Tensor(160)), "Mismatched y.ndim"),
        ((1, Tensor(5, 32, order="F")), r"Mismatched y.strides.*strides \(1, 5\)"),
        ((1, Tensor(5, 32, dtype="float32")), "y is a buffer of int32, and was given one of float32"),
        ((1, Tensor(5, 32, offset=8)), "y must be aligned to 16 bytes"),
        ((1, Tensor(5, 32, device=1)), "x is on GPU 0 and y is on GPU 1"),
        ((1, np.zeros((5, 32), "int32")), "y must be a PyTorch or CuPy tensor on a GPU, not a numpy.ndarray"),
        ((1, None), "y must be a PyTorch or CuPy tensor on a GPU, not a NoneType"),
        (([1], Tensor(5, 32)), "step is int32, and cannot be given a list"),
        ((1.0, Tensor(5, 32)), "argument #1.*expected int"),
        ((2**31, Tensor(5, 32)), "step is int32, which cannot hold"),
    ],
)
def test_an_argument_that_does_not_fit_is_named(gpu, arguments, message):
    branches = fresh("branches")
    branches(Tensor(5, 32), 1, Tensor(5, 32))
    with pytest.raises(tltoolkit.InputError, match=message):
        branches(Tensor(5, 32), *arguments)
    assert len(gpu.launches) == 2


def test_tensors_of_two_libraries_are_refused(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", torch := ModuleType("torch"))
    torch.Tensor = type("Tensor", (), {})
    with pytest.raises(tltoolkit.InputError, match="x and y are tensors of different libraries"):
        fresh("branches")(Tensor(5, 32), 1, torch.Tensor())


@pytest.mark.parametrize(("rows", "size"), [(2**30, 6 * 2**30), (2**31, 2**31)])
def test_a_size_that_outgrows_its_type_is_refused(gpu, rows, size):
    x = Tensor(1, 6, dtype="float32")
    x.shape = (rows, 6)
    with pytest.raises(tltoolkit.InputError, match=f"is {size}, which its type int32 cannot hold"):
        fresh("mirror")(x, 1, x)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({75: 10}, "code for sm_90a cannot run on GPU 0, which is sm_100"), ({97: 1024}, "GPU 0 gives a block 1024")],
)
def test_a_card_that_cannot_run_it(gpu, attributes, message):
    gpu.attributes |= attributes
    a, b = (Tensor(rows, 4096, dtype="float16") for rows in (130, 201))
    with pytest.raises(tltoolkit.InputError, match=message):
        fresh("gemm_float16")(a, b, Tensor(130, 201, dtype="float32"))
