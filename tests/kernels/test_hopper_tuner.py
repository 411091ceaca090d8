import json
import random

import fit_cost_model
import pytest

from tltoolkit.gemm import Gemm
from tltoolkit.isa.archs import parse_arch
from tltoolkit.isa.instructions import TensorPath
from tltoolkit.kernels.hopper.cost_model import CONSTANTS_FILE, FITTED, estimated_cycles
from tltoolkit.kernels.hopper.tiles import MULTIPROCESSORS
from tltoolkit.kernels.hopper.tuner import candidates, choose_hopper_tiles
from tltoolkit.stages.selection import plan


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("4096", {"m": 128, "n": 256, "cluster_size": 1, "overlap": True, "streamed": ""}),
        ("1024", {"m": 64, "n": 128, "cluster_size": 1, "overlap": False}),
        ("3000", {"sharers": 2}),
        ("128x1024x16384", {"splits": 8, "streamed": "b"}),
        ("8192x64x8192", {"splits": 1, "parts": 1, "streamed": "a"}),
        ("256x256x65536", {"splits": 1, "parts": 11}),
        ("1536", {"m": 128, "n": 144}),
        ("197x8192x8192", {"m": 208, "transposed": True}),
        ("4096x4097x4096", {"tma_store": False, "overlap": False}),
    ],
)
def test_each_technique_goes_where_it_pays(shape, expected):
    tiles = choose_hopper_tiles(Gemm.parse(shape, out="f16"))
    assert {name: getattr(tiles, name) for name in expected} == expected


def test_every_choice_fits_the_card_and_covers_the_problem():
    rng = random.Random(1)
    for _ in range(150):
        shape = "x".join(str(16 * rng.randint(least, rng.choice([40, 400, 4000]))) for least in (1, 1, 32))
        dtype, acc = rng.choice([("f16", "f32"), ("f16", "f16"), ("s8", "s32"), ("e4m3", "f32"), ("tf32", "f32")])
        gemm = Gemm.parse(shape, dtype, acc, layout=rng.choice(["row.col", "col.row"]) if dtype == "f16" else "row.col")
        chosen = plan(gemm, parse_arch("sm_90"), TensorPath.WGMMA)
        tiles = chosen.tiles
        assert tiles.width % chosen.instruction.n == 0
        assert tiles.stages >= 3
        assert tiles.shared_bytes <= chosen.arch.block_shared_bytes
        assert tiles.clusters(gemm) * tiles.cluster_size <= MULTIPROCESSORS
        assert tiles.steps(gemm) * tiles.splits * tiles.parts * 128 >= gemm.shape.k * gemm.dtype.bytes
        if tiles.parts > 1:
            assert (tiles.splits, tiles.waves(gemm)) == (1, 1)
            assert tiles.steps(gemm) * (tiles.parts - 1) * 128 < gemm.shape.k * gemm.dtype.bytes
        if tiles.splits > 1:
            assert (tiles.sharers, tiles.overlap, tiles.clusters(gemm)) == (1, False, tiles.count(gemm))


@pytest.mark.parametrize("multiprocessors", [1, 2, 7, 78, 114])
@pytest.mark.parametrize("shape", ["4096", "128x1024x16384", "256x256x65536"])
def test_the_grid_is_made_for_the_card(shape, multiprocessors):
    gemm = Gemm.parse(shape, out="f16")
    tiles = choose_hopper_tiles(gemm, multiprocessors)
    assert 0.7 * multiprocessors <= tiles.clusters(gemm) * tiles.cluster_size <= multiprocessors


def test_the_search_skips_nothing_better():
    for shape in ("777x3072x1024", "1x5120x13824", "4096x11008x4096", "40x24x512"):
        gemm = Gemm.parse(shape, out="f16")
        least = min(estimated_cycles(gemm, each) for each in candidates(gemm))
        assert estimated_cycles(gemm, choose_hopper_tiles(gemm)) == least


def test_the_constants_do_on_the_record_what_their_file_says():
    """If this fails, the model or the record has changed: run scripts/fit_cost_model.py."""
    stated, found = json.loads(CONSTANTS_FILE.read_bytes()), fit_cost_model.qualities(FITTED)
    assert found == {key: stated[key] for key in found}
    assert found["held_out"]["mean_slowdown"] < 1.03
