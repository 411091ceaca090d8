"""What the pages say of TVM where no claim can: mostly that something is not there."""

import importlib.util
import re
from pathlib import Path

import pytest
from support import ROOT

from tltoolkit.errors import InputError
from tltoolkit.site.pitfalls import pitfalls_in_brief

TVM = Path(importlib.util.find_spec("tvm").origin).parent
DOCS = ROOT / "docs"


def names_in(files, *names):
    return {name for file in files for content in [file.read_bytes()] for name in names if name.encode() in content}


def test_of_the_rumoured_switches_only_two_exist():
    real = {"use_async_copy", "max_num_threads", "RewriteTensorize"}
    rumoured = ("tvm_use_tensorcore", "LowerTensorCore", "RewriteTensorCore", "RewriteForTensorCore")
    assert names_in(TVM.glob("lib/*.so"), *real, *rumoured) == real
    assert names_in(TVM.rglob("*.py"), *real, *rumoured) == real


def test_no_tensor_intrinsic_uses_wgmma_or_voltas_shape():
    assert names_in(TVM.glob("s_tir/tensor_intrin/*.py"), "wgmma", "m8n8k4", "m16n8k8") == {"m16n8k8"}


def test_each_gemm_primitive_has_one_implementation():
    import tvm  # noqa: F401
    from tvm.tirx.operator.tile_primitive import list_registered_schedules

    found = {
        name.rpartition(".")[2]: each["cuda"] for name, each in list_registered_schedules().items() if "gemm" in name
    }
    assert found == {"gemm": ["mma.m16n8k*"], "gemm_async": ["tcgen05"]}


def test_the_lines_shown_for_each_way_in_are_those_that_its_claim_builds():
    page = (DOCS / "choosing.md").read_text()
    shown = re.findall(r'^```python\n(.*?)^```$.*?^source = "(.*?):', page, re.MULTILINE | re.DOTALL)
    assert len(shown) == 5
    for snippet, file in shown:
        lines = {line.strip() for line in (DOCS / file).read_text().splitlines()}
        assert {line.strip() for line in snippet.splitlines()} <= lines, file


def test_each_pitfall_has_a_symptom_a_cause_a_remedy_and_a_claim():
    _, *sections = (DOCS / "pitfalls.md").read_text().split("\n### ")
    for section in sections:
        assert re.search(r"\*\*Symptom\..*\*\*Cause\..*\*\*What to do\..*```claim", section, re.DOTALL), section
    assert len(pitfalls_in_brief(DOCS / "pitfalls.md").splitlines()) == 2 + len(sections) > 10


def test_a_pitfall_in_brief_is_its_heading_and_the_start_of_its_remedy(tmp_path):
    page = tmp_path / "pitfalls.md"
    page.write_text("# All\n\n### TVM's `a.b` fails\n\n**What to do.** Call [`c.d`](e.md#f)\nor [g](#h). Not this.\n")
    assert pitfalls_in_brief(page).splitlines()[-1] == (
        "| [TVM's `a.b` fails](/pitfalls.md#tvms-ab-fails) | Call [`c.d`](/e.md#f) or [g](/pitfalls.md#h). |"
    )
    page.write_text("### Hopeless\n")
    with pytest.raises(InputError, match="'Hopeless' needs"):
        pitfalls_in_brief(page)
