import re
from dataclasses import replace

import pytest
from support import ROOT

from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.evidence.record import Check, Line
from tltoolkit.mre.cases import expand
from tltoolkit.site import evidence_listings
from tltoolkit.site.evidence_matrix import evidence_matrix
from tltoolkit.site.evidence_page import evidence_page

OLD = ResultFolder.open(ROOT / "tests/data/release-0.1.0/sm_80-mma-f16-f32-f32-row.col-16x16x16")


def cited(page):
    """The fragments that the page links to, each of which must be the id of a line."""
    fragments = re.findall(r"\]\(#(\w+-\d+)\)", page)
    assert all(f'id="{each}"' in page for each in fragments)
    return fragments


def test_the_page_of_an_older_release_reads_well_and_opens_at_its_proof():
    page, proof = evidence_page(OLD, []), OLD.evidence.check("instruction").lines[0].line
    assert "can say it" in OLD.evidence.selection["why"] and "can say it" not in page
    assert "a TVM schedule splits them into tiles" in page
    assert cited(page)[0] == f"ptx-{proof}"
    assert re.search(rf'id="ptx-{proof}" class="marked" data-opens data-cuda="\d+ \d+" data-ptx="{proof}"', page)
    assert re.search(rf'data-ptx="{proof}"><i>/\*\w+\*/</i> <b>HMMA', page)


def test_links_are_made_once(monkeypatch):
    page = evidence_page(OLD, [])
    monkeypatch.setattr(evidence_listings, "link_lines", None)
    assert evidence_page(OLD, []) == page


@pytest.mark.parametrize(
    ("kept", "words"),
    [([], "before it had made any"), (["kernel.cu"], "no <code>kernel.ptx"), (["kernel.cu", "kernel.ptx"], "Click")],
)
def test_a_build_that_stopped_shows_what_it_made(kept, words, tmp_path):
    evidence = replace(OLD.evidence, checks=(Check.of("build", False, "<refused>"),), resources={})
    page = evidence_page(ResultFolder.write(tmp_path, evidence, {name: OLD.read(name) for name in kept}), [])
    assert words in page and "**It failed**" in page and "&lt;refused&gt;" in page
    assert page.count('<section class="listing"') == len(kept)


def test_a_failed_check_opens_the_listing_and_a_line_that_is_not_there_gets_no_link(tmp_path):
    fault = Check.of("hazards", False, "a fault", (Line("kernel.ptx", 30, ""),))
    stray = Check.of("other", False, "a stray", (Line("kernel.ptx", 10**6, ""),))
    evidence = replace(OLD.evidence, checks=(*OLD.evidence.checks, fault, stray))
    page = evidence_page(ResultFolder.write(tmp_path, evidence, OLD.artifacts()), [])
    assert cited(page)[-1] == "ptx-30" and 'id="ptx-30" class="marked" data-opens' in page


def test_the_matrix_prints_each_reason_and_tells_a_cubin_from_jit():
    cases = expand(shapes=["16"], dtypes=["all"])
    folders = {case.name: replace(OLD, path=OLD.path.with_name(case.name)) for case in cases}
    run = {"status": "pass", "ptx_sha256": OLD.evidence.hashes["kernel.ptx"], "card": {"name": "H100"}}
    records = {
        "sm_80": [run | {"loaded_as": "cubin", "ptx_sha256": "stale"}],
        "sm_86": [run | {"loaded_as": "cubin", "status": "fail"}],
        "sm_89": [run | {"loaded_as": "ptx"}],
        "sm_90": [run | {"loaded_as": "ptx"}, run | {"loaded_as": "cubin"}],
    }
    matrix = evidence_matrix(folders, lambda folder: records.get(folder.path.name.partition("-")[0], []))
    rows = {cells[0]: cells[1:] for line in matrix.split("\n") if (cells := line.strip("| ").split(" | "))}
    marks = [rows[f"{arch} mma"][0].partition(".md)")[2].strip() for arch in records]
    assert marks == ["", "", "(&#10003;)", "&#10003;"]
    assert re.search(r"\*\*\(&#10003;\)\*\* .*\(H100\).* is not what ran", matrix)
    number = re.fullmatch(r"no<sup>(\d+)</sup>", rows["sm_75 mma"][1])[1]
    assert f"\n{number}. hardware limit: mma on bf16 needs sm&#95;80" in matrix


def test_a_long_list_of_registers_is_shortened_in_the_proof():
    folder = ResultFolder.open(OLD.path.with_name("sm_90-wgmma-f16-f32-f32-row.col-64x64x16384"))
    assert re.search(r"\nwgmma\S+ \{%f\d+, \.\.\., %f\d+\}, ", evidence_page(folder, []))
