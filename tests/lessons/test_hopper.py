import runpy

import pytest

from tltoolkit.errors import ToolkitError
from tltoolkit.gemm import Gemm
from tltoolkit.kernels.hopper import kernel
from tltoolkit.kernels.hopper.tiles import HopperTiles
from tltoolkit.lessons.hopper_excerpts import excerpt
from tltoolkit.lessons.hopper_trials import build_with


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


def test_an_excerpt_leaves_out_only_the_branches_that_it_is_told_to():
    whole, cut = (excerpt(kernel, "def multiply", without=texts) for texts in ((), ("overlap",)))
    assert "start_share" in whole and "start_share" not in cut
    assert "if step > 0:" in cut


@pytest.mark.parametrize("start", ["def no_such_macro", "for step"])
def test_an_excerpt_must_name_exactly_one_statement(start):
    with pytest.raises(ToolkitError, match="not one"):
        excerpt(kernel, start)
