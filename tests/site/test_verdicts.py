"""The boxes that claims become."""

import html
import json
import sys
import tempfile
from pathlib import Path

import pytest
from support import ROOT, tltoolkit_cli

from tltoolkit.site.blocks import find_blocks
from tltoolkit.site.claims import parse_claim
from tltoolkit.site.excerpts import excerpts
from tltoolkit.site.judging import judge
from tltoolkit.site.subjects import Subject
from tltoolkit.site.verdicts import render, summary, title_of, without_folders
from tltoolkit.site.verification import verify_claims


def claim_in(folder, text):
    (folder / "page.md").write_text(f"```claim\n{text}\n```\n")
    (block,) = find_blocks([folder / "page.md"])
    return parse_claim(block)


def test_a_box_names_its_kernel_in_words(tmp_path):
    claim = claim_in(tmp_path, 'arch = 89\npath = "mma"\nlayout = "col.row"\nout_dtype = "f16"\nforbid = ["wmma"]')
    assert title_of(claim.subject) == "our f16 matrix multiply of 16x16x16, using mma.sync on sm_89"
    assert summary(claim) == (
        "A is column-major and B is row-major. The products are summed in f32, and the result is stored as f16. "
        "The PTX contains no <code>wmma</code>."
    )


@pytest.mark.parametrize(
    "folder",
    [f"{sys.prefix}/lib/site-packages/nvidia", f"{tempfile.gettempdir()}/tltoolkit-1", "/my clone/docs", "/opt/cuda"],
)
def test_no_folder_of_the_builder_reaches_a_box(folder, tmp_path):
    claim = claim_in(tmp_path, 'arch = 89\nrejected = "refused"')
    text = f"refused {folder}/mma.h(7)"
    assert without_folders(f'"{folder}/mma.h" -I{folder}/k', Path("/my clone")) == '"mma.h" -Ik'
    if " " not in folder:
        box = render(judge(claim, Subject(rejection=text, printed=text)), tmp_path)
        assert box.count(" mma.h") == 2 and folder[:4] not in box


@pytest.mark.parametrize("text", ["a / b // c", "x[i]/2/y", "docs/examples/k.py", "https://a.org/b/c", "/*0010*/ HMMA"])
def test_what_is_no_absolute_path_stays(text):
    assert without_folders(text, ROOT) == text


def test_a_compilers_note_on_its_own_header_loses_the_folder(tmp_path):
    source = ROOT / "docs" / "examples" / "store_with_cast.cu"
    (tmp_path / "k.cu").write_text(source.read_text())
    (judgement,) = verify_claims([claim_in(tmp_path, 'arch = 80\nsource = "k.cu"\nrejected = "mma.h"')])
    assert "/mma.h" in judgement.findings[0].lines[0].text
    box = html.unescape(render(judgement, tmp_path))
    assert "mma.h" in box and "/mma.h" not in box


def test_an_example_is_shown_with_what_it_uses(tmp_path):
    (tmp_path / "helpers.py").write_text("from main import wanted\n\ndef helper(): wanted\n\ndef spare(): ...\n")
    (tmp_path / "main.py").write_text(
        "import os\nimport sys\nfrom helpers import helper as h, spare\n\n# why\nsch = h()\nsch.bind(os)\n\n"
        "def other(): sys\n\n@sch.wrap\ndef wanted(): ...\n\nif __name__ == '__main__':\n    print(sch)\n"
    )
    assert {file.name: text for file, text in excerpts(tmp_path / "main.py", "wanted").items()} == {
        "main.py": "import os\nfrom helpers import helper as h, spare\n\n# why\nsch = h()\nsch.bind(os)\n\n"
        "@sch.wrap\ndef wanted(): ...",
        "helpers.py": "from main import wanted\n\ndef helper(): wanted",
    }


def test_only_an_expected_refusal_keeps_its_warnings_off_the_terminal(tmp_path):
    endings = {"expected": "raise ValueError('no')", "unexpected": "raise KeyError", "crash": "os._exit(9)"}
    for name, ending in endings.items():
        (tmp_path / f"{name}.py").write_text(f"import os\nos.write(2, b'warning of {name}\\n')\n{ending}\n")
    claims = (f'```claim\narch = 89\nsource = "{name}.py"\nrejected = "ValueError: no"\n```\n' for name in endings)
    (tmp_path / "page.md").write_text("".join(claims))
    done = tltoolkit_cli("verify", tmp_path / "page.md", "--json")
    assert sorted(done.stderr.splitlines()) == ["warning of crash", "warning of unexpected"]
    kept = json.loads(done.stdout)["claims"][0]["assertions"][0]["lines"][-1]
    assert kept == {"file": "standard error", "line": 1, "text": "warning of expected"}
