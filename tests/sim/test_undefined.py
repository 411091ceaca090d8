"""What the ISA leaves undefined. Each fault stands beside its nearest correct twin, as `<faulty|correct>`."""

import re
from typing import NamedTuple

import numpy as np
import pytest

from tltoolkit import Device, simulate
from tltoolkit.ptx import parse
from tltoolkit.ptx.linking import LinkedKernel
from tltoolkit.sim.register_counts import registers_at_entry
from tltoolkit.toolchain.ptxas import assemble

FRAME = """.version 8.7
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 data) {directives} {{
.reg .pred p, first, leader, low; .reg .b32 t, lane, warp, rank, other, s, x, y, a<8>; .reg .f32 d<8>;
.reg .b64 g, b, w, state;
.shared .align 128 .b8 tile[4096];
.shared .align 16 .b64 bar[2];
ld.param.u64 g, [data]; mov.u32 t, %tid.x; mov.u32 lane, %laneid; shr.u32 warp, t, 5; mov.u32 s, tile;
mov.u32 rank, %cluster_ctarank; xor.b32 other, rank, 1;
setp.eq.u32 first, t, 0; or.b32 x, t, rank; setp.eq.u32 leader, x, 0; setp.lt.u32 low, t, 32;
{body}
ret;
}}"""


class Case(NamedTuple):
    body: str
    rule: str
    says: str
    block: int = 128
    cluster: int = 1
    directives: str = ""
    severity: str = "error"


def vector(name, count, start=0):
    return "{" + ", ".join(f"{name}{at}" for at in range(start, start + count)) + "}"


def wait(parity=0, place="[bar]", space=".shared"):
    return f"{{ W: mbarrier.try_wait.parity{space}.b64 p, {place}, {parity}; @!p bra W; }}"


def wgmma(n=8, a="b", b="b"):
    flags = "0, 0" if a == "b" else "0"
    return f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 {vector('d', n // 2)}, {a}, {b}, 1, 1, 1, {flags};"


def fill(name, count, value):
    return "".join(f"mov.b32 {name}{at}, {value};" for at in range(count))


def roles(low, high):
    """For the first warpgroup, and for the others."""
    return f"setp.lt.u32 p, t, 128; @p bra L; {high} bra J; L: {low} J: barrier.sync 0;"


def registers(change, count):
    return f"setmaxnreg.{change}.sync.aligned.u32 {count};"


def sparse(kind, metadata, form="m16n8k16.row.col.f32.f16.f16.f32", a="0x3c003c00"):
    operands = f"{vector('d', 4)}, {{a0, a1}}, {{a2, a3}}, {vector('d', 4)}, x, 0"
    start = f"{fill('a', 4, a)} {fill('d', 4, 0)} and.b32 y, t, 3; setp.eq.u32 p, y, 0; selp.b32 x, {metadata}, 0, p;"
    return f"{start} mma.{kind}.sync.aligned.{form} {operands};"


SYNC = "barrier.sync 0;"
ARRIVE_ALL, WAIT_ALL = "barrier.cluster.arrive;", "barrier.cluster.wait;"
MEET = ARRIVE_ALL + WAIT_ALL
INIT = "@first mbarrier.init.shared.b64 [bar], 1;"
INVAL = "@first mbarrier.inval.shared.b64 [bar];"
ARRIVE = "@first mbarrier.arrive.shared.b64 _, [bar];"
EXPECT = "@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;"
BULK = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
LOAD = f"{EXPECT} @first {BULK} [tile], [g], 16, [bar];"
TWO_BLOCKS = f"{INIT} {MEET} mov.u64 w, bar; cvta.shared.u64 w, w;"
TILE = (
    "mad.lo.u32 x, t, 16, s; st.shared.v4.b32 [x], {0, 0, 0, 0}; fence.proxy.async; bar.sync 0;"
    f"bfe.u32 x, s, 4, 14; cvt.u64.u32 b, x; or.b64 b, b, 0x1000080000; {fill('d', 8, 0)}"
)
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
DRAIN = "wgmma.wait_group.sync.aligned 0;"
NEW_A = "".join(f"add.u32 a{at}, y, {at};" for at in range(4))
HELD = wgmma(a=vector("a", 4))
AGAIN = f"add.u32 y, y, 1; setp.lt.u32 p, y, 3; @p bra L; {DRAIN}"
WMMA = f"wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {vector('a', 8)},"
BOUNDS = {"block": 384, "directives": ".maxntid 384 .minnctapersm 1"}

# fmt: off
CASES = {
    "src-size": Case("mov.u32 x, <17|16>; @first cp.async.ca.shared.global [tile], [g], 16, x; cp.async.wait_all;",
        "undefined", "src-size of 17"),
    "one register for two results": Case("ld.global.v2.u32 {x, <x|y>}, [g];", "undefined", "one register twice"),
    "a store to a parameter": Case(
        "mov.u64 w, data; cvta.param.u64 w, w; @first st.u32 [<w|g>], t;", "address-space", "param or const"),
    "an atomic in the frame": Case(
        ".local .u32 z; mov.u64 w, z; cvta.local.u64 w, w; st.u32 [w], 0; <red.add|st>.u32 [w], 1;",
        "address-space", "local, param or const"),
    "a vector atomic in shared memory": Case(
        "cvt.u64.u32 w, s; cvta.shared.u64 w, w; mov.f32 d0, 1.0; @first red.add.v2.f32 [<w|g>], {d0, d0};",
        "address-space", "shared, local"),
    "fns": Case("fns.b32 x, t, <32|31>, 1;", "undefined", "starts at bit 32"),
    "ldu": Case("mad.wide.u32 w, <lane|warp>, 4, g; ldu.global.u32 x, [w];", "undefined", "thread 1 in"),
    "a prefetch's size": Case("mov.u32 x, <24|32>; cp.async.bulk.prefetch.L2.global [g], x;", "misaligned", "a size"),
    "a priority's address": Case("applypriority.global.L2::evict_normal [g+<64|128>], 128;", "misaligned", "of 128"),
    "ldmatrix of global memory": Case(
        "cvt.u64.u32 w, s; cvta.shared.u64 w, w; setp.lt.u32 p, lane, <7|8>; selp.b64 w, w, g, p;"
        "ldmatrix.sync.aligned.m8n8.x1.b16 {x}, [w];", "address-space", "thread 7 in"),
    "a wmma's address": Case(f"{WMMA} [g+<16|32>], 24;", "misaligned", "16 bytes over a multiple of 32"),
    "a wmma's stride": Case(f"{WMMA} [g], <8|0>;", "undefined", "stride of 8"),
    "a wmma's lanes": Case(f"mad.wide.u32 w, <lane|warp>, 32, g; {WMMA} [w], 16;", "undefined", "another address"),
    "an index twice in metadata": Case(sparse("sp", "<0x44444454|0x44444414>"), "undefined", "0b0101 at bit 4"),
    "unordered metadata": Case(sparse("<sp::ordered_metadata|sp>", "0x14444444"), "undefined", "0b0001 at bit 28"),
    "metadata of tf32": Case(sparse("sp", "<0x44444448|0x4444444e>", "m16n8k8.row.col.f32.tf32.tf32.f32"),
        "undefined", "0b1000"),
    "zero metadata beside values": Case(sparse("sp", 0, a="<0x3c003c00|0>"), "undefined", "0b0000"),

    "more registers than the pool": Case(roles(registers("dec", 40), registers("inc", "<240|232>")),
        "hang", "they have 168, and the block has 7168 to spare", **BOUNDS),
    "registers that are never given back": Case(roles(f"<|{registers('dec', 40)}>", registers("inc", 232)),
        "hang", "has 0 to spare", **BOUNDS),
    "a decrease that raises": Case(registers("dec", 40) + SYNC + registers("<dec|inc>", 168),
        "undefined", "lowers its registers to 168, and has 40", **BOUNDS),
    "an increase that lowers": Case(roles(registers("<inc|dec>", 40), registers("inc", 232)),
        "undefined", "raises its registers to 40, and has 168", **BOUNDS),
    "setmaxnreg in one warp": Case(f"<@low|> {registers('dec', 40)}", "undefined", "thread 32 exits without"),
    "two counts in a warpgroup": Case(f"@low {registers('dec', 40)} @!low {registers('dec', '<48|40>')}",
        "undefined", "others of its warpgroup for"),

    "two shapes": Case(f"{TILE} {FENCE} {wgmma(16)} <|{FENCE}> {wgmma(8)} {COMMIT} {DRAIN}",
        "wgmma-fence", "another shape"),
    "a wait in one warp": Case(f"{TILE} {FENCE} {wgmma()} {COMMIT} <@low|> {DRAIN}", "bad-mask", "their warpgroup"),
    "a commit in one warp": Case(f"{TILE} {FENCE} {wgmma()} <@low|> {COMMIT} {DRAIN}", "bad-mask", "their warpgroup"),
    "a descriptor for each warp": Case(
        f"{TILE} mad.wide.u32 w, <warp|rank>, 8, b; {FENCE} {wgmma(b='w')} {COMMIT} {DRAIN}",
        "undefined", "thread 32 in"),
    "A reloaded": Case(
        f"{TILE} mov.u32 y, 0; L: {NEW_A} {FENCE} {HELD} {COMMIT} wgmma.wait_group.sync.aligned <1|0>; {AGAIN}",
        "wgmma-wait", "overwrites an A register"),
    "A computed early": Case(
        f"{TILE} mov.u32 y, 0; L: {NEW_A} <|{DRAIN}> {FENCE} {HELD} {COMMIT} {AGAIN}", "wgmma-wait", "an A register"),
    "A moved in": Case(
        f"{TILE} {fill('a', 8, 0)} mov.u32 y, 0; L: <add.u32 a4, y, 1;|> mov.b32 a0, a4;"
        f"{FENCE} {HELD} {COMMIT} {AGAIN}",
        "wgmma-wait", "an A register"),
    "an accumulator cleared": Case(f"{TILE} {FENCE} {wgmma()} {COMMIT} <|{DRAIN}> mov.b32 d0, 0; {DRAIN}",
        "wgmma-wait", "overwrites the accumulator"),
    "an accumulator loaded with no copy kept": Case(
        f"{TILE} {FENCE} {wgmma()} {COMMIT} <|mov.b32 d4, d0;> ld.global.f32 d0, [g]; {DRAIN}",
        "wgmma-wait", "overwrites the accumulator"),

    "a second arrival with no answer": Case(
        "@low bra L; bar.arrive 1, 64; <|bar.sync 2, 64;> bar.arrive 1, 64; ret;"
        "L: bar.sync 1, 64; <|bar.arrive 2, 64;> bar.sync 1, 64;", "divergent-barrier", "twice in one phase", block=64),
    "a second arrival that the count leaves out": Case(
        "bar.arrive 1, <64|96>; @low bar.sync 1, <64|96>; @!low <bar.arrive 1, 64;|ret;>",
        "divergent-barrier", "twice in one phase", block=64),
    "a warp in another's place": Case(
        "@!low bra L; bar.arrive 1, 64; bar.sync 1, 64; <|bar.arrive 2, 64;> bar.sync 1, 64; ret;"
        "L: <|bar.sync 2, 64;> bar.arrive 1, 64;", "divergent-barrier", "twice in one phase", block=64),
    "warps at two barriers": Case("@low bar.sync <0|15>; @!low bar.sync <0|15>;", "divergent-barrier", "taken for one"),
    "an arrival with no count": Case("mov.u32 x, <0|128>; bar.arrive 1, x;", "divergent-barrier", "count of zero"),
    "a reduction beside a sync": Case(
        "@low barrier.red.or.pred p, 1, 128, first; @!low <barrier.sync 1, 128|barrier.red.or.pred p, 1, 128, first>;",
        "divergent-barrier", "only one of them is a reduction"),
    "two arrivals in a cluster": Case(f"{ARRIVE_ALL} <|{WAIT_ALL}> {MEET}", "divergent-barrier", "again", cluster=2),
    "a wait with no arrival": Case(f"<|{ARRIVE_ALL}> {WAIT_ALL}", "divergent-barrier", "never arrived", cluster=2),
    "an aligned arrival in both arms": Case(
        f"@first barrier.cluster.arrive<.aligned|>; @!first {ARRIVE_ALL} {WAIT_ALL}",
        "divergent-barrier", "are of one warp", cluster=2),
    "an aligned wait in both arms": Case(f"{ARRIVE_ALL} @first barrier.cluster.wait<.aligned|>; @!first {WAIT_ALL}",
        "divergent-barrier", "are of one warp", cluster=2),

    "a store to an mbarrier": Case(f"{INIT} @first st.shared.u32 [bar+<4|8>], 0; {SYNC} {ARRIVE} {wait()}",
        "mbarrier", "overwrites the mbarrier at bar+0"),
    "an mbarrier used after its memory": Case(
        f"{INIT} {SYNC} {ARRIVE} {wait()} {SYNC} @first st.shared.u64 [bar], 0; <|{INIT}> {ARRIVE}",
        "mbarrier", "overwrites"),
    "a copy over an mbarrier": Case(
        f"{INIT} {ARRIVE} @first cp.async.ca.shared.global [bar], [g], 16; cp.async.wait_all; <{ARRIVE}|>",
        "mbarrier", "overwrites"),
    "a bulk copy over its mbarrier": Case(
        f"{INIT} {SYNC} {EXPECT} @first {BULK} [<bar|tile>], [g], 16, [bar]; {wait()}", "mbarrier", "overwrites"),
    "a load of an mbarrier": Case(f"{INIT} @first ld.shared.u8 x, [bar+<7|8>]; {ARRIVE}",
        "mbarrier", "reads the mbarrier", severity="warning"),
    "too many bytes": Case(f"{INIT} @first mbarrier.expect_tx.relaxed.cta.shared.b64 [bar], <1048576|1048575>;",
        "mbarrier", "the limit is 1048575"),
    "noComplete": Case(
        "@first mbarrier.init.shared.b64 [bar], <2|3>; @first mbarrier.arrive.noComplete.shared.b64 state, [bar], 2;",
        "mbarrier", ".noComplete forbids"),
    "inval of no mbarrier": Case(f"<|{INIT}> {INVAL}", "mbarrier", "not initialised"),
    "inval under a copy": Case(f"{INIT} {SYNC} {LOAD} <|{wait()}> {SYNC} {INVAL}", "mbarrier", "no thread has waited"),
    "init with bytes pending": Case(f"{INIT} <{EXPECT}|{ARRIVE}> {INIT}", "mbarrier", "expects 16 bytes"),
    "init under a wait": Case(f"{INIT} {SYNC} @low bra L; {wait()} ret; L: mov.u32 y, 0;"
        f"P: ld.volatile.global.u32 x, [g]; add.u32 y, y, 1; setp.lt.u32 p, y, 99; @p bra P; <{INIT}|> {ARRIVE}",
        "mbarrier", "mbarrier at bar+0"),
    "a wait on a peer": Case(f"{TWO_BLOCKS} mapa.u64 w, w, <other|rank>; {wait(1, '[w]', '')} {MEET}",
        "mbarrier", "of its own block", cluster=2),
    "a state from a peer": Case(
        f"{TWO_BLOCKS} mapa.u64 w, w, other; @first mbarrier.arrive.release.cluster.b64 <state|_>, [w]; {MEET}",
        "mbarrier", "of its own block", cluster=2),
    "init in a peer": Case(
        f"{TWO_BLOCKS} mapa.u64 w, w, <other|rank>; @first mbarrier.init.b64 [w+8], 1; {MEET}",
        "mbarrier", "of its own block", cluster=2),
    "a copy that signals another block": Case(
        f"{TWO_BLOCKS} mov.u32 y, bar; mapa.shared::cluster.u32 y, y, other;"
        f"mapa.shared::cluster.u32 x, s, <rank|other>; {EXPECT} @first {BULK} [x], [g], 16, [y]; {wait()} {MEET}",
        "mbarrier", "of another block", cluster=2),
    "a mask outside the cluster": Case(
        f"{TWO_BLOCKS} {EXPECT} @leader {BULK}.multicast::cluster [tile], [g], 16, [bar], <7|3>; {wait()} {MEET}",
        "out-of-bounds", "mask 0b111", cluster=2),
    "a map published by one lane": Case(
        "mad.lo.u32 x, t, 4, s; st.shared.u32 [x], 0; bar.sync 0; <@first|@low>"
        " tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [g], [tile], 128;",
        "bad-mask", "their warp"),
}
# fmt: on


def text_of(case, side):
    body = re.sub(r"<([^<>]*)\|([^<>]*)>", lambda choice: choice[1 + side], case.body)
    return FRAME.format(directives=case.directives, body=body.replace(";", ";\n"))


def run(case, side):
    shape = {"grid": case.cluster, "block": case.block, "cluster": case.cluster}
    return simulate(text_of(case, side), [np.zeros(2048, np.float32)], **shape)


@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_found_and_its_twin_is_clean(name):
    case = CASES[name]
    faulty, correct = run(case, 0), run(case, 1)
    assert {(each.rule, each.severity) for each in faulty.findings} == {(case.rule, case.severity)}
    assert any(case.says in each.message for each in faulty.findings), faulty.findings
    assert (list(map(str, correct.findings)), correct.finished) == ([], True)


def test_a_host_array_need_not_be_aligned_like_a_tile():
    spare = np.zeros(4096, np.uint8)
    data = spare[-spare.ctypes.data % 32 + 16 :].view(np.float32)
    assert not Device("sm_90").launch(text_of(CASES["a wmma's address"], 1), [data], grid=1, block=32).findings


@pytest.mark.parametrize(
    ("directives", "increase"),
    [
        (".maxntid 384 .minnctapersm 1", 240),
        (".reqntid 256 .minnctapersm 1", 240),
        (".maxntid 160 .minnctapersm 3", 240),
        (".maxntid 32, 20 .minnctapersm 1", 240),
        (".maxnreg 168", 160),
        (".maxnreg 128 .reqntid 384 .minnctapersm 1", 240),
        (".maxntid 384", 240),
    ],
)
def test_the_registers_at_entry_are_those_of_ptxas(directives, increase):
    text = FRAME.format(directives=directives, body=roles(registers("dec", 24), registers("inc", increase)))
    module, assembly = parse(text), assemble(text, "sm_90a")
    is_ignored = any("'setmaxnreg' ignored" in each for each in assembly.notes)
    expected = None if is_ignored else assembly.resources["k"].registers
    assert registers_at_entry(LinkedKernel(module, module.kernels[0])) == expected
