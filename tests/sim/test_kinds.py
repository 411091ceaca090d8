"""Kernels written to tell a fault from the correct code that looks most like it."""

import numpy as np
import pytest

from tltoolkit import UndecidedError, simulate
from tltoolkit.hazards.demonstration import PRELUDE
from tltoolkit.toolchain.nvrtc import compile_cuda

HELPERS = r"""
#define T threadIdx.x
#define BAR(text, bar, ...) asm volatile(text :: "r"(SHARED(bar)), __VA_ARGS__ : "memory")
#define INIT(bar, count) BAR("mbarrier.init.shared.b64 [%0], %1;", bar, "r"(count));
#define ARRIVE(bar) BAR("mbarrier.arrive.shared.b64 _, [%0], %1;", bar, "n"(1));
#define EXPECT(bar, bytes) BAR("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", bar, "r"(bytes));
#define AWAIT(bar, parity) BAR("{ .reg .pred p; w: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra w; }", \
    bar, "r"(parity));
#define LOAD(to, from, bytes, bar) BAR("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes " \
    "[%1], [%2], %3, [%0];", bar, "r"(SHARED(to)), "l"(from), "r"(bytes));
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ float twice(float x) { return 2 * x; }
__device__ __noinline__ float negative(float x) { return -x; }
__device__ float (*const choices[2])(float) = {twice, negative};
__constant__ float table[4] = {1.5f, 2.5f, 3.5f, 4.5f};
"""
FRAME = """extern "C" __global__ void k(const float* in, float* out) {{
  __shared__ __align__(1024) float s[1024]; __shared__ unsigned long long full[2], empty[2]; {body} }}"""
RING = """
if (T == 0) {{ for (int i = 0; i < 2; ++i) {{ INIT(full + i, 1) INIT(empty + i, {consumers}) }} }}
__syncthreads();
if (T == 64) for (int i = 0; i < 6; ++i) {{
  AWAIT(empty + i % 2, {parity}) PTX("fence.proxy.async"); EXPECT(full + i % 2, {bytes})
  LOAD(s + 64 * (i % 2), in + 64 * i, 128, full + i % 2)
  LOAD(s + 64 * (i % 2) + 32, in + 64 * i + 32, 128, full + i % 2)
}}
if (T < 64) for (int i = 0; i < 6; ++i) {{
  AWAIT(full + i % 2, i / 2 % 2) out[T] += s[64 * (i % 2) + 63 - T]; {release}
}}"""
RIGHT = {"consumers": 64, "parity": "i / 2 % 2 ^ 1", "bytes": 256, "release": "ARRIVE(empty + i % 2)"}
ONE_LANE = "if (T % 32 == 0) ARRIVE(empty + i % 2)"
REFILL = """s[T] = 0; s[128 + T] = 0; s[256 + T] = 0; s[384 + T] = 0; PTX("fence.proxy.async"); __syncthreads();
float d[4] = {{}}; WGMMA_FENCE(d); WGMMA(d, s, s); WGMMA_COMMIT(); {early} __syncthreads();
s[T] = 1; WGMMA_WAIT(d); out[T] = d[0];"""
SWAP = "AWAIT(full, 0) out[T] = s[127 - T];"
T = np.arange(128)
VALUES = np.arange(1024, dtype=np.float32)


def ring(**changes):
    return RING.format(**RIGHT | changes)


FAULTY = {
    "too few arrivals expected": (ring(consumers=32), "mbarrier"),
    "too many arrivals expected": (ring(consumers=65), "mbarrier"),
    "too few bytes expected": (ring(bytes=128), "mbarrier"),
    "too many bytes expected": (ring(bytes=512), "mbarrier"),
    "a producer whose parity never changes": (ring(parity="1"), "mbarrier"),
    "one lane releasing for an unsynchronised warp": (ring(consumers=2, release=ONE_LANE), "mbarrier"),
    "an mbarrier used before its barrier": ("if (T == 0) INIT(full, 128) ARRIVE(full) AWAIT(full, 0)", "mbarrier"),
    "an operand overwritten too soon": (REFILL.format(early=""), "wgmma-wait"),
    "a neighbour's copy": ('COPY16(s + 4 * T, in); PTX("cp.async.wait_all"); out[T] = s[4 * (T ^ 1)];', "async-wait"),
    "an uncommitted copy": ('COPY16(s + 4 * T, in); PTX("cp.async.wait_group 0"); out[T] = s[4 * T];', "async-wait"),
    "a warp sync between warps": ("s[T] = T; __syncwarp(); out[T] = s[T ^ 32];", "shared-race"),
    "a sync of half the lanes": ("s[T] = T; __syncwarp(0xffff << (T & 16)); out[T] = s[T ^ 16];", "warp-sync"),
    "different values to one place": ("s[0] = T; __syncthreads(); out[T] = s[0];", "shared-race"),
    "atomics beside the write that clears them": (
        "s[T] = 0; atomicAdd(s, 1); __syncthreads(); out[T] = s[0];",
        "shared-race",
    ),
    "one value from all, over what one of them read": (
        "if (T == 0) out[0] = s[(int)in[0]]; s[0] = 1; __syncthreads(); out[T] += s[0];",
        "shared-race",
    ),
    "a read beside atomics": ("s[T] = 0; __syncthreads(); atomicAdd(s + T / 64, 1); out[T] = s[0];", "shared-race"),
    "a mask with lanes that never come": (
        "if (T % 32 < 8) out[T] = __shfl_sync(~0u, in[T], 0); __syncthreads();",
        "bad-mask",
    ),
    "a barrier that half the warps skip": ("if (T < 64) __syncthreads(); out[T] = in[T];", "divergent-barrier"),
    "a count that is never reached": ('if (T < 64) PTX("bar.sync 1, 96"); __syncthreads();', "divergent-barrier"),
    "a count that leaves out a warp's leader": (
        f"if (T == 0) INIT(full, 3) __syncthreads(); s[T] = T; __syncwarp(); if (T % 32 == 0) ARRIVE(full) {SWAP}",
        "mbarrier",
    ),
    "a write after its signal": (
        f"if (T == 0) INIT(full, 128) __syncthreads(); ARRIVE(full) s[T] = T; {SWAP}",
        "mbarrier",
    ),
    "a race before an unrelated signal": (
        "if (T == 0) INIT(full, 128) s[T] = T; out[T] = s[127 - T]; __syncthreads(); ARRIVE(full)",
        "shared-race",
    ),
    "a try_wait whose answer is dropped": (
        "if (T == 0) { INIT(full, 1) EXPECT(full, 512) LOAD(s, in, 512, full) } __syncthreads();"
        'BAR("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%0], %1; }", full, "r"(0)); out[T] = s[T];',
        "mbarrier",
    ),
    "a hang in a loop that keeps count in its frame": (
        "if (T == 0) INIT(full, 1) __syncthreads(); volatile int tries[8]; unsigned done; do { tries[T % 8] = 1;"
        'asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"'
        ': "=r"(done) : "r"(SHARED(full))); } while (!done);',
        "mbarrier",
    ),
    "a barrier.sync that others go past": ('if (T == 0) PTX("barrier.sync 0"); out[T] = 1;', "divergent-barrier"),
    "a generic destination": (
        'asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((unsigned)(size_t)(s + T)), "l"(in));',
        "address-space",
    ),
    "a shared source": ("COPY16(s + 4 * T, __cvta_generic_to_global(s + 4 * T));", "address-space"),
    "a read past a buffer": ("out[T] = in[T * 9];", "out-of-bounds"),
    "a write before an array": ("((volatile float*)s)[(int)T - 1] = 1;", "out-of-bounds"),
    "a vector at an odd element": ("((float4*)out)[T] = *(const float4*)(in + T);", "misaligned"),
}
CORRECT = {
    "a ring": (ring(), np.where(T < 64, 6 * (63 - T) + 960, 0)),
    "a ring released by one lane": (
        ring(consumers=2, release=f"__syncwarp(); {ONE_LANE}"),
        np.where(T < 64, 6 * (63 - T) + 960, 0),
    ),
    "an operand overwritten after its wait": (REFILL.format(early="WGMMA_WAIT(d);"), 0),
    "one value to one place": ("s[0] = in[7]; __syncthreads(); out[T] = s[0];", 7),
    "an early exit": ("s[T] = T; if (T >= 40) return; __syncthreads(); out[T] = s[127 - T];", (127 - T) * (T < 40)),
    "halves that sync apart": ("s[T] = T; __syncwarp(0xffff << (T & 16)); out[T] = s[T ^ 8];", T ^ 8),
    "shuffles in both arms": (
        "if (T & 1) out[T] = __shfl_xor_sync(~0u, in[T], 1); else out[T] = 2 * __shfl_xor_sync(~0u, in[T + 128], 1);",
        np.where(T & 1, (T ^ 1) + 128, 2 * (T ^ 1)),
    ),
    "a named barrier as a handover": (
        'if (T < 64) { s[T] = T; PTX("bar.arrive 1, 128"); } else { PTX("bar.sync 1, 128"); out[T] = s[T - 64]; }',
        (T - 64) * (T >= 64),
    ),
    "a lock": (
        "int* lock = (int*)s; s[T] = 0; __syncthreads(); if (T % 32 < 2) { while (atomicCAS(lock, 0, 1));"
        "__threadfence_block(); s[1] += 1; __threadfence_block(); atomicExch(lock, 0); }"
        "__syncthreads(); out[T] = s[1];",
        8,
    ),
    "a maximum by compare-and-swap": (
        "int* p = (int*)s; s[T] = 0; __syncthreads(); int old = *p, seen;"
        "do { seen = old; old = atomicCAS(p, seen, max(seen, T)); } while (old != seen); __syncthreads(); out[T] = *p;",
        127,
    ),
    "a volatile flag": (
        "volatile float* v = s; v[T] = 0; __syncthreads(); if (T == 0) while (!v[1]); if (T == 64) v[1] = 1;",
        0,
    ),
    "a wait on the clock": ("long long start = clock64(); while (clock64() - start < 9999); out[T] = 1;", 1),
    "the shared memory of cooperative groups": (
        'unsigned at; asm("mov.u32 %0, %%reserved_smem_offset_1;" : "=r"(at));'
        "float* p = (float*)__cvta_shared_to_generic(at); p[T] = T; __syncthreads(); out[T] = p[127 - T];",
        127 - T,
    ),
    "stores that signal": (
        "if (T == 0) { INIT(full, 1) EXPECT(full, 512) } __syncthreads();"
        'BAR("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%1], %2, [%0];", full, "r"(SHARED(s + T)),'
        f'"f"(in[T])); {SWAP}',
        127 - T,
    ),
    "a counting barrier": ("out[T] = __syncthreads_count(T % 3 == 0);", 43),
    "atomics": ("s[T] = 0; __syncthreads(); atomicAdd(s + T % 4, 1); __syncthreads(); out[T] = s[T];", 32 * (T < 4)),
    "recursion": ("out[T] = fibonacci(T % 6);", np.array([0, 1, 1, 2, 3, 5])[T % 6]),
    "function pointers": ("out[T] = choices[T % 2](table[T % 4]);", (T % 4 + 1.5) * np.where(T % 2, -1, 2)),
    "a local array": ("float a[9]; for (int i = 0; i < 9; ++i) a[i] = in[T + i]; out[T] = a[T % 9];", T + T % 9),
    "a pointer to either space": (
        "s[T] = 500; __syncthreads(); const float* volatile p = T & 1 ? s : in; out[T] = p[T];",
        np.where(T & 1, 500, T),
    ),
}


def run(body, **options):
    text = compile_cuda(PRELUDE + HELPERS + FRAME.format(body=body), "sm_90a")
    return simulate(text, [VALUES, np.zeros(512, np.float32)], grid=1, block=128, **options)


@pytest.mark.parametrize("name", FAULTY)
def test_faulty(name):
    body, rule = FAULTY[name]
    assert {each.rule for each in run(body).findings} == {rule}


@pytest.mark.parametrize("name", CORRECT)
def test_correct(name):
    body, expected = CORRECT[name]
    result = run(body)
    assert list(map(str, result.findings)) == []
    np.testing.assert_array_equal(result.buffers[1][:128], expected)


def test_a_deadlock_says_who_waits_for_what():
    result = run(ring(bytes=512))
    assert not result.finished
    assert "threads 0-63 at mbarrier.try_wait" in result.findings[0].message
    assert "full+0, which has all its arrivals and has 256 bytes too few" in result.findings[0].message


def test_two_causes_are_two_findings():
    body = "__shared__ int t[128]; s[T] = T; t[T] = T; out[T] = s[T ^ 64] + t[T ^ 32];"
    assert [each.rule for each in run(body).findings] == ["shared-race"] * 2


def test_an_unrolled_loop_is_one_cause():
    body = "for (int i = 0; i < 4; ++i) { s[T] = in[T + i]; __syncthreads(); out[T] += s[127 - T]; }"
    assert [each.rule for each in run(body).findings] == ["shared-race"]


def test_a_race_is_still_found_among_thousands_of_reads():
    reads = "for (int i = 0; i < 2500; ++i) x += ((volatile float*)s)[i ? (T * i + i / 512) % 512 : 999];"
    clear = "for (int i = T; i < 1024; i += 128) s[i] = 0; __syncthreads();"
    result = run(f"{clear} float x = 0; {reads} out[T] = x; if (T == 0) s[999] = 1;")
    assert [each.rule for each in result.findings] == ["shared-race"]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("while (*(volatile float*)out == 0);", "limit of 5000 steps"),
        ('asm volatile("{ .reg .b32 r; mov.u32 r, %pm0; }");', "%pm0"),
        ("out[T] = *(float*)malloc(4);", "a call of malloc"),
        ('asm volatile("{ .reg .b32 r; vadd.u32.u32.u32 r, 1, 2; }");', "vadd.u32.u32.u32: .* this instruction"),
    ],
)
def test_what_cannot_be_run_is_undecided_and_named(body, named):
    with pytest.raises(UndecidedError, match=named):
        run(body, max_steps=5000)
