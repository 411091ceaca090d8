"""A sampled run holds the sampled blocks to tiles that their own code has no say in."""

import json
import re
import shutil
from dataclasses import asdict, replace

import gpu_ladder
import numpy as np
import pytest
from support import ROOT, run_json

from tltoolkit import ptx
from tltoolkit.compiler.generate import generate_kernel
from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper import tiles as hopper_tiles
from tltoolkit.kernels.hopper.tuner import completed
from tltoolkit.mre.cases import expand
from tltoolkit.mre.cpu_gemm import run_gemm
from tltoolkit.mre.samples import choose_sample
from tltoolkit.sim.plans import UNWRITTEN
from tltoolkit.toolchain.nvrtc import compile_cuda

RELEASED = sorted((ROOT / "tests" / "data" / "release-0.1.0").glob("sm_*"))


def without_a_store(text):
    """The PTX less its first store to global memory."""
    lines = text.split("\n")
    first = next(at for at, line in enumerate(lines) if "st.global" in line or ".global.shared::cta" in line)
    return "\n".join(lines[:first] + lines[first + 1 :])


def scheduled(arch, path):
    return expand([arch], ["200x150x17"], path=path)[0].plan()


def pipelined(batch="1", **options):
    gemm = Gemm.parse("270x136x192", out="f16", batch=batch)
    return gpu_ladder.pipelined(
        gemm, replace(completed(gemm, hopper_tiles.HopperTiles(64, 64, 0, multiprocessors=8)), **options)
    )


@pytest.mark.parametrize(
    "planned",
    [
        pytest.param(lambda: scheduled("89", "mma"), id="scheduled"),
        pytest.param(lambda: pipelined(cluster=(2, 1), raster_rows=2, serpentine=True), id="persistent"),
        pytest.param(lambda: pipelined(splits=2, overlap=False), id="split"),
        pytest.param(lambda: pipelined("2", raster_rows=2, serpentine=True), id="batched"),
    ],
)
def test_the_owed_elements_are_those_that_the_kernel_writes(planned):
    plan = planned()
    (cuda, launch_plan), tiles = generate_kernel(plan), asdict(plan.tiles)
    run = run_gemm(plan.gemm, ptx.parse(compile_cuda(cuda, plan.target)), launch_plan, sampled_tiles=tiles)
    output, owed = run.buffers[-1], choose_sample(plan.gemm, tiles, launch_plan).owed
    is_written = (output.view(np.uint8).reshape(*output.shape, -1) != UNWRITTEN).any(axis=-1)
    assert run.passed, run.reason
    assert np.array_equal(owed, is_written) and not owed.all()


@pytest.fixture
def sampled(request, tmp_path, monkeypatch):
    """A folder of the release, which `sim` takes for too large to run in full."""
    monkeypatch.setattr("tltoolkit.cli.sim._MOST_PRODUCTS_IN_FULL", 0)
    return shutil.copytree(request.param, tmp_path / request.param.name)


@pytest.mark.parametrize("sampled", RELEASED[:2], indirect=True, ids=lambda path: path.name)
def test_a_lost_store_fails(sampled):
    code, report = run_json("sim", sampled)
    assert code == 0 and "first and last blocks" in report["results"][0]["reason"]
    (sampled / "kernel.ptx").write_text(without_a_store((sampled / "kernel.ptx").read_text()))
    code, report = run_json("sim", sampled)
    assert code == 1 and "never written" in report["results"][0]["reason"]


def test_a_block_that_writes_nothing_fails_beside_one_that_is_right():
    plan = scheduled("75", "wmma")
    cuda, launch_plan = generate_kernel(plan)
    only_the_first = re.sub(r"(__global__.*\{)", r"\1 if (blockIdx.x) return;", cuda)
    module = ptx.parse(compile_cuda(only_the_first, plan.target))
    assert "never written" in run_gemm(plan.gemm, module, launch_plan, sampled_tiles=asdict(plan.tiles)).wrong


@pytest.mark.parametrize("sampled", RELEASED[1:2], indirect=True, ids=["pipelined"])
@pytest.mark.parametrize("change", [{"m": 0}, {"m": "64"}, {"n": 128}, {"cluster": [2, 1]}, {"spiral": True}])
def test_tiles_that_do_not_fit_the_launch_leave_it_undecided(sampled, change):
    evidence = json.loads((sampled / "evidence.json").read_text())
    evidence["selection"]["tiles"] |= change
    (sampled / "evidence.json").write_text(json.dumps(evidence))
    code, report = run_json("sim", sampled)
    assert (code, report["results"][0]["status"]) == (3, "undecided")
