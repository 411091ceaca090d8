"""Each program is TVMScript in shorthand, in which FENCE or WIDE_FENCE marks where the pass must put one."""

import textwrap

import pytest
import tvm
import tvm_ffi
from tvm.script import tirx as T
from tvm_support import script

import tltoolkit
from tltoolkit import ptx
from tltoolkit.mre.building import build_case
from tltoolkit.mre.cases import expand
from tltoolkit.stages import pipeline

SPARSE = r"""
__device__ void sparse(unsigned long long a, unsigned long long b) {  // not fence.proxy.async
  asm volatile("wgmma.mma_async.sp.sync.aligned"
               ".m64n8k32.f32.f16.f16 {}, %0, %1;\n" :: "l"(a), "l"(b));
}"""
MIXED = '__device__ void f(float* p) { float v; asm("ld.global.f32 %0, [0];" : "=f"(v)); p[threadIdx.x] = v; }'
SHORTHAND = {
    "DESC": 'T.cast(T.cuda.cvta_generic_to_shared(S.ptr_to([0])), "uint64")',
    "store": "S[tx] = G[tx]",
    "store_side": "Side[tx] = G[tx]",
    "stmatrix": 'T.ptx["stmatrix.sync.aligned.m8n8.x1.shared.b16"](S.ptr_to([tx]), T.uint32(0))',
    "read": "G[tx] = S[tx]",
    "sync": "T.cuda.cta_sync()",
    "fence": 'T.ptx["fence.proxy.async.shared::cta"]()',
    "wide_fence": 'T.ptx["fence.proxy.async.shared::cluster"]()',
    "cluster_sync": "T.cuda.cluster_sync()",
    "mapa": 'P = T.alloc_local((1,), "uint64"); T.ptx.mapa.u64(P[0], S.ptr_to([0]), T.uint32(1))',
    "wgmma": 'T.ptx["wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"](D[0], D[1], D[2], D[3], DESC, DESC, True, 1, 1, 0, 0)',  # noqa: E501
    "bulk_store": 'T.ptx["cp.async.bulk.global.shared::cta.bulk_group"](G.ptr_to([0]), S.ptr_to([0]), T.uint32(16))',
    "bulk_load": 'T.ptx["cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"](S.ptr_to([0]), G.ptr_to([0]), T.uint32(16), Bar.ptr_to([0]))',  # noqa: E501
    "copy": 'T.ptx["cp.async.cg.shared.global"](S.ptr_to([tx * 4]), G.ptr_to([tx * 4]), 16)',
    "commit": 'T.ptx["cp.async.commit_group"]()',
    "wait0": 'T.ptx["cp.async.wait_group"](0)',
    "wait1": 'T.ptx["cp.async.wait_group"](1)',
    "wait_all": 'T.ptx["cp.async.wait_all"]()',
    "init": 'T.ptx["mbarrier.init.shared.b64"](Bar.ptr_to([0]), T.uint32(1))',
    "arrive": 'T.ptx["mbarrier.arrive.shared.b64"](Bar.ptr_to([0]))',
    "await": "T.cuda.mbarrier_wait(Bar.ptr_to([0]), 0)",
}
TEMPLATE = """
@T.prim_func
def main(G: T.Buffer((1024,), "float32"), n: T.int32):
    T.device_entry()
    bx = T.cta_id([1])
    tx = T.thread_id([256])
    S = T.alloc_buffer((1024,), "float32", scope="shared")
    Side = T.alloc_buffer((1024,), "float32", scope="shared")
    Bar = T.alloc_buffer((1,), "uint64", scope="shared")
    D = T.alloc_local((4,), "float32")
"""
WGMMA_ON = SHORTHAND["wgmma"].replace("DESC", "{0}").format

MARKS = ("FENCE", "WIDE_FENCE")

PROGRAMS = {
    "store, then wgmma": "store; FENCE; sync; wgmma",
    "no barrier": "store; FENCE; bulk_store",
    "stmatrix": "stmatrix; FENCE; sync; bulk_store",
    "TMA overwrites a store": "store; FENCE; sync; bulk_load",
    "atomic": "T.cuda.atomic_add(S.ptr_to([0]), G[0]); FENCE; sync; wgmma",
    "two stores share a fence": "store; stmatrix; FENCE; sync; wgmma; wgmma",
    "a store between two wgmma": "store; FENCE; sync; wgmma; sync; store; FENCE; sync; wgmma",
    "sparse wgmma": 'store; FENCE; sync; T.cuda.func_call("sparse", DESC, DESC, source_code=SPARSE)',
    "reads alone": "read; sync; wgmma",
    "only TMA wrote": "init; sync; bulk_load; await; wgmma",
    "another array": "store_side; sync; bulk_load; await; wgmma",
    "a store after the last access": "wgmma; sync; store; sync",
    "existing fence": "store; fence; sync; wgmma",
    "existing fence, other order": "store; sync\nif tx == 0:\n    fence; bulk_store",
    "a fence for global memory only": 'store; T.ptx["fence.proxy.async.global"](); FENCE; sync; wgmma',
    "a fence that some threads skip": "store\nif tx == 0:\n    fence\nFENCE; sync; wgmma",
    "a store after the fence": "store; fence; store; FENCE; sync; wgmma",
    "cp.async": "copy; commit; wait0; FENCE; sync; wgmma",
    "cp.async, wait_all": "copy; wait_all; FENCE; sync; wgmma",
    "cp.async, fenced too early": "copy; commit; fence; wait0; FENCE; sync; wgmma",
    "cp.async, a wait that leaves it pending": "copy; commit; wait1; sync; wait0; FENCE; sync; wgmma",
    "cp.async pipeline": "copy; commit\nfor k in range(8):\n    copy; commit; wait1; FENCE; sync; wgmma; sync",
    "cp.async signals an mbarrier": (
        'copy; T.ptx["cp.async.mbarrier.arrive.noinc.shared.b64"](Bar.ptr_to([0])); await; FENCE; wgmma'
    ),
    "extern is not asynchronous": 'store; sync; T.call_extern("int32", "f", S.data)',
    "extern without shared memory": 'T.call_extern("int32", "f", G.data, S[0]); sync; wgmma',
    "extern with shared memory": 'T.call_extern("int32", "f", S.ptr_to([4])); FENCE; sync; wgmma',
    "extern with a read-only pointer": 'T.call_extern("int32", "f", S.access_ptr("r")); sync; wgmma',
    "extern with a bound pointer": 'p: T.let = S.ptr_to([4]); T.call_extern("int32", "f", p); FENCE; sync; wgmma',
    "a view": 'V = T.decl_buffer((1024,), "int32", data=S.data, scope="shared"); V[tx] = 1; FENCE; sync; wgmma',
    "descriptor in a variable": f"d: T.uint64 = DESC; store; FENCE; sync; {WGMMA_ON('d')}",
    "descriptor of another array": f"d: T.uint64 = DESC; store_side; sync; {WGMMA_ON('d')}",
    "untraceable descriptor": f"store_side; FENCE; sync; {WGMMA_ON('T.uint64(64)')}",
    "store in a branch": "if tx < 32:\n    store\nFENCE; sync; wgmma",
    "access in a branch": "store; FENCE\nif n > 0:\n    sync; wgmma",
    "exclusive branches": "if n > 0:\n    store; sync\nelse:\n    sync; wgmma",
    "store loop": "for i in range(4):\n    store\nFENCE; sync; wgmma",
    "write outside the loop": "store; FENCE\nfor k in range(n):\n    sync; wgmma",
    "write inside the loop": "for k in range(4):\n    store; FENCE; sync; wgmma; sync",
    "back edge": "for k in range(4):\n    sync; wgmma; sync; store; FENCE",
    "back edge of a while": "while G[0] > 0:\n    wgmma; store; FENCE; sync",
    "a single trip has no back edge": "for k in range(1):\n    wgmma; store; sync",
    "the loop's fence serves an earlier store": "store\nfor k in range(4):\n    store; FENCE; sync; wgmma",
    "a loop that may not run": "store; FENCE\nfor k in range(n):\n    fence; sync\nsync; wgmma",
    "continue": "for k in range(4):\n    sync; wgmma; store; FENCE\n    if n > k:\n        continue\n    read",
    "break from a store loop": "for k in range(4):\n    store\n    if n > k:\n        break\nFENCE; sync; wgmma",
    "producer and consumer": "if tx < 128:\n    await; wgmma\nelse:\n    store; FENCE; arrive",
    "roles that meet at the block's barrier": "if tx < 128:\n    store; FENCE; sync\nelse:\n    sync; wgmma",
    "a helper with assembly and a store": 'T.cuda.func_call("f", S.data, source_code=MIXED); FENCE; sync; wgmma',
    "consumer written first": "if tx < 128:\n    await; wgmma\nif tx >= 128:\n    store; FENCE; arrive",
}


def address(buffer):
    return f'T.reinterpret("uint64", {buffer}.ptr_to([0]))'


def pointer(value):
    return f'T.reinterpret(T.handle("float32", "global").ty, {value})'


def store_at(value):
    """Through a view that says it is global, as views do by default."""
    return f'p: T.let = {pointer(value)}; V = T.decl_buffer((1024,), "float32", p); V[tx] = G[tx]'


def bulk_store_from(value):
    return SHORTHAND["bulk_store"].replace("S.ptr_to([0])", pointer(value))


S, SIDE, G = map(address, ("S", "Side", "G"))
LOADED = 'T.reinterpret("uint64", G.vload(0, "float32x2"))'
SLOT = 'P = T.alloc_local((2,), "uint64")'
BY_REFERENCE = "__device__ void f(unsigned long long& to, unsigned long long from) { to = from;}"
TO_SHARED = {
    "reinterpret": store_at("S.ptr_to([0])"),
    "an integer and back": store_at(f"({S} + T.uint64(15) & T.uint64(2**48 - 16)) + T.cast(n, 'uint64')"),
    "a byte offset": store_at("T.handle_add_byte_offset(S.data, 16)"),
    "bindings": f"a: T.let = {S}; b: T.let = a + T.uint64(4); {store_at('b')}",
    "a view of a view": store_at(S).replace("V[tx]", 'W = T.decl_buffer((32, 32), "float32", V.data); W[0, tx]'),
    "a variable": f"a: T.uint64 = {G}\nif n > 0:\n    a = {S}\n{store_at('a')}",
    "a viewed variable": f"{SLOT}; P[0] = {G}; Q = P.view('int64'); Q[0] = T.cast({S}, 'int64'); {store_at('P[0]')}",
    "a table in shared memory": f"Bar[0] = {S}; {store_at('Bar[0]')}",
    "select": store_at(f"T.Select(n > 0, {G}, {S})"),
    "select of an unknown": store_at(f"T.if_then_else(n > 0, {SIDE}, {LOADED})"),
    "cvta and back": f"{SLOT}; T.ptx.cvta.to.shared.u64(P[0], S.ptr_to([0])); T.ptx.cvta.shared.u64(P[1], P[0]); "
    + store_at("P[1]"),
    "loaded": store_at(LOADED),
    "loaded by an instruction": f"{SLOT}; P[0] = {G}; T.ptx.ld.shared.u64(P[0], Bar.ptr_to([0])); {store_at('P[0]')}",
    "a number": store_at("T.cast(n, 'uint64')"),
    "returned by an extern": store_at('T.call_pure_extern("uint64", "f", G.data)'),
    "set by an extern": f'{SLOT}; P[0] = {G}; T.call_extern("int32", "f", P.data); {store_at("P[0]")}',
    "set by reference": f'{SLOT}; P[0] = {G}; T.cuda.func_call("f", P[0], {LOADED}, source_code={BY_REFERENCE!r}); '
    + store_at("P[0]"),
    "inline code": f'T.cuda.func_call("f", {LOADED}, source_code="void f(long a) {{ *(int*)a = 1;}}")',
    "st with a generic address": f"T.ptx.st.f32({pointer(LOADED)}, G[tx])",
    "st of an address": f"T.ptx.st.shared.u64(T.cast(n, 'uint32'), {SIDE})",
    "an atomic": f"T.cuda.atomic_add({pointer(LOADED)}, G[0])",
}
ELSEWHERE = {
    "global memory": store_at(f"{G} + {LOADED}"),
    "another array": f"a: T.uint64 = {SIDE}; a += T.cast(G[0], 'uint64'); {store_at('a')}",
    "local memory": store_at(address("D")),
    "a choice that depends on an address": store_at(f"T.Select({S} > {SIDE}, {G}, {SIDE})"),
}
PROGRAMS |= {f"pointer: {name}": f"{each}; FENCE; sync; bulk_store" for name, each in TO_SHARED.items()}
PROGRAMS |= {f"pointer to {name}": f"{each}; sync; bulk_store" for name, each in ELSEWHERE.items()}
REMOTE_STORE = f"mapa; {store_at('P[0]')}"
PROGRAMS |= {
    "a copy from a derived pointer": f"store; FENCE; sync; {bulk_store_from(f'{S} + T.uint64(16)')}",
    "a copy from another array": f"store; sync; {bulk_store_from(f'{SIDE} + T.uint64(16)')}",
    "a copy from either": f"store; FENCE; sync; {bulk_store_from(f'T.Select(n > 0, {SIDE}, {LOADED})')}",
    "mapa": f"{REMOTE_STORE}; WIDE_FENCE; cluster_sync; bulk_store",
    "mapa, and the writer's own fence": f"{REMOTE_STORE}; fence; WIDE_FENCE; cluster_sync; bulk_store",
    "mapa, and the reader's own fence": f"{REMOTE_STORE}; cluster_sync; fence; bulk_store",
    "an unknown pointer in a cluster": f"cluster_sync; {store_at(LOADED)}; WIDE_FENCE; cluster_sync; bulk_store",
}


def inline(code):
    return f'T.cuda.func_call("f", S.ptr_to([tx]), source_code={f"void f(float* p) {{ {code};}}"!r})'


MAPPED = 'Q = T.alloc_local((1,), "uint32"); T.ptx["mapa.shared::cluster.u32"](Q[0], T.uint32(0), T.uint32(1))'
CLUSTER_STORE = 'T.ptx["st.shared::cluster.f32"](Q[0], G[tx])'
TO_ANOTHER_BLOCK = {
    "st": f"{MAPPED}; {CLUSTER_STORE}",
    "red": f'{MAPPED}; T.ptx["red.shared::cluster.add.u32"](Q[0], T.uint32(1))',
    "st in assembly": inline('asm("st.shared::cluster.u32 [%0], 1;" :: "l"(p))'),
    "mapa in assembly": inline('asm("mapa.u64 %0, %0, 1;" : "+l"(p));*p = 1'),
    "mapa, then an atomic": inline('asm("mapa.u64 %0, %0, 1;" : "+l"(p));atomicAdd(p, 1)'),
    "CUDA's own mapping": inline("*(float*)__cluster_map_shared_rank(p, 1) = 1"),
}
PROGRAMS |= {
    f"remote {name}": f"{each}; WIDE_FENCE; cluster_sync; bulk_store" for name, each in TO_ANOTHER_BLOCK.items()
}
PROGRAMS |= {
    f"a promise that is {promised}": f'{MAPPED}\nwith T.attr({{"tltoolkit.no_remote_async": {promised}}}):\n'
    f"    {CLUSTER_STORE}\n{fence}; cluster_sync; bulk_store"
    for promised, fence in ((True, "FENCE"), (False, "WIDE_FENCE"))
}


def function(program, *, fenced):
    lines = []
    for line in program.split("\n"):
        indent = " " * (len(line) - len(line.lstrip()))
        words = [
            word.lower() if word in MARKS else word for word in line.strip().split("; ") if fenced or word not in MARKS
        ]
        lines += [indent + SHORTHAND.get(word, word).replace("DESC", SHORTHAND["DESC"]) for word in words]
    return tvm.script.from_source(
        TEMPLATE + textwrap.indent("\n".join(lines), "    "), {"T": T, "SPARSE": SPARSE, "MIXED": MIXED}
    )


def run_pass(func, target=None):
    func = func.with_attr("target", tvm.target.Target(target)) if target else func
    return tltoolkit.InjectFenceProxy()(tvm.IRModule({"main": func}))["main"]


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_placement(program):
    once = run_pass(function(program, fenced=False))
    assert once.script() == function(program, fenced=True).script()
    assert tvm_ffi.structural_equal(run_pass(once), once)


def test_blocks_that_take_different_branches():
    program = f"if n == 0:\n    {REMOTE_STORE}; cluster_sync\nelse:\n    cluster_sync; bulk_store"
    text = tltoolkit.build(function(program, fenced=False), "sm_90").ptx
    assert [each.opcode for each in ptx.find(ptx.parse(text), "fence")] == ["fence.proxy.async.shared::cluster"]


@pytest.mark.parametrize(("start", "fences"), [("T.evaluate(0)", 1), ('T.launch_thread("threadIdx.x", 1)', 0)])
def test_only_a_device_function_may_be_handed_shared_memory(start, fences):
    header = """
    @T.prim_func(private=True)
    def f(G: T.Buffer((4,), "float32"), S: T.Buffer((4,), "float32", scope="shared")):
    """
    assert (
        run_pass(script(header.rstrip(), f"{start}\nG[0] = 1\n{SHORTHAND['bulk_store']}")).script().count("fence")
        == fences
    )


@pytest.mark.parametrize(
    ("target", "fences"),
    [({"kind": "cuda", "arch": "sm_89"}, 0), ({"kind": "cuda", "arch": "sm_90"}, 1), ({"kind": "llvm"}, 0)],
)
def test_only_cuda_from_sm_90_on(target, fences):
    assert run_pass(function("store; sync; bulk_store", fenced=False), target).script().count("T.ptx.fence") == fences


@pytest.mark.parametrize(
    ("program", "order"),
    [
        ("store; sync; wgmma", ["st", "fence", "bar", "wgmma"]),
        ("copy; commit; wait0; sync; wgmma", ["cp", "cp", "cp", "fence", "bar", "wgmma"]),
        ("store_side; bulk_load; sync; wgmma; G[tx] = Side[0]", ["st", "cp", "bar", "wgmma"]),
    ],
)
def test_order_in_the_ptx(program, order):
    module = ptx.parse(tltoolkit.build(function(program, fenced=False), "sm_90").ptx)
    found = {each for pattern in ("st.shared", "cp", "fence", "bar", "wgmma") for each in ptx.find(module, pattern)}
    assert [each.mnemonic for each in sorted(found, key=lambda each: each.line)] == order


@pytest.mark.parametrize("shape", ["16", "64x64x1026", "1024"], ids=["stores", "cp.async", "TMA store"])
def test_our_kernels_fail_their_check_without_the_pass(shape, monkeypatch):
    monkeypatch.setattr(pipeline, "InjectFenceProxy", lambda: tvm.transform.Sequential([]))
    (case,) = expand(["90"], [shape], path="wgmma")
    failures = build_case(case).evidence.failures
    assert [check.name for check in failures] == ["proxy-fence", "hazards", "sim"]
    assert all("fence.proxy.async" in check.detail for check in failures)
