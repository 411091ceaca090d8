"""The page on faults in public code says what the records say, and no more."""

import re
import shutil

import pytest
from support import ROOT

from tltoolkit.errors import InputError
from tltoolkit.site import faults
from tltoolkit.site.fault_records import EXAMPLES, FINDINGS, FaultEvidence, read_evidence

EVIDENCE = read_evidence(ROOT)
QUIET = {"version": "TVM 0.27", "launch": 1, "runs": 200, "wrong_alone": 0, "wrong_beside": 0, "crash": ""}
QUIET |= {"memcheck": "", "racecheck": "", "initcheck": ""}


def test_each_example_has_its_section_under_its_kind():
    page = (ROOT / "docs" / "faults.md").read_text()
    assert {each.fault.path for each in EVIDENCE} == set((ROOT / EXAMPLES).glob("*.py"))
    for fault in (each.fault for each in EVIDENCE):
        before = page[: page.index(f"<!-- generated: fault: {fault.name} -->")]
        headings = [re.findall(rf"^{level} (.*)", before, re.M)[-1] for level in ("##", "###")]
        assert headings == [fault.kind, fault.title]


@pytest.mark.parametrize("evidence", EVIDENCE, ids=lambda each: each.fault.name)
def test_the_record_has_a_sound_launch_and_the_rules_that_the_example_names(evidence):
    text, first = evidence.fault.path.read_text(), evidence.emulated[0]
    assert {entry["launches"][0] for entry in evidence.emulated} == {"pass"}
    assert set(re.search(r"^Finding: (.*)", text, re.M)[1].split(", ")) <= set(first["rules"])
    assert ("Mended in Triton 3.9" in text) == (not evidence.emulated[-1]["rules"])
    assert not re.search(r"\s/\w", faults.details(evidence))  # a path of the machine that made the record


@pytest.mark.parametrize(
    ("control", "faulty", "expected"),
    [
        ({}, {}, "Run but not seen"),
        ({}, {"wrong_beside": 3, "racecheck": "a race"}, "Confirmed by wrong values"),
        ({}, {"crash": "misaligned address"}, "Confirmed by a crash"),
        ({}, {"memcheck": "an overrun"}, "Confirmed by compute-sanitizer"),
        ({"racecheck": "a race"}, {"racecheck": "a race"}, "Run but not seen"),
        ({"wrong_alone": 1}, {"wrong_alone": 90}, "Run but not seen"),
    ],
)
def test_only_what_no_control_shows_confirms_a_fault(control, faulty, expected):
    launched = [QUIET | control | {"side": "control"}, QUIET | faulty | {"side": "faulty"}]
    assert faults.answer(FaultEvidence(EVIDENCE[0].fault, EVIDENCE[0].emulated, launched, False)) == expected


def test_a_changed_example_outdates_both_records(tmp_path):
    for folder in (EXAMPLES, "gpu_records"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    old = EVIDENCE[0].fault
    (tmp_path / EXAMPLES / old.path.name).write_text(old.path.read_text() + "# changed\n")
    with pytest.raises(InputError, match=f"record_faults.py {old.name}"):
        read_evidence(tmp_path)

    new_hash = faults.read_faults(tmp_path)[0].sha256
    (tmp_path / FINDINGS).write_text((ROOT / FINDINGS).read_text().replace(old.sha256, new_hash))
    assert faults.answer(read_evidence(tmp_path)[0]) == "Out of date"
