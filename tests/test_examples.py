import runpy

import pytest
from support import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "mre").glob("*.py")), ids=lambda path: path.stem)
def test_what_the_example_shows_is_still_true(path, capsys):
    with pytest.raises(SystemExit) as exit_:
        runpy.run_path(str(path), run_name="__main__")
    assert exit_.value.code == 0, capsys.readouterr().out
    assert path.name in (ROOT / "mre" / "README.md").read_text()
