"""Order, unset values and lifetimes. Each fault stands beside its nearest correct twin, as `<<faulty|correct>>`."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from support import cuda_kernel

from tltoolkit import Device, InputError, TensorMap, simulate
from tltoolkit.hazards.demonstration import PRELUDE

HELPERS = r"""
#define B blockIdx.x
#define SYNC __syncthreads();
#define ARRIVE(how) PTX("barrier.cluster.arrive" how); PTX("barrier.cluster.wait");
#define SET(how, place) asm volatile("st" how ".u32 [%0], 1;" :: "l"(place) : "memory");
#define GET(how, place) for (int v = 0; !v;) asm volatile("ld" how ".u32 %0, [%1];" : "=r"(v) : "l"(place) : "memory");
#define ON(text, at) asm volatile(text ";" :: "r"(at) : "memory");
#define INIT(count) if (T == 0) ON("mbarrier.init.shared.b64 [%0], " #count, SHARED(&bar))
#define AWAIT(how) ON("{ .reg .pred p; w: mbarrier.try_wait.parity" how ".shared.b64 p, [%0], 0; @!p bra w; } //", \
    SHARED(&bar))
#define PEER(pointer) (unsigned)(SHARED(pointer) ^ 1 << 24)
#define STORE(to, bytes) asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], " #bytes ";" \
    "cp.async.bulk.commit_group;" :: "l"(to), "r"(SHARED(s)) : "memory");
#define LOAD(from, bytes) { ON("mbarrier.arrive.expect_tx.shared.b64 _, [%0], " #bytes, SHARED(&bar)) \
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], " #bytes ", [%2];" \
    :: "r"(SHARED(s)), "l"(from), "r"(SHARED(&bar)) : "memory"); }
#define MMA(shape, d, a, b) asm volatile("mma.sync.aligned." shape \
    " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
    : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : "r"(a), "r"(a), "r"(b));
__device__ int* peer(int* pointer) { return (int*)__cluster_map_shared_rank(pointer, B % 2 ^ 1); }
__device__ int flag[2];
"""
DECLARATIONS = "__shared__ __align__(1024) int s[1024]; __shared__ int ready; __shared__ long long bar;"


class Twins(NamedTuple):
    body: str
    rule: str
    says: str = ""
    grid: int = 1
    block: int = 64
    cluster: int = 1
    severity: str = "error"


def handed_over(before, after, grid=2):
    """Thread 0 of the first block writes, and thread 32 of the last reads."""
    body = f"""if (B == 0 && T == 0) {{ out[0] = 7; {before} }}
    if (B == gridDim.x - 1 && T == 32) {{ {after} out[1] = out[in[0]]; }}"""
    return Twins(body, "global-race", grid=grid)


def in_shared(before, after, rule="shared-race"):
    body = f"""ready = 0; INIT(1) SYNC if (T == 0) {{ s[0] = 7; {before} }}
    if (T == 32) {{ {after} out[1] = s[in[0]]; }}"""
    return Twins(body, rule)


def in_cluster(body, rule, says=""):
    return Twins(body, rule, says, grid=2, cluster=2)


def unset(body, says="reaches global memory", **launch):
    return Twins(body, "uninitialised", says, **launch)


RELEASE, ACQUIRE = 'SET(".release.gpu", flag)', 'GET(".acquire.gpu", flag)'
RELAXED = 'SET(".relaxed.gpu", flag)'
LOCKED = "if (T % 32 == 0) {{ while (atomicCAS(flag, 0, 1)); {} out[0] += 1; {} atomicExch(flag, 0); }}"
LAST_BLOCK = """out[8 + 64 * B + T] = T; __threadfence(); {}
if (T == 0) ready = atomicInc((unsigned*)flag, 3) == 3; SYNC
if (ready) {{ {} if (T == 0) {{ out[0] = out[9] + out[73] + out[137]; flag[0] = 0; }} }}"""
GRID_BARRIER = (
    "SYNC goal += gridDim.x; "
    "if (T == 0) { __threadfence(); atomicAdd(flag, 1); while (*(volatile int*)flag < goal); __threadfence(); } SYNC"
)
FILLED = 's[T] = T; PTX("fence.proxy.async"); SYNC'
REMOTE_ARRIVE = 'ON("mbarrier.arrive{}.shared::cluster.b64 _, [%0]", PEER(&bar))'
ORDER = {
    "a flag with no release": handed_over('SET(".<<relaxed|release>>.gpu", flag)', ACQUIRE),
    "a flag with no acquire": handed_over(RELEASE, 'GET(".<<relaxed|acquire>>.gpu", flag)'),
    "a fence after the flag": handed_over(f"<<|__threadfence();>> {RELAXED} __threadfence();", ACQUIRE),
    "a fence before the poll": handed_over(RELEASE, '__threadfence(); GET(".volatile", flag) <<|__threadfence();>>'),
    "a write after the fence": handed_over(f"__threadfence(); <<out[in[0]] = 8;|>> {RELAXED}", ACQUIRE),
    "an acquire fence for a release": handed_over(f'PTX("fence.<<acquire|release>>.gpu"); {RELAXED}', ACQUIRE),
    "a narrow fence": handed_over(f'PTX("fence.acq_rel.<<cluster|sys>>"); {RELAXED}', ACQUIRE),
    "a narrow acquire": handed_over(RELEASE, 'GET(".acquire.<<cta|gpu>>", flag)'),
    "a block's scope": handed_over('SET(".<<relaxed|release>>.cta", flag)', 'GET(".acquire.cta", flag)', grid=1),
    "another flag": handed_over(f'SET(".release.gpu", flag + <<1|0>>) {RELAXED}', ACQUIRE),
    "a reduction that observes nothing": handed_over(
        RELEASE, "while (!__ldcv(in + 1)); <<atomicAdd(flag, 2);|while (!atomicAdd(flag, 0));>> __threadfence();"
    ),
    "a relay that does not acquire": Twins(
        f"""if (T == 0 && B == 0) {{ out[0] = 7; {RELEASE} }}
        if (T == 0 && B == 1) {{ GET(".<<relaxed|acquire>>.gpu", flag) SET(".release.gpu", flag + 1) }}
        if (T == 0 && B == 2) {{ GET(".acquire.gpu", flag + 1) out[1] = out[0]; }}""",
        "global-race",
        grid=3,
    ),
    "a flag for other lanes": Twins(
        f"""if (B == 0) {{ out[T] = 7; __threadfence(); <<|__syncwarp();>> if (T == 0) {RELAXED} }}
        else {{ {ACQUIRE} out[32 + T] = out[T]; }}""",
        "global-race",
        grid=2,
        block=32,
    ),
    "a lock with no release": Twins(LOCKED.format("__threadfence();", "<<|__threadfence();>>"), "global-race", grid=9),
    "a lock with no acquire": Twins(LOCKED.format("<<|__threadfence();>>", "__threadfence();"), "global-race", grid=9),
    "a last block counted too soon": Twins(LAST_BLOCK.format("<<|SYNC>>", "__threadfence();"), "global-race", grid=4),
    "a last block that does not acquire": Twins(
        LAST_BLOCK.format("SYNC", "<<|__threadfence();>>"), "global-race", "cache", grid=4, severity="warning"
    ),
    "a wait for too few blocks": Twins(
        """if (T == 0) { out[8 + B] = 1; __threadfence(); atomicAdd(flag, 1); }
        if (T == 0 && B == 0) { while (*(volatile int*)flag < <<3|4>>); __threadfence();
            out[0] = out[9] + out[10] + out[11] + flag[0] * <<0|1>>; }""",
        "global-race",
        grid=4,
    ),
    "one grid barrier where two are needed": Twins(
        f"""int goal = 0; for (int i = 0; i < 3; ++i) {{ out[64 * B + T] = i; {GRID_BARRIER}
        out[256 + 64 * B + T] += out[64 * (B ^ 1) + T]; <<|{GRID_BARRIER}>> }}""",
        "global-race",
        grid=2,
    ),
    "a ring that lets its producer run too far": Twins(
        """volatile int* v = flag; for (int i = 0; i < 12 && T == 0; ++i) {
        if (B == 0) { while (i - v[1] >= <<5|4>>); __threadfence(); out[1 + i % 4] = i; }
        else { while (v[0] <= i); __threadfence(); out[0] += out[1 + i % 4]; }
        __threadfence(); v[B] = i + 1; }""",
        "global-race",
        grid=2,
    ),
    "a count that is published too soon": Twins(
        """volatile int* v = &ready; *v = 0; SYNC for (int i = 0; i < 4; ++i) {
        if (T == 0) { s[i] = i; __threadfence_block(); *v = i + 1; }
        if (T == 32) { while (*v < i + <<0|1>>); __threadfence_block(); out[i] = s[i]; } }""",
        "shared-race",
    ),
    "a lock that is tested and then set": Twins(
        """volatile int* v = flag; if (T == 0) { <<while (*v); *v = 1;|while (atomicCAS(flag, 0, 1));>>
        __threadfence(); out[0] += 1; __threadfence(); *v = 0; }""",
        "global-race",
        grid=2,
    ),
    "lanes that take turns at one counter": Twins(
        """out[8 + T] = 1; <<|__threadfence();>>
        if (atomicAdd(flag, 1) == 1) { __threadfence(); out[0] = out[8 + in[0]] + out[8 + in[1]]; }""",
        "global-race",
        block=2,
    ),
    "flags of one byte": handed_over(
        "((volatile char*)flag)[<<0|2>>] = 1; __threadfence(); ((volatile char*)flag)[<<1|0>>] = 1;",
        "while (!*(volatile char*)flag); __threadfence();",
    ),
    "a volatile flag in shared memory": in_shared(
        '__threadfence_block(); SET(".volatile", &ready)', 'GET(".volatile", &ready) <<|__threadfence_block();>>'
    ),
    "a fence only for mbarriers": in_shared(
        'PTX("fence.<<mbarrier_init.release|acq_rel>>.cluster"); atomicExch(&ready, 1);',
        'GET(".acquire.cta", &ready)',
    ),
    "a relaxed arrival": in_shared(
        '<<|__threadfence_block();>> ON("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0]", SHARED(&bar))',
        'AWAIT("")',
        "mbarrier",
    ),
    "a relaxed wait": in_shared(
        'ON("mbarrier.arrive.shared.b64 _, [%0]", SHARED(&bar))',
        'AWAIT(".relaxed.cta") <<|__threadfence_block();>>',
        "mbarrier",
    ),
    "a relaxed cluster barrier": in_cluster(
        's[T] = T; <<|PTX("fence.acq_rel.cluster");>> ARRIVE(".relaxed") out[64 * B + T] = peer(s)[T]; ARRIVE("")',
        "shared-race",
    ),
    "a relaxed barrier after an init": in_cluster(
        f"""INIT(64) <<|PTX("fence.mbarrier_init.release.cluster");>> ARRIVE(".relaxed")
        {REMOTE_ARRIVE.format("")} AWAIT("")""",
        "mbarrier",
    ),
    "data behind a remote arrival of the default scope": in_cluster(
        f"""INIT(64) ARRIVE("") peer(s)[T] = T; {REMOTE_ARRIVE.format("<<|.release.cluster>>")}
        AWAIT(".acquire.cluster") out[64 * B + T] = s[T];""",
        "mbarrier",
    ),
    "a stage released by a relaxed remote arrival": in_cluster(
        f"""INIT(64) s[T] = T; ARRIVE("") out[64 * B + T] = s[63 - T]; {REMOTE_ARRIVE.format("<<.relaxed.cluster|>>")}
        AWAIT("") peer(s)[T] = 0; ARRIVE("")""",
        "mbarrier",
    ),
    "atomics of a block's scope on a peer": in_cluster(
        'ready = 0; ARRIVE("") <<atomicAdd_block|atomicAdd>>(B ? peer(&ready) : &ready, 1); ARRIVE("")', "shared-race"
    ),
}
GLOBAL = {
    "two values from two blocks": Twins("out[T] = T + <<B|1>>;", "global-race", "of block 0,0,0", grid=2),
    "two values from two lanes": Twins("out[T / 2] = T <<|/ 2>>;", "global-race", block=32),
    "one byte of a neighbour's word": Twins(
        "if (B == 0) out[T] = -1; else ((char*)out)[<<255|256>> + T] = 5;", "global-race", "argument 1+255", grid=2
    ),
    "a read of what a later block writes": Twins(
        "out[64 * B + T] = out[64 * B + T + <<64|0>>] + 1;", "global-race", grid=3
    ),
    "an overwrite after one of many reads": Twins(
        "out[64 + T] = out[0]; <<|SYNC>> if (T == 63) out[in[0]] = 1;", "global-race"
    ),
    "a sum with no atomic": Twins("if (T == 0) <<out[0] += 1|atomicAdd(out, 1)>>;", "global-race", grid=8),
    "atomics of a block's scope": Twins("atomicAdd_block(out + <<0|B>>, 1);", "global-race", grid=2),
    "atomics beside the store that clears them": Twins(
        "if (T == 0) out[0] = 5; <<|SYNC>> atomicAdd(out, 1);", "global-race"
    ),
    "a spare thread's load that is used": Twins(
        """int x; asm volatile("ld.global.u32 %0, [%1];" : "=r"(x) : "l"(out + T % 32));
        if (T < <<64|32>>) out[T] = x + 1;""",
        "global-race",
    ),
    "a copy's source overwritten": Twins(
        'COPY16(s + 4 * T, out + 4 * T); <<|PTX("cp.async.wait_all");>> out[4 * T] = 1; PTX("cp.async.wait_all");',
        "global-race",
        "cp.async",
    ),
    "a bulk load's source overwritten": Twins(
        'INIT(1) SYNC if (T == 0) LOAD(out, 256) <<SYNC|AWAIT("")>> out[T] = 1; AWAIT("")', "global-race"
    ),
    "a bulk store read back": Twins(
        f'{FILLED} if (T == 0) {{ STORE(out, 256) PTX("cp.async.bulk.wait_group<<.read|>> 0"); '
        f"}} SYNC out[64 + T] = out[T];",
        "global-race",
    ),
    "bulk stores that overlap": Twins(
        f'{FILLED} if (T == 0) {{ STORE(out + B * <<60|64>>, 256) PTX("cp.async.bulk.wait_group 0"); }}',
        "global-race",
        grid=2,
    ),
    "a bulk load of an unfenced write": Twins(
        'INIT(1) out[T] = 1; PTX("fence.proxy.async.<<shared::cta|global>>"); '
        'SYNC if (T == 0) LOAD(out, 256) AWAIT("")',
        "proxy-fence",
        severity="warning",
    ),
    "a read-only load of a write": Twins(
        "out[T] = 1; SYNC out[64 + T] = <<__ldg|__ldcg>>(out + 63 - T);", "global-race", "read-only", severity="warning"
    ),
    "a store beside the warp that waits for earlier launches": Twins(
        'if (T < 32) PTX("griddepcontrol.wait"); <<|SYNC>> out[T] = 1;', "global-race", "griddep", severity="warning"
    ),
}
HALVES = "((short*)s)[2 * T] = T; SYNC unsigned x = ((volatile int*)s)[T];"
UNSET = {
    "under a maximum": unset("if (T < <<63|64>>) s[T] = T; SYNC out[T] = max(s[63 - T], 100);", "s+252"),
    "in a frame": unset(
        "volatile int a[8]; for (int i = <<1|0>>; i < 8; ++i) a[i] = i; out[T] = a[T % 8] + 1;", "local"
    ),
    "as an address": unset("<<|s[T] = 0;>> SYNC out[T] = in[s[T] & 7];", "an address"),
    "in a branch": unset("<<|s[T] = 0;>> SYNC if (s[T] > 0) out[T] = 1;", "a branch"),
    "a copy as the result": unset("<<|s[T] = 0;>> SYNC out[T] = s[T];", "copies", severity="warning"),
    "the upper half of a word": unset(f"{HALVES} out[T] = x <</|%>> 65536 + 1;"),
    "the bytes that a permute picks": unset(f"{HALVES} out[T] = __byte_perm(x, 0, 0x44<<21|10>>) + 1;"),
    "through a second array": unset("<<|s[T] = 0;>> SYNC s[64 + T] = s[T] + 1; SYNC out[T] = s[127 - T];", "s+0"),
    "through a shuffle": unset(
        "if (T % 2) s[T] = 1; SYNC out[T] = 1 + __shfl_sync(~0u, ((volatile int*)s)[T], <<2|3>>);"
    ),
    "through a vote": unset(
        "if (T % 2) s[T] = 1; SYNC out[T] = __ballot_sync(~0u, ((volatile int*)s)[T] > 0) & <<1|2>>;"
    ),
    "under atomics": unset("<<|ready = 0;>> SYNC atomicAdd(&ready, 1); SYNC out[T] = ready;", "ready+0"),
    "under the bits that an atomic leaves": unset("atomicAnd(&ready, ~3); SYNC out[T] = ready & <<7|3>>;"),
    "through a bulk store": unset(
        f's[64 + T] = <<s[128] +|>> 1; {FILLED} if (T == 0) {{ STORE(out, 512) PTX("cp.async.bulk.wait_group 0"); }}'
    ),
    "in a row of a product": unset(
        """if (T >= 4) s[T] = 0; SYNC int d[4] = {}; MMA("m16n8k8.row.col.f32.f16.f16.f32", d, s[T], 0)
        if (T >= <<3|4>>) out[T] = d[0];""",
        block=32,
    ),
    "in a product of integers": unset(
        'int d[4] = {}; MMA("m16n8k16.row.col.s32.s8.s8.s32", d, <<1|0>>, ((volatile int*)s)[T]) out[T] = d[0];',
        block=32,
    ),
    "in a column of a wgmma": unset(
        """for (int i = T; i < 1024; i += 128) if (i != 516) s[i] = 0; PTX("fence.proxy.async"); SYNC
        float d[4] = {}; WGMMA_FENCE(d); WGMMA(d, s, s + 512); WGMMA_COMMIT(); WGMMA_WAIT(d);
        out[T] = d[<<1|0>>];""",
        block=128,
    ),
    "handed to another block": unset(
        f"""if (B == 0) {{ out[64 + T] = s[T] + 1; SYNC if (T == 0) {RELEASE} }}
        else {{ {ACQUIRE} int x = ((volatile int*)out)[64 + T]; out[64 + T] = T < in[<<1|0>>] ? x : 0; }}""",
        grid=2,
    ),
    "left where another block has read it": unset(
        f"""if (B == 0) {{ <<|s[T] = 0;>> SYNC out[T] = s[T] + 1; SYNC if (T == 0) {RELEASE} }}
        else {{ {ACQUIRE} ((volatile int*)s)[T] = out[T]; }}""",
        "only hands it",
        grid=2,
        severity="warning",
    ),
    "in a product of bytes": unset(f"{HALVES} out[T] = __dp4a(x, (unsigned)in[1] <<* 65536|>>, 0u);"),
    "in a wide product": unset("out[T] = (long long)((volatile int*)s)[T] * in[<<1|0>>] / 5;"),
    "a lane outside the mask": Twins(
        "if (T < 8) { int x = 1; for (int d = <<8|4>>; d; d /= 2) x += __shfl_down_sync(0xff, x, d); "
        "if (T == 0) out[0] = x; }",
        "bad-mask",
        "outside its mask",
    ),
}
LIFETIMES = {
    "a store before the peer starts": in_cluster(
        '<<|ARRIVE(".relaxed")>> peer(s)[T] = 1; ARRIVE("")', "cluster-lifetime", "started"
    ),
    "a read after the peer exits": in_cluster(
        's[T] = T; ARRIVE("") out[64 * B + T] = peer(s)[T]; <<|ARRIVE(".relaxed")>>', "cluster-lifetime", "exiting"
    ),
    "an arrival that nobody waits for": in_cluster(
        f'INIT(64) ARRIVE("") {REMOTE_ARRIVE.format("")} <<|AWAIT("")>>', "cluster-lifetime", "exiting"
    ),
    "an exit under a bulk store": Twins(
        f'{FILLED} if (T == 0) {{ STORE(out, 256) PTX("cp.async.bulk.wait_group.read <<1|0>>"); }}',
        "cluster-lifetime",
        "still reads",
    ),
}
CASES = ORDER | GLOBAL | UNSET | LIFETIMES


def compiled(body):
    return cuda_kernel("const int* in, int* out", DECLARATIONS + body, PRELUDE + HELPERS)


def run(body, grid=1, block=64, **options):
    buffers = [np.arange(1024, dtype=np.int32), np.zeros(1024, np.int32)]
    return simulate(compiled(body), buffers, grid=grid, block=block, **options)


@pytest.mark.parametrize("name", CASES)
def test_a_fault_and_its_correct_twin(name):
    case = CASES[name]
    faulty, correct = (
        run(re.sub(r"<<(.*?)\|(.*?)>>", side, case.body), case.grid, case.block, cluster=case.cluster)
        for side in (r"\1", r"\2")
    )
    assert list(map(str, correct.findings)) == [] and correct.finished
    assert {(each.severity, each.rule) for each in faulty.findings} == {(case.severity, case.rule)}
    assert case.says in faulty.findings[0].message


def test_launches_are_ordered():
    device, out, text = Device(), np.zeros(128, np.int32), compiled("out[64 * (B ^ in[0]) + T] += 1;")
    runs = [device.launch(text, [np.array([flip], np.int32), out], grid=2, block=64) for flip in (0, 1)]
    assert [each.findings for each in runs] == [[], []] and set(out) == {2}


def test_dropped_reads_are_no_doubt_behind_a_barrier_of_their_block():
    """Millions of gathers from one table are more than the detector keeps."""
    body = """int sum = 0; for (int i = 0; i < 9000; ++i) sum += out[(T * T + 37 * i) % 1024];
    {} out[T] = sum + 1;"""
    assert run(body.format("SYNC"), block=256).findings == []
    assert {each.rule for each in run(body.format(""), block=256).findings} == {"global-race"}


def test_a_race_is_found_after_old_accesses_have_been_collected():
    """Over a million accesses by single threads, each to a word of its own."""
    body = """for (int i = 0; i < 1 << 14; ++i) { if (T == 0) out[B << 14 | i] = 1; __syncwarp(); }
    if (B == 71 && T == 0) out[in[0]] = 2;"""
    buffers = [np.array([12345], np.int32), np.zeros(72 << 14, np.int32)]
    (finding,) = simulate(compiled(body), buffers, grid=72, block=2).findings
    assert "writes argument 1+49380, which thread 0" in finding.message


USE_MAP = """asm volatile("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes "
"[%0], [%1, {0}], [%2];" :: "r"(SHARED(s)), "l"(map), "r"(SHARED(&bar)) : "memory");
ON("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 64", SHARED(&bar))"""
EDIT_MAP = 'asm volatile("tensormap.replace.tile.global_dim.global.b1024.b32 [%0], 0, 32;" :: "l"(map) : "memory");'
RELEASE_MAP = 'PTX("fence.proxy.tensormap::generic.release.gpu");'
ACQUIRE_MAP = 'asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(map) : "memory");'
WAIT_FOR_MAP = 'PTX("cp.async.bulk.commit_group"); PTX("cp.async.bulk.wait_group.read 0");'


@pytest.mark.parametrize(
    ("steps", "rules"),
    [
        ([EDIT_MAP, RELEASE_MAP, ACQUIRE_MAP, USE_MAP], []),
        ([EDIT_MAP, ACQUIRE_MAP, USE_MAP], ["proxy-fence"]),
        ([EDIT_MAP, RELEASE_MAP, USE_MAP], ["proxy-fence"]),
        ([ACQUIRE_MAP, EDIT_MAP, RELEASE_MAP, USE_MAP], ["proxy-fence"]),
        ([USE_MAP, EDIT_MAP], ["global-race"]),
        ([USE_MAP, 'AWAIT("")', EDIT_MAP], []),
        ([USE_MAP, WAIT_FOR_MAP, EDIT_MAP], []),
    ],
    ids=range(7),
)
def test_a_tensor_map_that_the_kernel_edits(steps, rules):
    text = cuda_kernel("void* map", f'{DECLARATIONS} INIT(1) {" ".join(steps)} AWAIT("")', PRELUDE + HELPERS)
    result = simulate(text, [TensorMap(np.zeros(64, np.int32), [16])], grid=1, block=1)
    assert [each.rule for each in result.findings] == rules


def test_further_schedules_leave_no_trace(capsys):
    result = run('if (atomicAdd(out, 1) == 0) printf("%d,%d", B, T);', grid=3)
    assert result.buffers[1][0] == 192 and capsys.readouterr().out == "0,0"
    assert str(result.schedules) == "6 schedules"


def test_the_seed_chooses_the_order():
    def first(seed):
        return run("if (atomicAdd(out, 1) == 0) out[1] = 1000 * B + T;", 3, 96, schedules=1, seed=seed).buffers[1][1]

    assert [first(seed) for seed in range(5)] == [0, 2064, 0, 2032, 64]


def test_a_block_that_counts_on_being_last_is_found_in_reverse():
    body = "if (T == 0) { int seen = atomicAdd(flag, 1); if (B == 3 && seen < 3) __trap(); }"
    assert run(body, grid=4, schedules=1).findings == []
    assert [each.rule for each in run(body, grid=4).findings] == ["assertion"]


def test_what_the_budget_cut_short_is_said():
    result = run("for (int i = 0; i < 100000; ++i) atomicAdd(out + T, 1);")
    assert "only as far as the budget went" in str(result.schedules) and set(result.buffers[1][:64]) == {100000}
    assert str(run("out[T] = 1;").schedules) == "1 schedule, as no other could differ"


@pytest.mark.parametrize("options", [{"schedules": 0}, {"schedules": 1.5}, {"seed": -1}, {"seed": "1"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match="must be a whole number"):
        run("", **options)
