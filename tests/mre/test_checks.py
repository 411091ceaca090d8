"""Each check fails when what it guards is wrong."""

import pytest
from support import ROOT

from tltoolkit import ptx
from tltoolkit.mre.cases import expand
from tltoolkit.mre.checks import check_ptx, check_resources, check_sass


def plan(arch, path, shape="16"):
    return expand([arch], [shape], path=path)[0].plan()


def failed(checks):
    return [check.name for check in checks if check.status == "failed"]


@pytest.mark.parametrize(
    ("arch", "path", "old", "new", "expected"),
    [
        ("sm_89", "mma", "", "", []),
        ("sm_89", "mma", "m16n8k16", "m16n8k8", ["instruction"]),
        ("sm_89", "mma", "mma.sync", "// mma.sync", ["instruction"]),
        ("sm_89", "mma", "ldmatrix", "ld", ["ldmatrix"]),
        ("sm_89", "mma", "ret;", "wgmma.fence.sync.aligned; ret;", ["other-paths"]),
        ("sm_89", "mma", "ret;", "st.local.b32 [a], b; ret;", ["registers"]),
        ("sm_89", "wmma", "aligned.row.col", "aligned.col.row", ["instruction"]),
        ("sm_89", "wmma", "wmma.mma.sync", "mma.sync", ["instruction", "other-paths"]),
    ],
)
def test_ptx_checks(arch, path, old, new, expected):
    text = (ROOT / "ptx_samples" / f"{arch}_{path}.ptx").read_text()
    assert failed(check_ptx(plan(arch, path), ptx.parse(text.replace(old, new)))) == expected


@pytest.mark.parametrize(
    ("listing", "status"),
    [
        ("  /*0010*/  @P0 HGMMA.64x16x16.F32 R24, gdesc[UR4], RZ ;", "passed"),
        ("  /*0010*/  HMMA.16816.F32 R0, R1, R2, RZ ;", "failed"),
        ("  // HGMMA\n  /*0010*/  FFMA R0, R1, R2, R3 ;", "failed"),
    ],
)
def test_sass_check(listing, status):
    assert check_sass(plan("sm_90", "wgmma"), listing).status == status


@pytest.mark.parametrize(
    ("change", "notes", "expected"),
    [
        ({}, [], []),
        ({"spill_store_bytes": 4}, [], ["spills"]),
        ({"shared_bytes": 228 * 1024}, [], ["shared-memory"]),
        ({}, ["(C7510) wgmma.mma_async instructions are serialized"], ["asynchrony"]),
    ],
)
def test_resource_checks(change, notes, expected):
    resources = {"shared_bytes": 0, "spill_store_bytes": 0} | change
    assert failed(check_resources(plan("sm_90", "wgmma", "4096"), resources, notes)) == expected
