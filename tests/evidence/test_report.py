from dataclasses import fields, replace

import pytest
from support import ROOT, run_command

from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.evidence.report import refresh_report, write_report
from tltoolkit.evidence.wording import CHECK_MEANINGS, kind_in_words, tiles_in_words
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.kernels.tiles import Tiles
from tltoolkit.mre.cases import expand

RELEASE = ROOT / "tests" / "data" / "release-0.1.0"
OLD = ResultFolder.open(RELEASE / "sm_90-wgmma-f16-f32-f32-row.col-64x64x16384").evidence


def test_unsupported_cases_stay_listed_until_they_are_built(small_folder):
    root = small_folder.parent
    write_report(root, {"first": "needs <sm_90> & more", "later": "not yet"})
    write_report(root, {"second": "no such type"})
    small_folder.rename(root / "later")
    refresh_report(root)
    page = (root / "index.html").read_text()
    assert "<code>first</code>: needs &lt;sm_90&gt; &amp; more" in page and "<code>second</code>" in page
    assert "2 unsupported" in page and "not yet" not in page


def test_the_summaries_say_when_no_value_was_checked(tmp_path):
    for options, is_said in ((["--no-sim"], True), ([], False)):
        _, out, _ = run_command("mre", "--arch", "89", "--path", "mma", "--shape", "16", "--out", tmp_path, *options)
        summary = (tmp_path / "index.html").read_text().partition("<table>")[0]
        assert ("no value was checked" in out.splitlines()[-1]) == is_said
        assert ("The build checked no value for 1 of the 1 that passed" in summary) == is_said


def test_the_report_gives_the_kernel_in_words(small_folder):
    page = (small_folder.parent / "index.html").read_text()
    assert "computes a tile of C of 16x16, in steps of 16 along K" in page
    assert "through_registers" not in page and "can say it" not in page


def test_the_tiles_of_an_older_release_and_of_an_unknown_one():
    assert "tiles of C of 64x32" in tiles_in_words(OLD) and "16 parts" in tiles_in_words(OLD)
    assert "this choice: the shape repays a pipeline" in kind_in_words(OLD)
    assert "does not know" in tiles_in_words(replace(OLD, selection={"tiles": {"block": 3}}))


@pytest.mark.parametrize(("kind", "path"), [(Tiles, "mma"), (HopperTiles, "wgmma")])
def test_every_switch_among_the_tiles_has_words(kind, path):
    selection = expand(["90"], ["4096"], path=path)[0].selection()
    for switch in (each.name for each in fields(kind) if each.type is bool):
        both = ({"tiles": selection["tiles"] | {switch: value}} for value in (False, True))
        assert len({tiles_in_words(replace(OLD, selection=each)) for each in both}) == 2, switch


def test_every_check_has_a_meaning(small_folder):
    assert {each.name for each in (*OLD.checks, *ResultFolder.open(small_folder).evidence.checks)} <= {*CHECK_MEANINGS}
