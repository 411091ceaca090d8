import re

import gpu_ladder
from support import ROOT

from tltoolkit.site import speed
from tltoolkit.site.gpu_records import GpuRecords

RECORDS = GpuRecords(ROOT / "gpu_records")


def test_the_record_has_the_rungs_that_the_script_builds():
    recorded = [(each["shape"], each["title"]) for each in RECORDS.lines("ladder.jsonl")[1]]
    assert recorded == [(str(rung.plan.gemm.shape), rung.title) for _, rung in gpu_ladder.rungs(ROOT)]


def test_the_page_has_every_rung():
    shown = re.findall(r"generated: rung (.+) -->", (ROOT / "docs" / "speed.md").read_text())
    assert shown == [title for title in speed.rung_sections(RECORDS) if title != "Without"]


def test_a_rung_shows_only_what_it_adds():
    sections = speed.rung_sections(RECORDS)
    assert "stmatrix.sync" in sections["stmatrix and TMA stores"]
    assert "wgmma.mma_async" not in sections["stmatrix and TMA stores"]
    assert "no new kind of instruction" in sections["Persistent blocks"]


def test_the_suite_is_on_record_in_full():
    assert speed.suite_table(RECORDS).count("| wgmma |") == len(speed.SUITE_SHAPES) * len(speed.SUITE_TYPES)
