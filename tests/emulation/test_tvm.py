import json
import os
from pathlib import Path

import pytest
from emulating import emulate
from relax_models import TOLERANCE
from support import ROOT

MODEL = Path(__file__).with_name("programs") / "relax_model.py"


def test_a_relax_model_equals_the_cpu_target(tmp_path):
    done = emulate(tmp_path, MODEL, options=["--arch", "8.9"])
    assert (done.code, done.out) == (0, "equal on 8.9\n"), done.err
    assert len(done.statuses) > 2


@pytest.mark.parametrize("arch", ["sm_89", "sm_90"])
def test_compiled_models_equal_the_cpu_target(tmp_path, arch):
    """The static block goes through a shared library, and the dynamic one runs at an aligned length and an odd one."""
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    options = ["--arch", arch, "--schedules", "2"]
    done = emulate(tmp_path, MODEL.with_name("compiled_models.py"), arch, options=options, PYTHONPATH=paths)
    assert (done.code, done.rules, set(done.statuses)) == (0, [], {"pass"}), done.err
    printed = json.loads(done.out)
    assert len(printed["errors"]) == 5
    assert all(error < TOLERANCE for error in printed["errors"].values()), printed["errors"]
    assert printed["modules"] == []  # dlight's intrinsics, which take seconds to import


def test_an_overrun_within_the_virtual_machines_pool(tmp_path):
    done = emulate(tmp_path, MODEL, "overruns")
    assert (done.code, done.rules) == (1, ["out-of-bounds"]), done.err
    assert "[0, 100], outside" in done.report["findings"][0]["message"]


def test_the_reduced_fault_of_dlight(tmp_path):
    done = emulate(tmp_path, ROOT / "mre" / "faults" / "tvm_dlight_gemv.py", options=["--arch", "sm_89"])
    assert (done.code, done.statuses, done.rules) == (1, ["pass", "fail"], ["out-of-bounds"]), done.err
    assert "y[0, 100], outside y" in done.report["findings"][0]["message"]
    assert "the command exited with 1" in done.err
