import re

import gpu_ladder
import pytest
from support import ROOT

from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper.tuner import choose_hopper_tiles
from tltoolkit.site import ladder, speed
from tltoolkit.site.gpu_records import GpuRecords

RECORDS = GpuRecords(ROOT / "gpu_records")
MAIN, OTHERS = ladder.rungs(RECORDS)
PARTS = {**ladder.parts(RECORDS), **speed.parts(RECORDS)}
PAGES = {"speed.md": ROOT / "docs" / "speed.md", "lessons/hopper.md": ROOT / "tltoolkit" / "lessons" / "hopper.py"}


def test_the_record_has_the_rungs_that_the_script_builds():
    recorded = [(each["shape"], each["title"]) for each in RECORDS.lines("ladder.jsonl")[1]]
    assert recorded == [(str(rung.plan.gemm.shape), rung.title) for _, rung in gpu_ladder.rungs(ROOT)]


def test_each_rung_has_a_section_on_the_page_that_its_link_names():
    for rung in (*MAIN, *OTHERS):
        page = PAGES[re.search(r"\(/(.+)#", rung.link)[1]].read_text()
        assert f"## {rung.title}\n" in page
        if rung.is_pipelined or rung in MAIN:
            assert f"generated: {'gain' if rung.is_pipelined else 'rung'} {rung.title} -->" in page


def test_a_rung_shows_only_what_it_adds():
    assert "cp.async.cg" in PARTS["rung A swizzle"]()
    assert "mma.sync" not in PARTS["rung A swizzle"]()
    assert "no new kind of instruction" in PARTS["rung Tiles of 128x128"]()


def test_a_technique_for_other_shapes_is_compared_on_its_own_shape():
    for rung in OTHERS:
        assert (rung.below["title"], rung.below["shape"]) == ("Without", rung.record["shape"])


@pytest.mark.parametrize(
    ("title", "baseline"),
    [
        ("TMA and a producer warp", "for the tensorized kernel."),
        ("Persistent blocks", "for the kernel of the section before, [stmatrix and TMA stores]("),
        ("Multicast", "for the tuner's best choice without this technique"),
        ("Split K through a workspace", "K split among a cluster"),
        ("An early start", "for the same kernel with the option"),
    ],
)
def test_a_gain_names_its_baseline(title, baseline):
    assert baseline in PARTS[f"gain {title}"]()


def test_the_bars_are_as_long_as_their_ratios():
    widths = [float(each) for each in re.findall(r'<rect [^>]*width="([\d.]+)"', PARTS["ladder"]())]
    ratios = [each.record["ratio"] for each in MAIN]
    assert [each / widths[-1] for each in widths] == pytest.approx([each / ratios[-1] for each in ratios], abs=1e-3)


def test_f32_results_change_only_the_overlap_of_the_last_rung():
    f16, f32 = (vars(choose_hopper_tiles(Gemm.parse("4096", out=out))) for out in ("f16", "f32"))
    assert MAIN[-1].record["options"] == f16 | {"cluster": list(f16["cluster"])}
    assert [name for name in f16 if f16[name] != f32[name]] == ["overlap"]


@pytest.mark.parametrize("name", ["pipelined rungs", "rungs for other shapes", "suite", "time to evidence"])
def test_the_ratio_is_the_second_column(name):
    assert PARTS[name]().split(" | ")[1] == "Ratio"


def test_the_suite_is_on_record_in_full():
    assert speed.suite_table(RECORDS).count("| wgmma |") == len(speed.SUITE_SHAPES) * len(speed.SUITE_TYPES)
