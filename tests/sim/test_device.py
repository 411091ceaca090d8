"""Memory that lasts, and how `simulate` copies."""

import ctypes
import mmap

import numpy as np
import pytest
from support import cuda_kernel, ptx_kernel

from tltoolkit import Device, InputError, TensorMap, simulate

ONE = {"grid": 1, "block": 4}
GATHER = cuda_kernel("const int* x, int* out, int stride", "out[T] = x[T * stride];")
ALIAS = cuda_kernel("volatile int* p, volatile int* q, int* out", "p[T] = 7; out[T] = q[T];")
TMA = cuda_kernel(
    "const __grid_constant__ Job job",
    """__shared__ __align__(128) float tile[32]; __shared__ unsigned long long full;
    unsigned to = __cvta_generic_to_shared(tile), bar = __cvta_generic_to_shared(&full);
    asm volatile("mbarrier.init.shared.b64 [%1], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%1], 128;"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {4, 1}], [%1];"
        "{ .reg .pred p; w: mbarrier.try_wait.parity.shared.b64 p, [%1], 0; @!p bra w; }"
        :: "r"(to), "r"(bar), "l"(&job.map) : "memory");
    for (int i = 0; i < 32; ++i) job.out[i] = tile[i];""",
    "struct __align__(64) Job { char map[128]; float* out; };",
)


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def test_arrays_are_used_in_place_with_their_own_strides():
    x, out = numbers(4, 4), np.zeros(4, np.int32)
    run = Device().launch(GATHER, [x[:, 1], out, 4], **ONE)
    assert out.tolist() == [1, 5, 9, 13] and run.buffers[1] is out


def test_a_pointer_that_one_launch_stores_serves_the_next():
    device, table, x, out = Device(), np.zeros(1, np.uint64), numbers(4), np.zeros(4, np.int32)
    device.launch(cuda_kernel("int** table, int* x", "*table = x;"), [table, x], **ONE)
    assert table[0] == x.ctypes.data == device.map(x)
    follow = cuda_kernel("int** table, int* out", "out[T] = table[0][T];")
    assert device.launch(follow, [table, out], **ONE).finished and out.tolist() == x.tolist()
    device.unmap(x)
    assert [each.rule for each in device.launch(follow, [table, out], **ONE).findings] == ["out-of-bounds"]


def test_unmapping_a_view_leaves_those_that_overlap_it():
    device, x, out = Device(), numbers(12), np.zeros(4, np.int32)
    first, _, last = (device.map(x[start : start + 6]) for start in (0, 3, 6))
    device.unmap(x[3:9])
    assert [device.launch(GATHER, [at, out, 1], **ONE).finished for at in (first, last)] == [True, True]
    device.unmap(x[:6])
    assert [device.launch(GATHER, [at, out, 1], **ONE).finished for at in (first, last)] == [False, True]


def test_device_variables_last_between_launches():
    device, out = Device(), np.zeros(1, np.int32)
    text = cuda_kernel("int* out", "*out = ++count;", "__device__ int count = 5;")
    for _ in range(3):
        device.launch(text, [out], grid=1, block=1)
    assert (out[0], simulate(text, [out], grid=1, block=1).buffers[0][0]) == (8, 6)


def test_a_struct_holds_a_pointer_and_a_tensor_map():
    class Job(ctypes.Structure):
        _fields_ = (("map", ctypes.c_ubyte * 128), ("out", ctypes.c_uint64), ("padding", ctypes.c_ubyte * 56))

    device, x, out = Device(), numbers(4, 8).astype(np.float32), np.zeros((4, 8), np.float32)
    encoded = device.encode_tiled("f32", x, (8, 4), (32,), (8, 4), nan_fill=True)
    assert not device.launch(TMA, [Job(tuple(encoded), device.map(out))], grid=1, block=1).findings
    np.testing.assert_array_equal(out, np.pad(x[1:, 4:], ((0, 1), (0, 4)), constant_values=np.nan))


def test_memory_that_is_not_touched_is_not_read():
    """Any access to the first page would end the process."""
    pages, out = mmap.mmap(-1, 2 * mmap.PAGESIZE), np.zeros(4, np.int32)
    x = np.frombuffer(pages, np.int32)
    x[-1] = 9
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(x.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    Device().launch(cuda_kernel("int* x, int* out, int n", "out[T] = x[n - 1];"), [x, out, len(x)], **ONE)
    assert out.tolist() == [9] * 4


def test_a_read_only_array_is_not_written():
    out = np.frombuffer(bytes(16), np.int32)
    (finding,) = Device().launch(GATHER, [numbers(4), out, 1], **ONE).findings
    assert "writes argument 1+0, which is read-only" in finding.message and not out.any()


def test_a_deeper_recursion_starts_again_from_the_same_memory():
    text = cuda_kernel(
        "int* x",
        "x[T] += 1; x[T] = f(x[T]);",
        "__device__ __noinline__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }",
    )
    x = numbers(4) + 3
    Device().launch(text, [x], **ONE)
    assert x.tolist() == [3, 5, 8, 13]


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x[:], lambda x: x.reshape(2, 4), lambda x: x.view(np.uint8), lambda x: x[:6]]
)
def test_simulate_lets_views_share_their_copy(view):
    x = np.zeros(8, np.int32)
    run = simulate(ALIAS, [x, view(x), np.zeros(4, np.int32)], **ONE)
    assert run.buffers[2].tolist() == [7] * 4 and not x.any()
    np.testing.assert_array_equal(run.buffers[1], view(run.buffers[0]))


def test_simulate_packs_a_strided_view_and_parts_neighbours():
    x = numbers(4, 4)
    assert simulate(GATHER, [x.T, x, 1], **ONE, max_steps=1e3).buffers[1][0].tolist() == [0, 4, 8, 12]
    assert simulate(GATHER, [x.T, np.zeros(4, np.int32), 1], **ONE).buffers[1].tolist() == [0, 4, 8, 12]
    assert [each.rule for each in simulate(GATHER, [x[0], x[1], 2], **ONE).findings] == ["out-of-bounds"]


def test_tensors_keep_their_strides():
    torch = pytest.importorskip("torch")
    x, out = torch.arange(16, dtype=torch.int32).reshape(4, 4).T, torch.zeros(4, dtype=torch.int32)
    assert simulate(GATHER, [x, out, x.stride(0)], **ONE).buffers[1].tolist() == x[:, 0].tolist() and not out.any()
    out.resize_(400).resize_(4)
    Device().launch(GATHER, [x, out, x.stride(1)], **ONE)
    assert out.tolist() == x[0].tolist()
    halves = torch.ones(8, dtype=torch.bfloat16, requires_grad=True)
    assert simulate(GATHER, [halves, halves * 0, 1], **ONE).buffers[1].astype(float).tolist() == [1] * 8


@pytest.mark.parametrize(
    ("arch", "launch", "message"),
    [
        ("sm_75", {"shared_bytes": 65537}, "0 to 65536 bytes on sm_75"),
        ("sm_89", {"shared_bytes": 99 * 1024}, "102400 bytes of shared memory, over the limit of 101376 on sm_89"),
        ("sm_80", {"grid": 2, "cluster": 2}, "over the limit of 1 on sm_80"),
        ("sm_120", {"grid": 16, "cluster": 16}, "over the limit of 8 on sm_120"),
        ("sm_90", {"block": (1, 1, 128)}, "at most 64 threads deep"),
    ],
)
def test_each_architecture_has_its_own_limits(arch, launch, message):
    text = ptx_kernel(".shared .b8 s[1024]; st.shared.b8 [s], 0;", arch)
    for run in (simulate, Device(arch).launch):
        with pytest.raises(InputError, match=message):
            run(text, [], **ONE | launch)


def test_a_larger_card_can_be_named():
    assert simulate(ptx_kernel("ret;", "sm_75"), [], **ONE, shared_bytes=200_000, arch="sm_90").finished


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Device("sm_80").launch(GATHER, [0, 0, 0], **ONE), "built for sm_90a, which does not run on sm_80"),
        (lambda: Device("sm_80").encode_tiled("u8", 0, [16], [], [16]), "sm_80 has no tensor maps"),
        (lambda: Device().encode_tiled("half", 0, [16], [], [16]), "dtype must be one of u8"),
        (lambda: Device().encode_tiled("u8", 0, [16], [], [16], fill=1), "no option fill"),
        (lambda: Device().map([1, 2]), "a list cannot be mapped"),
        (lambda: Device().map(np.zeros(2, ">i4")), "big-endian"),
        (lambda: Device().unmap(numbers(2)), "no array which this device has mapped"),
        (lambda: Device(multiprocessors=0), "from 1 to"),
        (lambda: simulate(GATHER, [TensorMap([1], (16,)), 0, 0], **ONE), "cannot be given a TensorMap"),
    ],
)
def test_bad_requests_are_named(act, message):
    with pytest.raises(InputError, match=message):
        act()
