"""What is in an output folder survives a build that has no right to replace it."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import ROOT, run_command

from tltoolkit.errors import InputError
from tltoolkit.evidence.filing import file_build
from tltoolkit.evidence.folder import ResultFolder, find_folders
from tltoolkit.evidence.record import Check
from tltoolkit.evidence.report import write_report

PASSED = ResultFolder.open(ROOT / "tests" / "data" / "release-0.1.0" / "sm_80-mma-f16-f32-f32-row.col-16x16x16")
FAILED = replace(PASSED.evidence, checks=(Check.of("build", False, "the compiler crashed"),))
NAME = PASSED.path.name


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.fixture
def home(tmp_path):
    folder = ResultFolder.open(shutil.copytree(PASSED.path, tmp_path / NAME))
    folder.add_gpu_record({"kind": "run", "card": {"name": "A"}, "status": "pass", "reason": "", "ptx_sha256": "0"})
    return folder.path


def test_a_failed_rebuild_goes_beside_the_folder_that_passed_until_one_passes(home, tmp_path):
    before = contents(home)
    failed = file_build(tmp_path, NAME, FAILED, {"before.tir": "new"})
    assert (contents(home), failed.read("before.tir")) == (before, b"new")
    assert [each.path for each in find_folders([tmp_path])] == [home]
    write_report(tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert "the compiler crashed" in page and f'href="failed-rebuilds/{NAME}/before.tir"' in page
    assert file_build(tmp_path, NAME, PASSED.evidence, PASSED.artifacts()).path == home
    assert not failed.path.parent.exists()


def test_a_full_disk_leaves_the_folder_whole(home, tmp_path, monkeypatch):
    before, write = contents(home), Path.write_bytes
    monkeypatch.setattr(
        Path, "write_bytes", lambda path, data: write(Path("/dev/full") if data == b"2" else path, data)
    )
    with pytest.raises(OSError, match="No space"):
        file_build(tmp_path, NAME, PASSED.evidence, {"before.tir": "1", "kernel.ptx": "2"})
    assert contents(home) == before


def test_a_broken_folder_is_mended_and_a_users_is_left_alone(home, tmp_path):
    (home / "evidence.json").unlink()
    assert file_build(tmp_path, NAME, PASSED.evidence, PASSED.artifacts()).evidence == PASSED.evidence
    shutil.rmtree(home), home.mkdir(), (home / "kernel.cu").write_text("mine")
    with pytest.raises(InputError, match=r"kernel\.cu is not part of a result folder"):
        file_build(tmp_path, NAME, PASSED.evidence, PASSED.artifacts())
    assert contents(home) == {home / "kernel.cu": b"mine"}


def test_a_users_index_page_stops_the_build_before_it_starts(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    code, _, error = run_command("mre", "--arch", "89", "--shape", "16", "--out", tmp_path)
    assert (code, contents(tmp_path)) == (2, {tmp_path / "index.html": b"mine"})
    assert "index.html is not a report" in error
