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
