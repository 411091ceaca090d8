"""The values of our own GEMMs. The runner checks those of the whole 16x16x16 matrix in every build of it."""

import random
from dataclasses import asdict, replace

import gpu_ladder
import pytest

from tltoolkit import ptx
from tltoolkit.compiler.generate import generate_kernel
from tltoolkit.gemm import Gemm, Shape
from tltoolkit.hazards import find_hazards
from tltoolkit.isa import fragments
from tltoolkit.isa.dtypes import INPUT_TYPES
from tltoolkit.kernels import intrinsics
from tltoolkit.kernels.hopper import tiles as hopper_tiles
from tltoolkit.kernels.hopper.tuner import completed
from tltoolkit.mre.building import build_case
from tltoolkit.mre.cases import expand
from tltoolkit.mre.cpu_gemm import run_gemm
from tltoolkit.mre.simulation import plan_to_run
from tltoolkit.toolchain.nvrtc import compile_cuda


def compiled(plan):
    cuda, launch_plan = generate_kernel(plan)
    return ptx.parse(compile_cuda(cuda, plan.target)), launch_plan


def random_case(seed):
    rng = random.Random(seed)
    shape = "x".join(str(rng.randint(1, 150)) for _ in "mnk")
    path = ("wmma", "mma", "wgmma")[seed % 3]
    cases = expand([], [shape], list(map(str, INPUT_TYPES)), layout="all", path=path)
    return rng.choice([case for case in cases if not case.obstacle])


@pytest.mark.parametrize("case", [random_case(seed) for seed in range(9)], ids=lambda case: case.name)
def test_a_random_shape(case):
    run = run_gemm(case.gemm, *compiled(case.plan()))
    assert run.passed, run.reason


@pytest.fixture(scope="module")
def pipelined():
    """The tiles of a large GEMM on a ragged small one, with so few multiprocessors that a block takes several."""
    (case,) = expand(["90"], ["4096"], out_dtype="f16", path="wgmma")
    plan = case.plan()
    gemm, tiles = replace(plan.gemm, shape=Shape(392, 520, 200)), replace(plan.tiles, multiprocessors=2)
    assert plan.kernel == "pipelined" and tiles.waves(gemm) > 1
    return gemm, *compiled(replace(plan, gemm=gemm, tiles=tiles)), asdict(tiles)


def test_the_pipelined_kernel(pipelined):
    run = run_gemm(*pipelined[:3])
    assert run.passed, run.reason


def test_sample_blocks_say_so(pipelined):
    run = run_gemm(*pipelined[:3], sampled_tiles=pipelined[3])
    assert run.passed and "first and last blocks" in run.reason


@pytest.mark.parametrize(
    ("opcode", "rule"),
    [("fence.proxy.async", "proxy-fence"), ("wgmma.fence", "wgmma-fence"), ("wgmma.wait_group", "wgmma-wait")],
)
def test_both_checkers_find_a_deleted_fence_or_wait(pipelined, opcode, rule):
    gemm, module, launch_plan, tiles = pipelined
    kernel = module.kernels[0]
    kept = [
        each._replace(opcode="pmevent", operands="0") if opcode in each.opcode else each for each in kernel.instructions
    ]
    broken = replace(module, functions=[replace(kernel, instructions=kept)])
    assert rule in {each.rule for each in find_hazards(broken)}
    assert rule in {each.rule for each in run_gemm(gemm, broken, launch_plan, sampled_tiles=tiles).findings}


def pipelined_with(shape, layout="row.col", epilogue=None, **options):
    gemm = expand(["90"], [shape], out_dtype="f16", layout=layout, epilogue=epilogue)[0].gemm
    tiles = completed(gemm, hopper_tiles.HopperTiles(**{"m": 64, "n": 128, "stages": 0} | options))
    return gemm, *compiled(gpu_ladder.pipelined(gemm, tiles)), asdict(tiles)


@pytest.mark.parametrize(
    ("shape", "layout", "options"),
    [
        ("3x5x264", "row.col", {}),
        ("70x200x264", "row.col", {"cluster": (1, 2)}),
        ("20x130x264", "row.col", {"cluster": (2, 1)}),
        ("72x136x264", "col.row", {"cluster": (1, 2)}),
        ("8x40x264", "col.row", {"cluster": (2, 1)}),
        ("65x129x520", "row.col", {"splits": 3}),
        ("197x136x264", "row.col", {"transposed": True, "m": 208, "n": 64}),
        ("97x264x264", "row.row", {"transposed": True, "m": 48, "cluster": (1, 2), "multiprocessors": 2}),
        ("9x136x520", "row.col", {"transposed": True, "m": 16, "splits": 3, "epilogue": "bias,residual"}),
    ],
)
def test_tiles_and_whole_blocks_may_lie_beyond_the_edges(shape, layout, options):
    run = run_gemm(*pipelined_with(shape, layout, **options)[:3])
    assert run.passed, run.reason


@pytest.mark.parametrize("transposed", [False, True])
def test_an_epilogue_runs_behind_the_next_tile(transposed):
    options = {"m": 128, "multiprocessors": 1, "transposed": transposed}
    gemm, module, launch_plan, tiles = pipelined_with("130x136x520", epilogue="bias,relu,gate", **options)
    assert tiles["overlap"] and not find_hazards(module)
    run = run_gemm(gemm, module, launch_plan)
    assert run.passed, run.reason


def test_a_kernel_that_starts_early_waits_before_it_touches_memory():
    _, module, launch_plan, _ = pipelined_with("130x201x520", epilogue="bias", parts=3)
    for kernel, launch in zip(module.kernels, launch_plan.launches, strict=True):
        opcodes = [each.opcode for each in kernel.instructions]
        before = opcodes[: opcodes.index("griddepcontrol.wait")]
        assert launch.programmatic_dependent and not any("global" in each for each in before)
        assert not any(each.startswith("ld.global.nc") for each in opcodes)  # the compiler may move those


@pytest.mark.parametrize("samples", [False, True])
def test_parts_of_k_meet_in_a_workspace(samples):
    gemm, module, launch_plan, tiles = pipelined_with("130x201x520", parts=3)
    tiles = tiles if samples else None
    assert [each.shape for each in launch_plan.workspaces] == [(130, 3, 256)]
    assert [each.kernel for each in launch_plan.launches] == [each.name for each in module.kernels]
    run = run_gemm(gemm, module, launch_plan, sampled_tiles=tiles)
    assert run.passed, run.reason
    assert not samples or f"write {64 * 128 + 2 * 73} elements" in run.reason
    without_the_sum = replace(launch_plan, launches=launch_plan.launches[:1])
    assert not run_gemm(gemm, module, without_the_sum, sampled_tiles=tiles).passed


def test_a_wrong_fragment_index_fails_the_build(monkeypatch):
    """The kernel's stores follow a layout with two digits swapped, and the executor's multiply the right one."""
    (case,) = expand(["90"], ["64x16x16"], path="wgmma")
    right = fragments.accumulator_fragment

    def swapped(m, n):
        threads, (first, second, third) = right(m, n).thread_digits, right(m, n).value_digits
        return fragments.Fragment(threads, (second, first, third) if m == 64 else (first, second, third))

    monkeypatch.setattr(fragments, "accumulator_fragment", swapped)
    # TVM keeps an intrinsic for good, so these get names of their own.
    register = intrinsics.registered
    monkeypatch.setattr(intrinsics, "registered", lambda name, define: register(f"swapped.{name}", define))
    (failure,) = build_case(case).evidence.failures
    assert failure.name == "sim" and "elements are wrong" in failure.detail


def test_a_large_kernel_keeps_its_ragged_edges_at_the_small_shape():
    (case,) = expand(["89"], ["4097x4100x4104"], path="mma")
    plan, small = case.plan(), plan_to_run(case.plan()).gemm.shape
    assert max(small) < 600
    assert [a % unit for a, unit in zip(small, plan.tiles.block, strict=True)] == [1, 4, 8]
    assert plan_to_run(replace(plan, gemm=Gemm(small))).gemm.shape == small
