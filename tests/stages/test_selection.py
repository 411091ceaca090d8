import pytest

from tltoolkit.errors import InputError
from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import ARCHS, parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.isa.layouts import Layout
from tltoolkit.stages.selection import obstacle, plan, select

WMMA, MMA, WGMMA = TensorPath
FIRST_SUPPORTED = {
    WMMA: {"f16": 70, "s8": 75, "bf16": 80},
    MMA: {"f16": 70, "s8": 75, "bf16": 80, "tf32": 80, "e4m3": 89, "e5m2": 89},
    WGMMA: dict.fromkeys(["f16", "s8", "bf16", "tf32", "e4m3", "e5m2"], 90),
}


@pytest.mark.parametrize("path", TensorPath)
@pytest.mark.parametrize("dtype", FIRST_SUPPORTED[MMA])
def test_coverage(path, dtype):
    for layout in Layout:
        supported = [arch for arch in ARCHS if not obstacle(Gemm.parse("17x33x65", dtype, layout=layout), arch, path)]
        first, last = FIRST_SUPPORTED[path].get(dtype, 999), 90 if path is WGMMA else 120
        assert supported == [arch for arch in ARCHS if first <= arch.sm <= last]


@pytest.mark.parametrize(
    ("arch", "path", "spec", "opcode"),
    [
        ("70", MMA, ("f16", None, None, "col.row"), "mma.sync.aligned.m8n8k4.col.row.f32.f16.f16.f32"),
        ("75", MMA, ("f16", "f16"), "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16"),
        ("75", MMA, ("s8",), "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32"),
        ("80", MMA, ("f16", None, None, "col.row"), "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
        ("89", MMA, ("e5m2",), "mma.sync.aligned.m16n8k32.row.col.f32.e5m2.e5m2.f32"),
        ("86", WMMA, ("s8", None, None, "row.row"), "wmma.mma.sync.aligned.row.row.m16n16k16.s32.s8.s8.s32"),
        ("90", WGMMA, ("tf32",), "wgmma.mma_async.sync.aligned.m64n16k8.f32.tf32.tf32"),
    ],
)
def test_instruction(arch, path, spec, opcode):
    assert plan(Gemm.parse("16", *spec), parse_arch(arch), path).opcode == opcode


@pytest.mark.parametrize(
    ("arch", "path", "types", "reason"),
    [
        ("89", WGMMA, ("f16",), "hardware limit: wgmma needs sm_90a"),
        ("75", MMA, ("bf16",), "hardware limit: .*sm_80"),
        ("90", WMMA, ("e4m3",), "hardware limit: no wmma"),
        ("90", MMA, ("bf16", "f16"), "hardware limit: no mma"),
        ("80", WMMA, ("tf32",), "tltoolkit limit"),
        ("90", WGMMA, ("e4m3", "f16"), "tltoolkit limit"),
        ("80", MMA, ("s8", "s32", "f16"), "tltoolkit limit"),
    ],
)
def test_a_refusal_says_whose_limit_it_is(arch, path, types, reason):
    with pytest.raises(InputError, match=reason):
        plan(Gemm.parse("16", *types), parse_arch(arch), path)


@pytest.mark.parametrize(
    ("arch", "shape", "dtype", "winner"),
    [("70", "64", "f16", MMA), ("90", "16", "f16", MMA), ("90", "64", "f16", WGMMA), ("70", "64", "s8", None)],
)
def test_every_other_path_gets_a_reason(arch, shape, dtype, winner):
    selection = select(Gemm.parse(shape, dtype), parse_arch(arch))
    assert selection.winner == winner
    assert set(selection.losers) == set(TensorPath) - {winner}


@pytest.mark.parametrize(
    ("spec", "kernel", "why"),
    [
        (("4096",), "pipelined", "TMA can fetch"),
        (("4095x4097x4096",), "pipelined", "TMA can fetch"),
        (("4096x4096x4095",), "tensorized", "multiples of 16 bytes, and A's is 8190"),
        (("4096x4095x4096", "f16", None, None, "row.row"), "tensorized", "B's is 8190"),
        (("4096", "s8", None, None, "row.row"), "tensorized", "cannot transpose"),
        (("64",), "tensorized", "so small"),
    ],
)
def test_when_hopper_gets_the_pipeline(spec, kernel, why):
    chosen = plan(Gemm.parse(*spec), parse_arch("sm_90"), WGMMA)
    assert chosen.kernel == kernel
    assert why in chosen.why
