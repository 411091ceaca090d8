import os
import signal
import subprocess
import sys

import pytest
from misbehaving import obey

from tltoolkit.workers import run_isolated


def test_each_failure_is_charged_to_its_own_job():
    outcomes = dict(run_isolated(obey, ["a", "crash", "b", "raise", "c"], processes=2, timeout_seconds=120))
    assert [outcomes[index] for index in (0, 2, 4)] == ["A", "B", "C"]
    assert "Segmentation fault" in str(outcomes[1])
    assert "KeyError: 'surprise'" in str(outcomes[3])


def test_a_hung_job_is_stopped():
    ((_, outcome),) = run_isolated(obey, ["hang"], processes=1, timeout_seconds=0.5)
    assert "limit of 0.5 seconds" in str(outcome)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_busy_worker_ends_quietly_with_its_parent(number):
    job = "import os; print(os.getpid(), flush=True); sum(range(10**15))"  # holds the GIL, as a compiler does
    program = f"from tltoolkit.workers import run_isolated; list(run_isolated(exec, [{job!r}], 1, 600))"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as parent:
        worker = int(parent.stderr.readline())
        parent.send_signal(number)
        try:
            assert parent.communicate(timeout=60)[1] == b""  # the pipe ends only when both have gone
        except subprocess.TimeoutExpired:
            os.kill(worker, signal.SIGKILL)
            raise


def test_a_package_that_a_worker_lacks_is_named():
    ((_, outcome),) = run_isolated(__import__, ["absent.inner"], processes=1, timeout_seconds=120)
    assert outcome.exit_code == 3 and "needs absent, which is not installed" in str(outcome)
