"""A user's suite. The name of a test that must fail has the rule's, or `refused`."""

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def double(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + at, 2 * tl.load(source + at, mask=at < n), mask=at < n)


@triton.jit
def product(a, b, c, K, TILE: tl.constexpr):
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, K, TILE):
        total = tl.dot(a.load([tl.program_id(0) * TILE, k]), b.load([k, 0]), total)
    c.store([tl.program_id(0) * TILE, 0], total.to(tl.float16))


@triton.autotune([triton.Config({"STEP": step}) for step in (128, 64)], key=["n"])
@triton.jit
def increment(x, n, STEP: tl.constexpr, OVERLAPS: tl.constexpr):
    at = tl.program_id(0) * STEP + tl.arange(0, 128 if OVERLAPS else STEP)
    tl.store(x + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)


def test_descriptors():
    a, b = torch.randn(100, 128, device="cuda").half(), torch.randn(128, 64, device="cuda").half()
    c = a.new_empty(100, 64)
    product[(2,)](*(TensorDescriptor.from_tensor(each, [64, 64]) for each in (a, b, c)), 128, 64)
    assert torch.equal(c, a @ b)


def test_gluon():
    @gluon.jit
    def negate(x):
        at = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
        gl.store(x + at, -gl.load(x + at))

    x = torch.ones(128, device="cuda")
    negate[(1,)](x)
    assert x.sum() == -128


def test_autograd_and_a_table_of_pointers():
    @triton.jit
    def through_table(table, result):
        at = tl.arange(0, 32)
        tl.store(result + at, 2 * tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + at))

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            double[(1,)](x, result := torch.empty_like(x), 32, 32)
            return result

        @staticmethod
        def backward(_, gradient):
            gradient, result = gradient.contiguous(), torch.empty(32, device="cuda")
            through_table[(1,)](torch.tensor([gradient.data_ptr()], device="cuda"), result)
            return result

    x = torch.randn(32, requires_grad=True)
    Double.apply(x.cuda()).sum().backward()
    assert torch.equal(x.grad, torch.full((32,), 2.0))


def test_tuning_leaves_memory_as_it_was():
    x = torch.zeros(256, device="cuda")
    increment[lambda meta: (256 // meta["STEP"],)](x, 256, OVERLAPS=False)
    assert x.tolist() == [1] * 256


def test_a_second_tuner_finds_the_choice_on_disk():
    for _ in range(2):
        tuned = triton.autotune([triton.Config({"BLOCK": each}) for each in (32, 64)], ["n"], cache_results=True)(
            double
        )
        tuned[(1,)](torch.ones(32, device="cuda"), result := torch.empty(32, device="cuda"), 32)
        assert result.sum() == 64


def test_a_benchmark_runs_nothing():
    time = triton.testing.do_bench(lambda: 1 / 0)
    assert time > 0
    assert not time < 1e9


def test_a_host_tensor_is_refused_as_on_a_gpu():
    with pytest.raises(ValueError, match="cpu tensor"):
        double[(1,)](torch.ones(32), torch.empty(32, device="cuda"), 32, 32)


def test_an_atomic_on_the_last_of_three_halves():
    @triton.jit
    def count(x):
        at = tl.arange(0, 4)
        tl.atomic_add(x + at, 1.0, mask=at < 3)

    count[(1,)](x := torch.zeros(3, dtype=torch.bfloat16, device="cuda"))
    assert x.tolist() == [1, 1, 1]


def test_partly_written_memory():
    source, result = torch.empty(64, device="cuda"), torch.empty(64, device="cuda")
    source[:40] = 1
    double[(1,)](source, result, 40, 64)
    double[(1,)](result, source, 40, 64)
    assert source[:40].sum() == 160


def test_global_race_in_one_configuration():
    increment[lambda meta: (384 // meta["STEP"],)](torch.zeros(384, device="cuda"), 384, OVERLAPS=True)


def test_out_of_bounds_past_a_view():
    whole = torch.ones(256, device="cuda")
    double[(4,)](whole[128:], whole[:100], 128, 32)


def test_uninitialised_input():
    double[(1,)](torch.empty(32, device="cuda"), torch.empty(32, device="cuda"), 32, 32)


def test_uninitialised_beside_scattered_writes():
    source = torch.empty(32).cuda()
    source[torch.tensor([0, 5], device="cuda")] = 1
    double[(1,)](source, torch.empty(32, device="cuda"), 32, 32)


def grown_storage():
    source = torch.ones(16, device="cuda")
    source.untyped_storage().resize_(128)
    return source.as_strided([32], [1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(16, device="cuda").resize_(32),
        lambda: torch.empty(16, device="cuda").resize_(32)[:16].fill_(1).as_strided([32], [1]),
        grown_storage,
        lambda: torch.cuda.FloatTensor(32),
        lambda: torch.ones(1, device="cuda").new(torch.Size([32])),
    ],
)
def test_uninitialised_from_other_constructors(make):
    double[(1,)](make(), torch.empty(32, device="cuda"), 32, 32)


def test_growing_keeps_what_was_set():
    source, result = torch.ones(16, device="cuda").resize_(32), torch.empty(0, device="cuda").resize_(32)
    double[(1,)](source, result, 16, 32)
    double[(1,)](torch.ones(64, out=source), result, 32, 32)
    double[(1,)](result, source, 32, 32)
    assert source[:32].sum() == 128


def test_out_of_bounds_through_a_chosen_pointer():
    @triton.jit
    def clear(q, k):
        tl.store(tl.where(tl.program_id(0) == 0, q, k) + tl.arange(0, 32), 0.0)

    whole = torch.ones(128, device="cuda")
    clear[(2,)](whole[:32], whole[64:80])


def test_pinned_memory_by_its_address():
    @triton.jit
    def fill(address):
        tl.store(address.to(tl.int64).to(tl.pointer_type(tl.float32)) + tl.arange(0, 32), 1.0)

    pinned = torch.zeros(32).pin_memory()
    fill[(1,)](pinned.data_ptr())
    assert pinned.sum() == 32


def test_refused_compile():
    torch.compile(lambda x: x + 1)(torch.ones(1, device="cuda"))


def test_compiling_a_class_leaves_it_a_class():
    @torch.compile
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            double[(1,)](x, result := torch.empty_like(x), 32, 32)
            return result

    assert Double.apply(torch.ones(32, device="cuda")).sum() == 64


def test_refused_instance_of_a_compiled_class():
    @torch.compile
    class Layer(torch.nn.Identity):
        pass

    Layer().cuda()(torch.ones(1, device="cuda"))


def test_refused_graph():
    torch.cuda.CUDAGraph()
