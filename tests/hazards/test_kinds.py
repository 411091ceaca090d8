"""Kernels written to tell a fault from the correct code that looks most like it."""

import pytest

from tltoolkit import ptx
from tltoolkit.hazards import examine, find_hazards
from tltoolkit.hazards.demonstration import PRELUDE
from tltoolkit.toolchain.nvrtc import compile_cuda, standard_headers

HELPERS = """
__device__ __noinline__ void meet() { __syncthreads(); }
__device__ __noinline__ void put(float* to, float value) { *to = value; }
__device__ int opaque(int x) { asm volatile("mov.b32 %0, %0;" : "+r"(x)); return x; }
#define T threadIdx.x
#define COMMIT PTX("cp.async.commit_group");
#define PRODUCT(a, b) { float d[4] = {}; WGMMA_FENCE(d); WGMMA(d, a, b); WGMMA_COMMIT(); WGMMA_WAIT(d); out[T] = d[0]; }
#define NAMED(what) asm volatile(what ";" ::: "memory");
extern __shared__ __align__(1024) float pool[];
"""
HEADER = "__global__ void __launch_bounds__(256) k(const float4* in, float* out, int n)"
PIPELINE = """
if ({steps} > 0) COPY16(pool + 4 * T, in + T); COMMIT
_Pragma("unroll 1") for (int i = 0; i < {steps}; ++i) {{
  if (i + 1 < {steps}) COPY16(pool + 1024 * ((i + 1) % 3) + 4 * T, in + 256 * i + T);
  COMMIT PTX("cp.async.wait_group {open}"); __syncthreads();
  out[T] += pool[1024 * (i % 3) + 1023 - T]; __syncthreads();
}}
pool[T] = out[T]; __syncthreads(); out[T] = pool[255 - T];
"""
DRAIN = """
COPY16(pool + 4 * T, in + T); COMMIT
_Pragma("unroll 1") for (int i = 0; i < 100; ++i) {{
  COPY16(pool + 1024 * ((i + 1) % 3) + 4 * T, in + 256 * i + T);
  COMMIT PTX("cp.async.wait_group 1"); __syncthreads();
  out[T] += pool[1024 * (i % 3) + 1023 - T]; __syncthreads();
}}
out[T] += pool[1024 * {slot} + T];
"""
SPECIALISED = """
if (T < 128) {{ pool[T] = in[T].x; {producer} NAMED("bar.arrive 1, 256") }}
else {{ NAMED("bar.sync 1, 256") {consumer} PRODUCT(pool, pool) }}
"""
FENCE = 'PTX("fence.proxy.async");'
OWN_COPY = 'COPY16(pool + 4 * T, in + T); PTX("cp.async.wait_all"); {sync} out[T] = pool[4 * ({thread})];'
LDMATRIX = """pool[T] = n; {sync} unsigned r;
asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%0}}, [%1];" : "=r"(r) : "r"(SHARED(pool + 4 * (T & 7))));
out[T] = r;"""
LEFT_OVER = """
COPY16(pool + 4 * T, in + T); COMMIT int i = 0;
_Pragma("unroll 1") for (; i < n; ++i) {{
  COPY16(pool + 1024 * (~i & 1) + 4 * T, in + T); COMMIT PTX("cp.async.wait_group 1");
  out[T] += pool[1024 * (i & 1) + 4 * T];
}}
{wait} out[T] += pool[1024 * (i & 1) + 4 * T];
"""
SLOTS = """
pool[768 + T] = n; __syncthreads();
if (T) return;
int slot = 0;
for (int tile = 0; tile < 128 && pool[768 + tile] > 0; ++tile)
  for (int i = 0; i < n; ++i, ++slot) {{
    {wrap}
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 1024, [%2];"
        :: "r"(SHARED(pool + 256 * slot)), "l"(in), "r"(SHARED(pool + 2048)) : "memory");
    asm volatile("{{.reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W;}}"
        :: "r"(SHARED(pool + 2048)) : "memory");
  }}
"""
BOUNDED = """
pool[768 + T] = n; __syncthreads();
if (T == 0) _Pragma("unroll 4") for (int i = 0; i < min(n, {most}); ++i)
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 1024, [%2];"
      :: "r"(SHARED(pool + 256 * i)), "l"(in), "r"(SHARED(pool + 2048)) : "memory");
"""
TWICE = """
COPY16(pool + 2048 + 4 * T, in + T);
_Pragma("unroll 1") for (int i = 0; i < n; ++i) {{ out[T] += pool[1024 * ({slot}) + T]; __syncthreads(); }}
"""
VOTED = "for (int i = __popc(__ballot_sync(~0u, in[{index}].x > 0)); i; --i) meet(); out[T] = 1; __syncthreads();"
FLAGGED = """
asm volatile("{{.reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16;}}"
    :: "r"((int)(T < {threads} && n > 0)), "r"(SHARED(pool + 4 * T)), "l"(in) : "memory");
out[T] = pool[128 + T % 32];
"""
COUNTED = """
unsigned char head = 0, tail = 0;
auto fetch = [&] {{ COPY16(pool + 1024 * (head % 4) + 4 * T, in + T); COMMIT ++head; }};
for (int i = 0; i < {ahead}; ++i) fetch();
for (int i = 0; i < n; ++i) {{
  fetch();
  switch ((unsigned char)(head - opaque(tail) - {spare})) {{
    case 0: PTX("cp.async.wait_group 0"); break;
    case 1: PTX("cp.async.wait_group 1"); break;
    case 2: PTX("cp.async.wait_group 2"); break;
    default: PTX("cp.async.wait_group 3");
  }}
  __syncthreads(); out[T] += pool[1024 * (tail++ % 4) + 1023 - T]; __syncthreads();
}}
"""

KERNELS = {
    "a pipeline of unknown length": (PIPELINE.format(steps="n", open=1), None),
    "a long pipeline": (PIPELINE.format(steps=500, open=1), None),
    "a wait that leaves too much open": (PIPELINE.format(steps="n", open=2), "error async-wait"),
    "a landed slot after a long loop": (DRAIN.format(slot=0), None),
    "the last slot after a long loop": (DRAIN.format(slot=1), "error async-wait"),
    "a thread's own copy": (OWN_COPY.format(sync="", thread="T"), None),
    "a neighbour's copy": (OWN_COPY.format(sync="", thread="T ^ 1"), "error async-wait"),
    "a neighbour's copy after a warp sync": (OWN_COPY.format(sync="__syncwarp();", thread="T ^ 1"), None),
    "another warp's copy after a warp sync": (
        OWN_COPY.format(sync="__syncwarp();", thread="T ^ 32"),
        "error async-wait",
    ),
    "a copy read at an index from memory": (
        "COPY16(pool + 4 * T, in + T); out[T] = pool[(int)out[T] & 63];",
        "warning async-wait",
    ),
    "an index from memory beyond the copy": (
        "COPY16(pool + 4 * T, in + T); out[T] = pool[1024 + ((int)out[T] & 63)];",
        None,
    ),
    "a copy to global memory": ("COPY16(out + 4 * T, in + T);", "error address-space"),
    "a copy from shared memory": ("COPY16(pool + 4 * T, pool + 2048);", "error address-space"),
    "a write beside the operands": ("pool[1024 + T] = n; __syncthreads(); PRODUCT(pool, pool)", None),
    "a write in a called function": ("put(pool + T, n); __syncthreads(); PRODUCT(pool, pool)", "error proxy-fence"),
    "a fence before the write": (f"{FENCE} pool[T] = n; __syncthreads(); PRODUCT(pool, pool)", "error proxy-fence"),
    "a fence in one of the writers": (
        f"pool[T] = n; if (T == 0) {FENCE} __syncthreads(); PRODUCT(pool, pool)",
        "error proxy-fence",
    ),
    "a fence on one path": (
        f"pool[T] = n; if (n > 3) {FENCE} __syncthreads(); PRODUCT(pool, pool)",
        "warning proxy-fence",
    ),
    "a write and its fence on one condition": (
        f"if (n > 3) pool[T] = n; meet(); if (n >= 4) {{ {FENCE} out[0] = 1; }} meet(); PRODUCT(pool, pool)",
        None,
    ),
    "a copy and its read on a thread's condition": (
        "if (T < n) COPY16(pool + 4 * T, in + T); meet(); if (T < n) out[T] = pool[4 * T];",
        "error async-wait",
    ),
    "a write late in a loop": (
        "for (int i = 0; i < n; ++i) { PRODUCT(pool, pool) meet(); pool[T] = i; meet(); }",
        "error proxy-fence",
    ),
    "a producer that fences": (SPECIALISED.format(producer=FENCE, consumer=""), None),
    "a consumer that fences": (SPECIALISED.format(producer="", consumer=FENCE), None),
    "a producer and a consumer that do not": (SPECIALISED.format(producer="", consumer=""), "error proxy-fence"),
    "a barrier in a called function": ("if (T & 32) meet(); out[T] = 1; __syncthreads();", "error divergent-barrier"),
    "a barrier on the block's number": ("if (blockIdx.x & 1) meet(); out[T] = 1; __syncthreads();", None),
    "a barrier on a thread's data": (
        "if (out[T] > 0) meet(); out[T] = 1; __syncthreads();",
        "warning divergent-barrier",
    ),
    "a barrier in a loop that threads leave": (
        "for (int i = T; i < 300; i += 256) { meet(); out[i] = 0; } meet();",
        "error divergent-barrier",
    ),
    "a barrier in a loop that all leave at once": (
        "for (int i = T; i < 65536; i += 256) { meet(); out[i] = 0; } meet();",
        None,
    ),
    "warps that exit before a barrier": ("if (T >= 64) return; meet(); out[T] = 1;", None),
    "one barrier.sync from two places": (
        'if (T < 64) { out[T] = 1; NAMED("barrier.sync 0") } else { NAMED("barrier.sync 0;") out[T] = 2; }',
        None,
    ),
    "a count that fits": ('if (T < 64) NAMED("bar.sync 1, 64") meet();', None),
    "a count that is too high": ('if (T < 64) NAMED("bar.sync 1, 96") meet();', "error divergent-barrier"),
    "lanes that swap": ("pool[T] = n; if (T < 8) out[T] = pool[T ^ 1];", "error warp-sync"),
    "lanes that swap after a sync": ("pool[T] = n; __syncwarp(); if (T < 8) out[T] = pool[T ^ 1];", None),
    "lanes that meet in the arms of a branch": (
        "volatile float* v = pool; if (T & 1) v[T] = n; else out[T] = v[T + 1];",
        "error warp-sync",
    ),
    "arms that sync": (
        "volatile float* v = pool; if (T & 1) { v[T] = n; __syncwarp(); } else { __syncwarp(); out[T] = v[T + 1]; }",
        None,
    ),
    "a store and then ldmatrix": (LDMATRIX.format(sync=""), "error warp-sync"),
    "a store, a sync and ldmatrix": (LDMATRIX.format(sync="__syncwarp();"), None),
    "a gather from the copies of others": (OWN_COPY.format(sync="", thread="(int)out[T] & 63"), "warning async-wait"),
    "no wait after a loop of unknown length": (LEFT_OVER.format(wait=""), "warning async-wait"),
    "a wait after a loop of unknown length": (LEFT_OVER.format(wait='PTX("cp.async.wait_all");'), None),
    "memory reused after a loop whose last copies are skipped": (
        "if (n > 0) COPY16(pool + 4 * T, in); COMMIT"
        ' for (int i = 0; i < n; ++i) { PTX("cp.async.wait_group 0"); meet(); out[i] = pool[T]; }'
        "meet(); pool[T] = n; meet(); out[T] = pool[255 - T];",
        None,
    ),
    "a generic destination": (
        'asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((unsigned)(size_t)(pool + T)), "l"(in));',
        "error address-space",
    ),
    "a destination padded by its generic address": ("COPY16(pool + ((size_t)pool & 12) + 4 * T, in);", None),
    "a shared source converted to global": (
        "COPY16(pool + 4 * T, __cvta_generic_to_global(pool + 4 * T));",
        "error address-space",
    ),
    "a barrier.sync that others go past": (
        'if (T == 0) NAMED("barrier.sync 0") out[T] = 1;',
        "warning divergent-barrier",
    ),
    "a barrier of one warpgroup beside an elected lane": (
        'if (T == 128) out[0] = 1; else if (T < 128) { out[T] = 2; NAMED("bar.sync 1, 128") out[T + 1] = 3; }',
        None,
    ),
    "a counted barrier that one of its lanes skips": (
        'if (T == 5) out[0] = 1; else if (T < 128) { out[T] = 2; NAMED("bar.sync 1, 128") out[T + 1] = 3; }',
        "error divergent-barrier",
    ),
    "a counter that wraps too late": (SLOTS.format(wrap="if (slot == 4) slot = 0;"), "error proxy-fence"),
    "a minimum that is too high": (BOUNDED.format(most=8), "error proxy-fence"),
    "a loop that a minimum keeps within its slots": (BOUNDED.format(most=3), None),
    "a loop that is known elsewhere to run at most twice": (TWICE.format(slot="i"), None),
    "a ring that has a slot too many": (TWICE.format(slot="i % 3"), "error async-wait"),
    "a vote that is the same in every warp": (VOTED.format(index="T % 32"), None),
    "a vote of each warp's own": (VOTED.format(index="T"), "warning divergent-barrier"),
    "a guard that passes through a flag": (FLAGGED.format(threads=32), None),
    "a flag that lets too many threads copy": (FLAGGED.format(threads=64), "error async-wait"),
    "warps that look up their job": (
        'for (;;) { if (out[T / 32] > 0) { NAMED("barrier.sync 0") return; } NAMED("barrier.sync 1") }',
        None,
    ),
    "a wait whose count is worked out": (COUNTED.format(ahead=2, spare=1), None),
    "a wait whose count is worked out wrongly": (COUNTED.format(ahead=2, spare=0), "error async-wait"),
    "a broadcast in each of several warps": (
        "while (__shfl_sync(~0u, ((volatile int*)out)[T], 0)) meet(); out[T] = 1; __syncthreads();",
        "warning divergent-barrier",
    ),
    "a swizzle from a signed bit field": (
        'COPY16(pool + 4 * T, in + T); int x; asm("bfe.s32 %0, %1, 2, 1;" : "=r"(x) : "r"(T));'
        "out[T] = pool[1024 + (x & 16)];",
        None,
    ),
    "a tree with an unknown height": (
        "for (int s = n; s; s /= 2) { if (T < s) pool[T] += pool[T + s]; meet(); }",
        None,
    ),
}


def verdicts(body, header=HEADER, options=()):
    module = ptx.parse(compile_cuda(f"{PRELUDE}{HELPERS}{header} {{{body}}}", "sm_90a", options))
    return {f"{each.severity} {each.rule}" for each in find_hazards(module)}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name):
    body, expected = KERNELS[name]
    assert verdicts(body) == {expected} - {None}


def test_a_finding_gives_both_source_lines():
    source = "__global__ void k(int* o) {\n__shared__ int s[32];\ns[threadIdx.x] = *o;\n*o = s[31 - threadIdx.x];}"
    (finding,) = find_hazards(ptx.parse(compile_cuda(source, "sm_80", ["-lineinfo"])))
    assert [site.source.rpartition(":")[2] for site in finding.sites] == ["4", "3"]


def examined(body, **options):
    source = f"{PRELUDE}{HELPERS}{HEADER.replace('__launch_bounds__(256)', '')} {{{body}}}"
    result = examine(ptx.parse(compile_cuda(source, "sm_90")), **options)
    return [each.severity for each in result.findings], result.notes


def test_a_kernel_that_is_right_in_a_plausible_block_gets_a_note_until_the_block_is_known():
    body = "if (T < 64) __syncthreads(); out[0] = 1; __syncthreads();"
    found, (note,) = examined(body)
    assert not found and "has 64 threads" in note and "--block" in note
    assert [examined(body, usual_block=(each,)) for each in (128, 64)] == [(["error"], []), ([], [])]


@pytest.mark.parametrize(
    "evidence",
    ["if (T == 100) pool[0] = n;", "pool[T] = n; __syncthreads(); out[T] = pool[T ^ 64];"],
    ids=["code for a later thread", "a read of what a later thread writes"],
)
def test_a_block_that_the_kernel_was_not_written_for_excuses_nothing(evidence):
    assert examined(f"{evidence} if (T < 64) __syncthreads(); out[0] = 1; __syncthreads();") == (["warning"], [])


def test_a_guessed_row_width_causes_no_error():
    body = 'pool[16 * threadIdx.y + T / 2] = n; if (threadIdx.y == 0) NAMED("bar.sync 1, 32") out[T] = 1;'
    assert examined(body)[0] == []
    assert examined(body, usual_block=(16, 4))[0] == ["error"]


def test_a_broadcast_or_a_vote_is_the_same_in_a_block_of_one_warp():
    for test in ("__shfl_sync(~0u, flag, 0)", "__any_sync(~0u, flag)", "__reduce_add_sync(~0u, flag)"):
        body = f"volatile int& flag = ((int*)out)[T]; while ({test}) __syncthreads(); out[T] = 1; __syncthreads();"
        assert [examined(body, usual_block=(each,))[0] for each in (32, 64)] == [[], ["warning"]]


@pytest.mark.parametrize(
    ("wrap", "notes"),
    [
        ("if (slot == 3) slot = 0;", 0),
        ("slot %= 3;", 0),
        ("if (slot >= 3) slot -= 3;", 0),
        ("slot = (slot + blockIdx.x) % 3;", 1),
    ],
)
def test_slots_beside_a_table_are_followed_or_noted(wrap, notes):
    found, noted = examined(SLOTS.format(wrap=wrap), usual_block=(128,))
    assert (found, len(noted)) == ([], notes)


def test_a_count_that_cannot_be_followed_gets_a_note():
    menu = " ".join(f'case {each}: PTX("cp.async.wait_group {each}"); break;' for each in range(9))
    body = f"COPY16(pool + 4 * T, in); COMMIT switch (n) {{ {menu} }} out[T] = pool[4 * T];"
    found, (note,) = examined(body, usual_block=(64,))
    assert not found and "chosen at run time" in note


def test_cuda_pipeline():
    stages = 3
    source = f"""#include <cuda/pipeline>
    __global__ void k(const float* in, float* out, int n) {{
      __shared__ float s[{stages}][64];
      auto pipe = cuda::make_pipeline();
      auto fetch = [&](int i) {{
        pipe.producer_acquire();
        if (i < n) cuda::memcpy_async(&s[i % {stages}][threadIdx.x], in + i, cuda::aligned_size_t<4>(4), pipe);
        pipe.producer_commit();
      }};
      for (int i = 0; i < {stages - 1}; ++i) fetch(i);
      for (int i = 0; i < n; ++i) {{
        fetch(i + {stages - 1}); pipe.consumer_wait(); __syncthreads();
        out[threadIdx.x] += s[i % {stages}][63 - threadIdx.x];
        __syncthreads(); pipe.consumer_release();
      }}
    }}"""
    with standard_headers() as headers:
        listing = compile_cuda(source, "sm_80", [f"-I{headers}"])
    assert find_hazards(ptx.parse(listing)) == []
    without_barriers = find_hazards(ptx.parse(listing.replace("bar.sync", "pmevent")))
    assert {(each.severity, each.rule) for each in without_barriers} == {("error", "async-wait")}


WITHOUT_BOUNDS = {
    "half a warp": (
        "__shared__ volatile float s[2][16]; s[0][T] = n; s[1][T] = n; out[T] = s[0][T];",
        None,
    ),
    "a loop that strides by the block": (
        '__shared__ float s[256]; _Pragma("unroll 1") for (int i = T; i < 256; i += 64) { s[i] = n; meet(); }'
        "meet(); out[T] = s[n];",
        None,
    ),
    "rows of a tile that exchange copies": (
        '__shared__ float4 s[8][16]; COPY16(&s[threadIdx.y][T], in); PTX("cp.async.wait_all");'
        "out[T] = s[7 - threadIdx.y][T].x;",
        "warning async-wait",
    ),
    "narrow rows that keep apart": (
        "__shared__ volatile float s[8][16]; s[threadIdx.y][T] = n; s[threadIdx.y][T + 8] = n;"
        "out[T] = s[threadIdx.y][T];",
        None,
    ),
    "a read of what no smaller block would write": (
        "COPY16(pool + 4 * T, in + T); out[T] = pool[4 * (T + 32)];",
        "warning async-wait",
    ),
    "a fault among the last of 1024 threads": (
        "if (T >= 992) { pool[T - 992] = n; out[T] = pool[(T - 992) ^ 1]; }",
        "warning warp-sync",
    ),
    "a fault in a later layer": ("if (threadIdx.z == 2) { pool[T] = n; out[T] = pool[T ^ 1]; }", "warning warp-sync"),
    "rows that are read only to find the first thread": (
        "if (T >= 128) { pool[T] = n; out[T] = pool[T ^ 1]; } if (!(T | threadIdx.y)) pool[999] = 1;",
        "warning warp-sync",
    ),
    "a producer after two warpgroups": (
        'if (T >= 256) { pool[T - 256] = n; NAMED("bar.arrive 1, 384") }'
        'else { NAMED("bar.sync 1, 384") PRODUCT(pool, pool) }',
        "warning proxy-fence",
    ),
}


@pytest.mark.parametrize("name", WITHOUT_BOUNDS)
def test_the_block_is_inferred(name):
    body, expected = WITHOUT_BOUNDS[name]
    assert verdicts(body, HEADER.replace("__launch_bounds__(256)", "")) == {expected} - {None}


def test_a_debug_build_of_correct_code_gets_no_error():
    body = "pool[T] = n; if (sizeof n == 1) COPY16(out, in); PRODUCT(pool + 1024, pool + 1024)"
    assert verdicts(body, options=["-G"]) == {"warning wgmma-fence", "warning wgmma-wait"}
