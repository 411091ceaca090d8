"""What the executor makes of the names and the views that a framework gives it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cuda_kernel

import tltoolkit
from tltoolkit import ptx
from tltoolkit.isa.archs import parse_arch
from tltoolkit.sim.executor import Executor
from tltoolkit.sim.launch import LaunchShape
from tltoolkit.sim.memory import Memory, Span
from tltoolkit.sim.names import Names, View
from tltoolkit.sim.watch import Watch

ELEMENTS = 4096


class Bench:
    """One allocation of floats, and a kernel."""

    def __init__(self, parameters, body):
        self.module, self.data = ptx.parse(cuda_kernel(parameters, body)), np.zeros(ELEMENTS, np.float32)
        self.executor = Executor(parse_arch("sm_90"), memory := Memory(is_private=True))
        self.address = memory.private_address()
        memory.attach(Span("all", self.address, self.data.nbytes, self.data.ctypes.data))

    def view(self, name, first, shape, strides):
        return View(name, self.address + 4 * first, 4, shape, strides)

    def run(self, arguments, block=1, shared=None, watch=None):
        views = {at: each for at, each in enumerate(arguments) if isinstance(each, View)}
        kernel, values = self.module.kernels[0], [getattr(each, "address", each) for each in arguments]
        shape, names = LaunchShape.of(kernel, 1, block, shared_bytes=256), Names(views, shared or {})
        return self.executor.launch(self.module, kernel, values, shape, names=names, watch=watch).findings


@pytest.fixture(scope="module")
def poke():
    return Bench("float* x, int at", "x[at] = 1;")


@settings(deadline=None)
@given(
    st.permutations(range(3)), st.tuples(*[st.tuples(st.integers(1, 4), st.integers(1, 2))] * 3), st.integers(-9, 600)
)
def test_an_access_is_reported_exactly_if_the_view_lacks_its_element(poke, order, slices, at):
    whole = np.arange(512).reshape(8, 8, 8)
    part = whole[tuple(slice(0, count * step, step) for count, step in slices)].transpose(order)
    view = poke.view("x", 16, part.shape, [each // part.itemsize for each in part.strides])
    assert [each.rule for each in poke.run([view, at])] == ["out-of-bounds"] * (at not in part)
    if at in part:
        assert view.element_at(view.address + 4 * at) == f"x{np.argwhere(part == at)[0].tolist()}"


def test_an_overrun_into_a_view_that_is_another_argument():
    bench = Bench("float* q, float* k, int n", "if (T < n) q[T] = 1; k[T % 4 + 4] = 2;")
    q, k = bench.view("q", 0, [2, 8], [16, 1]), bench.view("k", 8, [2, 8], [16, 1])
    assert bench.run([q, k, 8], 32) == []
    (finding,) = bench.run([q, k, 9], 32)
    assert "thread 8 in st.global" in finding.message
    assert "writes q[0, 8], outside q, which has shape [2, 8] and strides [16, 1]" in finding.message


@pytest.mark.parametrize(
    ("shift", "words"), [(0, []), (1, ["reads a[32], outside a, which has shape [32]; that is b[0]"])]
)
def test_an_overrun_into_the_next_shared_buffer(shift, words):
    body = """extern __shared__ float first[], second[]; float *a = first, *b = second + 32;
        a[T] = b[T] = T; __syncthreads(); out[T] = a[T + shift] + b[31 - T];"""
    bench = Bench("float* out, int shift", body)
    shared = {"first": [View("a", 0, 4, [32], [1])], "second": [View("b", 128, 4, [32], [1])]}
    found = bench.run([bench.address, shift], 32, shared)
    assert [each.message[each.message.index("reads") :] for each in found] == words


def test_a_watch_goes_back_and_forth(poke):
    poke.data[:] = 0
    with Watch(print) as watch:
        poke.run([poke.address, 5], watch=watch)
        for expected in (1, 0, 1):
            assert poke.data.sum() == expected
            watch.swap()


@pytest.mark.parametrize(("at", "is_clean"), [(0, True), (2, True), (4, False)])
def test_a_compare_and_swap_may_overhang_by_part_of_its_word(at, is_clean):
    """That is how compilers add to 16 bits where the card has no atomic for it."""
    body = """unsigned* word = (unsigned*)((size_t)(x + at) & ~3ull); unsigned old = *word, guess;
        do { guess = old; old = atomicCAS(word, guess, guess + (1 << 16 * (at & 1))); } while (old != guess);"""
    run = tltoolkit.simulate(cuda_kernel("short* x, int at", body), [np.zeros(3, np.int16), at], grid=1, block=2)
    assert [each.rule for each in run.findings] == ["out-of-bounds"] * (not is_clean)
    assert run.buffers[0].sum() == 2 * is_clean


@pytest.mark.parametrize(("storing", "rules"), [("T < 32", []), ("T < 32 || T == 40", ["global-race"])])
def test_a_spare_warp_may_load_what_another_overwrites_if_nothing_comes_of_it(storing, rules):
    body = f"""float value = x[T % 32]; value = erff(__shfl_xor_sync(~0u, value, 1)) + logf(value);
        if ({storing}) x[T] = value;"""
    run = tltoolkit.simulate(cuda_kernel("float* x", body), [np.arange(1, 65, dtype=np.float32)], grid=1, block=64)
    assert [each.rule for each in run.findings] == rules
