"""The reduced examples of mre/faults still give the findings that the site prints for them."""

import re

import pytest
import record_faults
from support import ROOT

from tltoolkit.site.fault_records import read_evidence

RECORDED = [
    pytest.param(evidence.fault, entry, id=f"{entry['name']}-{entry['version'].split()[1]}")
    for evidence in read_evidence(ROOT)
    for entry in evidence.emulated
    if not entry["version"].startswith("TVM")  # tests/emulation runs that one
]


def named_lines(entry):
    """Lines of the example. Those of the PTX may move with the version of nvcc."""
    return [re.findall(r"\[[a-z-]+\] in|\.py:\d+", each) for each in entry["printed"]]


@pytest.mark.parametrize(("fault", "recorded"), RECORDED)
def test_an_example_gives_its_recorded_findings(fault, recorded, request):
    request.getfixturevalue(fault.name.partition("_")[0])
    found = record_faults.record(fault, recorded["version"])
    assert (found["launches"], named_lines(found)) == (recorded["launches"], named_lines(recorded))
