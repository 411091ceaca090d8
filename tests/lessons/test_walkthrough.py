import re
import runpy
from itertools import product

import numpy as np
import pytest
from tvm import s_tir

import tltoolkit
from tltoolkit.isa.fragments import accumulator_fragment
from tltoolkit.lessons import walkthrough
from tltoolkit.lessons.registers import watch


def test_its_rule_for_the_lanes_is_that_of_the_hardware():
    fragment = accumulator_fragment(16, 8).tiled(1, 2)
    for holder in product(range(32), range(8)):
        assert walkthrough.holder(*fragment.position(*holder)) == holder


def test_the_loops_do_not_match_the_intrinsic_before_they_are_scheduled():
    walkthrough.scheduled()  # registers it
    plain = s_tir.Schedule(walkthrough.matmul)
    with pytest.raises(s_tir.ScheduleError, match="doesn't match the tensor intrin"):
        plain.tensorize(plain.get_loops("C")[0], "walkthrough.mma")


def test_every_lane_is_watched_on_any_input():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 16, 16)).astype("float16")
    kernel = tltoolkit.build(walkthrough.scheduled(), "sm_89")
    load_a, _, *halves = watch(kernel.ptx, [a, b, np.zeros((16, 16), "float32")], "ldmatrix", "mma")
    product_ = a.astype("float32") @ b.T
    for row, col in product(range(16), range(16)):
        lane, value = walkthrough.holder(row, col)
        assert load_a.values(0, lane, "float16")[value // 2][1][value % 2] == a[row, col]
        assert halves[value // 4].values(0, lane, "float32")[value % 4][1] == product_[row, col]


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_it_runs_as_a_module_and_prints_what_its_prose_says(capsys):
    runpy.run_module("tltoolkit.lessons.walkthrough", run_name="__main__", alter_sys=True)
    printed = capsys.readouterr().out
    assert printed.count("--- difference in the IR ---") == 6
    assert "gives the address of A[5, 0:8]" in printed
    assert re.search(r"= +303 +C\[1, 2\]", printed)
    counts = re.findall(r"^ *\d+ (\w+) +(\d)$", printed, re.MULTILINE)
    assert counts[0][1] == "1"
    assert next(name for name, count in counts if count == "2") == "UnrollLoop"
    assert re.search(r"^\+ +T.tvm_storage_sync", printed, re.MULTILINE)
    assert len(re.findall(r"^HMMA.16816.F32 .*RZ ;$", printed, re.MULTILINE)) == 2
    assert re.search(r"fence.proxy.async.*\nbar.sync 0;\nwgmma.mma_async", printed)
