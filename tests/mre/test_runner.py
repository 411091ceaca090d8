import json
from dataclasses import replace

import pytest
from misbehaving import crash_on_wmma

from tltoolkit.errors import InputError
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.evidence.record import Check
from tltoolkit.evidence.report import write_report
from tltoolkit.mre import cache
from tltoolkit.mre.cases import expand
from tltoolkit.mre.runner import run_cases

(SMALL,) = expand(["89"], ["16"], path="mma")


def test_a_crash_loses_only_its_own_kernel(tmp_path):
    wmma, mma = run_cases(expand(["89"], ["16"]), tmp_path, jobs=1, use_cache=False, build=crash_on_wmma)
    assert (wmma.status, mma.status) == ("fail", "pass")
    assert "Segmentation fault" in ResultFolder.open(wmma.folder.path).evidence.reason
    assert "Segmentation fault" in (tmp_path / "index.html").read_text()


@pytest.mark.usefixtures("small_folder")
def test_the_cache_key_covers_spec_code_and_tools(monkeypatch):
    assert cache.load(SMALL) is not None
    assert cache.load(expand(["89"], ["16x16x15"], path="mma")[0]) is None
    for name, value in (("_code_hash", "other"), ("tool_versions", {"nvrtc": "0"})):
        with monkeypatch.context() as patch:
            patch.setattr(cache, name, lambda value=value: value)
            assert cache.load(SMALL) is None


def test_a_damaged_cache_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("TLTOOLKIT_CACHE_DIR", str(tmp_path / "cache"))
    assert [run_cases([SMALL], tmp_path)[0].cached for _ in range(2)] == [False, True]
    next(tmp_path.glob("cache/*/*/kernel.ptx")).write_text("damaged")
    (result,) = run_cases([SMALL], tmp_path)
    assert (result.cached, result.status) == (False, "pass")


def test_a_rebuild_keeps_gpu_records_and_the_report_marks_stale_ones(small_folder):
    folder = ResultFolder.open(small_folder)
    record = {"kind": "run", "card": {"name": "A/B <card>"}, "status": "pass", "reason": "", "loaded_as": "ptx"}
    for digest in (folder.evidence.hashes["kernel.ptx"], "0" * 64):
        folder.add_gpu_record(record | {"ptx_sha256": digest})
    run_cases([SMALL], small_folder.parent)
    assert len(folder.gpu_records()) == 2
    page = (small_folder.parent / "index.html").read_text()
    assert all(words in page for words in ("out of date", "PTX JIT", "A/B &lt;card&gt;"))


def test_source_text_stays_text_in_the_report(small_folder):
    folder = ResultFolder.open(small_folder)
    ResultFolder.write(small_folder, replace(folder.evidence, checks=(Check.of("x", False, "<script>"),)), {})
    write_report(small_folder.parent)
    assert "<script>" not in (small_folder.parent / "index.html").read_text()


@pytest.mark.parametrize("key", ["hashes", "selection", "tools", "checks", "spec"])
def test_a_damaged_neighbour_is_flagged_in_the_report(key, small_folder):
    path = small_folder / "evidence.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: None}))
    write_report(small_folder.parent)
    assert "is damaged" in (small_folder.parent / "index.html").read_text()


def test_the_launch_plan_comes_from_tvms_host_code(tmp_path):
    (result,) = run_cases(expand(["90"], ["4096x2048x4104"], path="wgmma", layout="row.row"), tmp_path)
    plan = result.folder.launch_plan()
    (launch,) = plan.launches
    assert [each.shape for each in plan.buffers] == [(4096, 4104), (4104, 2048), (4096, 2048)]
    tiles = result.case.plan().tiles
    assert (launch.block, launch.cluster) == ((128 * (tiles.consumers + 1), 1, 1), (tiles.cluster_size, 1, 1))
    maps = [launch.tensor_maps[each.tensor_map] for each in launch.arguments]
    assert [(each.buffer, each.dims, each.stride_bytes) for each in maps] == [
        ("A", (4104, 4096), (8208,)),
        ("B", (2048, 4104), (4096,)),
        ("C", (2048, 4096), (8192,)),
    ]


@pytest.mark.parametrize(("content", "words"), [("{", "damaged"), ("[]", "damaged"), ('{"schema": 2}', "upgrade")])
def test_unreadable_evidence_is_named(content, words, tmp_path):
    (tmp_path / "evidence.json").write_text(content)
    with pytest.raises(InputError, match=f"evidence.json .*{words}"):
        ResultFolder.open(tmp_path)
