"""A result folder that has lost a file, or has a damaged one, is named wherever folders are read."""

import json
import shutil

import pytest
from support import ROOT, run_json

from tltoolkit.evidence.report import write_report

WHOLE = ROOT / "tests" / "data" / "release-0.1.0" / "sm_80-mma-f16-f32-f32-row.col-16x16x16"


@pytest.fixture
def broken(tmp_path):
    """Still whole, beside another that stays so and a folder of the user's."""
    (tmp_path / "notes").mkdir()
    shutil.copytree(WHOLE, tmp_path / "whole")
    return shutil.copytree(WHOLE, tmp_path / "broken")


def assert_named(folder):
    code, report = run_json("sim", folder.parent)
    assert (code, [each["status"] for each in report["results"]]) == (2, ["pass"])
    (error,) = report["errors"]
    assert str(folder) in error
    for command in ("run", "bench"):
        code, report = run_json(command, folder.parent)
        assert code == 2 and str(folder) in report["error"]


@pytest.mark.parametrize("content", [None, "", "{"])
@pytest.mark.parametrize("name", ["evidence.json", "launch.json", "kernel.ptx"])
def test_a_missing_or_damaged_file(broken, name, content):
    (broken / name).unlink() if content is None else (broken / name).write_text(content)
    assert_named(broken)


def test_evidence_of_another_gemm(broken):
    evidence = json.loads((WHOLE / "evidence.json").read_text())
    evidence["spec"]["dtype"] = "bf16"
    (broken / "evidence.json").write_text(json.dumps(evidence))
    assert_named(broken)


def test_a_folder_that_has_only_its_name_left(broken):
    shutil.rmtree(broken)
    (empty := broken.with_name(WHOLE.name)).mkdir()
    assert_named(empty)
    write_report(empty.parent)
    assert f"{empty}/evidence.json" in (empty.parent / "index.html").read_text()
