"""What `scripts/gpu_matrix.py` covers, and how it updates a record in part."""

import json

import gpu_matrix

from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.site.gpu_records import GpuRecords

CARD = {"name": "a card", "arch": "sm_90"}


def write(path, *entries):
    path.write_text("".join(json.dumps(each) + "\n" for each in ({"card": CARD | {"name": "the first"}}, *entries)))
    return path


def entry(name, **fields):
    return {"name": name, "ptx_sha256": "old", "status": "pass", "memcheck": "clean"} | fields


def test_the_fused_cases_reach_each_way_in_which_the_pipelined_kernel_ends():
    cases = gpu_matrix.batched_and_fused()
    assert not any(case.obstacle for case in cases)
    assert all(str(case.gemm.shape) in gpu_matrix.UNDER_MEMCHECK for case in cases)
    tiles = [case.plan().tiles for case in cases if case.gemm.epilogue and case.plan().kernel == "pipelined"]
    assert any(each.splits > 1 for each in tiles) and any(each.parts > 1 for each in tiles)
    assert any(each.overlap for each in tiles) and not all(each.tma_store for each in tiles)
    assert {each.multiprocessors for each in tiles} == {114, 132}


def test_an_update_builds_what_is_new_failed_or_pipelined(tmp_path, monkeypatch):
    cases = gpu_matrix.expand(["89", "90", "120"], ["16", "2048", "32"], path="auto")
    monkeypatch.setattr(gpu_matrix, "matrix", lambda: cases)
    failed, _, new, _, pipelined, faulted = cases[:6]
    kept = [entry(case.name) for case in cases[:6] if case not in (failed, new, faulted)]
    bad = [entry(failed.name, status="fail"), entry(faulted.name, memcheck="not clean")]
    assert gpu_matrix.cases_to_update(write(tmp_path / "record", *kept, *bad)) == [failed, new, pipelined, faulted]


def test_an_update_runs_changed_ptx_once_and_keeps_the_other_entries(small_folder, tmp_path, monkeypatch):
    digest, ran = ResultFolder.open(small_folder).evidence.hashes["kernel.ptx"], []

    def run_on_gpu(_kind, folders, processes):
        ran.extend(folders)
        return [{"card": CARD, "ptx_sha256": digest, "status": "pass"} for _ in folders]

    monkeypatch.setattr(gpu_matrix, "run_on_gpu", run_on_gpu)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    record = write(tmp_path / "matrix.jsonl", entry("sm_70-other"), entry(small_folder.name))
    assert gpu_matrix.run(small_folder, record, updates=True) and gpu_matrix.run(small_folder, record, updates=True)
    header, (other, updated) = gpu_matrix.read_record(record)
    assert (len(ran), header["card"]["name"], other) == (1, "the first", entry("sm_70-other"))
    assert (updated["ptx_sha256"], updated["card"]) == (digest, "a card") and "date" in updated
    assert GpuRecords(tmp_path).by_kernel()[small_folder.name][0]["card"]["name"] == "a card"
