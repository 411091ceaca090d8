import runpy

import pytest

from tltoolkit.errors import ToolkitError
from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper import kernel
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.lessons.hopper_excerpts import excerpt
from tltoolkit.lessons.hopper_miniatures import MbarrierState, mbarrier_states
from tltoolkit.lessons.hopper_trials import build_with, show_choice


def test_the_lesson_is_silent_when_imported_and_runs_outside_a_checkout(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_module("tltoolkit.lessons.hopper")
    assert capsys.readouterr().out == ""
    runpy.run_module("tltoolkit.lessons.hopper", run_name="__main__")
    shown = capsys.readouterr().out
    assert "wgmma.wait_group.sync.aligned 1;" in shown
    assert "+ stmatrix.sync.aligned" in shown
    assert "error [proxy-fence]" in shown
    assert not list(tmp_path.iterdir())


def test_an_experiment_that_shows_something_else_stops_the_lesson():
    sound = build_with(Gemm.parse("64x64x512", out="f16"), HopperTiles(64, 64, stages=2))
    with pytest.raises(ToolkitError, match="does not give"):
        sound.show_fault(expected="nothing orders")
    with pytest.raises(ToolkitError, match="is wrong"):
        sound.without("fence.proxy.async").show_right()


def test_an_mbarrier_can_lack_arrivals_and_bytes_at_once():
    events = ["mbarrier.init.shared.b64 [full], 3", "mbarrier.arrive.expect_tx.shared.b64 _, [full], 16"]
    assert mbarrier_states(events) == [MbarrierState(0, 3, 0, 1), MbarrierState(0, 2, 16, 1)]


def test_an_mbarrier_that_was_never_set_up_has_no_state():
    with pytest.raises(ToolkitError, match="not understood"):
        mbarrier_states(["mbarrier.arrive.shared.b64 _, [full]"])


@pytest.mark.parametrize(
    ("shape", "named"),
    [
        ("4096", set()),
        ("3000", {"cluster"}),
        ("128x1024x16384", {"cluster", "parts of K"}),
        ("256x256x65536", {"parts of K"}),
    ],
)
def test_a_choice_names_its_cluster_and_its_split(capsys, shape, named):
    show_choice(shape)
    shown = capsys.readouterr().out
    assert {each for each in ("cluster", "parts of K") if each in shown} == named


def test_an_excerpt_leaves_out_only_the_branches_that_it_is_told_to():
    whole, cut = (excerpt(kernel, "def multiply", without=texts) for texts in ((), ("overlap",)))
    assert "start_share" in whole and "start_share" not in cut
    assert "if step > 0:" in cut


@pytest.mark.parametrize("start", ["def no_such_macro", "for step"])
def test_an_excerpt_must_name_exactly_one_statement(start):
    with pytest.raises(ToolkitError, match="not one"):
        excerpt(kernel, start)
