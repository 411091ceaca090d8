"""Faulty kernels modelled on public reports, each beside its correct twin, and real faults of TileLang 0.1.16."""

import json

import numpy as np
import pytest
from support import ROOT, run_json

from tltoolkit import TensorMap, simulate

RUNS = ROOT / "tests" / "data" / "runs"
CASES = {case["name"]: case for case in json.loads((RUNS / "pairs" / "cases.json").read_text())}
SLOW = ("bank-conflict", "uncoalesced")
WARNINGS = ("ring_refill_after_read", "pdl_read_before_wait", "column_read_unpadded", "transposed_copy_direct")


def run_case(name, side, **options):
    case, values = CASES[name], (np.arange(16384) * 7 % 13 - 6).astype(np.float32)
    launch = {key: case[key] for key in ("grid", "block", "cluster", "shared_bytes")}
    path = RUNS / "pairs" / f"{name}.{side}.ptx"
    return simulate(path, [values, values * 0], **launch, profile=case["kind"] in SLOW, **options)


def verdicts(run):
    return [(each.severity, each.rule) for each in run.findings]


@pytest.mark.parametrize("name", CASES)
def test_a_correct_kernel_is_clean_and_gives_what_the_gpu_gave(name):
    run, expected = run_case(name, "ok"), np.load(RUNS / "pairs" / f"{name}.expected.npy")
    assert verdicts(run) == verdicts(run_case(name, "ok", schedules=30, seed=7)) == []
    np.testing.assert_array_equal(run.buffers[1][: len(expected)], expected)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["has_bad"] and not case["needs_bounds"]])
def test_a_faulty_kernel_gets_one_finding_of_its_kind(name):
    assert verdicts(run_case(name, "bad")) == [("warning" if name in WARNINGS else "error", CASES[name]["kind"])]


@pytest.mark.parametrize("name", ["leader_releases_early", "pairs_share_barrier_id"])
def test_a_finding_of_another_schedule_says_how_to_replay_it(name):
    assert verdicts(run_case(name, "bad", schedules=1)) == []
    (finding,) = run_case(name, "bad").findings
    options, _, seed = finding.message.rpartition(" ")
    assert options.endswith("--schedules 1 --seed")
    assert run_case(name, "bad", schedules=1, seed=int(seed)).findings[0].message == finding.message


def test_the_command_takes_those_options(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(128, np.float32))
    path = RUNS / "pairs" / "pairs_share_barrier_id.bad.ptx"
    command = "sim", path, "--grid=1", "--block=128", *[f"--arg={tmp_path / 'x.npy'}"] * 2
    code, report = run_json(*command)
    assert code == 1 and "under the first of 8 schedules" in report["results"][0]["reason"]
    replay = report["findings"][0]["message"].split()[-4:]
    assert [run_json(*command, *each)[0] for each in (replay, ["--schedules=1"], ["--schedules=0"])] == [1, 0, 2]


def argument(given):
    if "map" in given:
        return TensorMap(argument(given.pop("map")), **given)
    if "hex" in given:
        return bytes.fromhex(given["hex"])
    return np.array(given.get("values", [1] * given["size"]), given["dtype"])


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("blind_spots", {"global-race", "uninitialised"}),
        ("guarded_exchange", {"shared-race"}),
        ("lapped_barrier", {"mbarrier"}),
        ("multicast", {"mbarrier", "cluster-lifetime"}),
        ("multicast_fixed", set()),
        ("peer_operand", {"proxy-fence"}),
        ("peer_operand_fixed", set()),
        ("ws_handoff", {"mbarrier"}),
    ],
)
def test_output_of_tilelang(name, rules):
    launch = json.loads((RUNS / "tilelang" / f"{name}.json").read_text())
    run = simulate(RUNS / "tilelang" / f"{name}.ptx", list(map(argument, launch.pop("args"))), **launch)
    assert set(verdicts(run)) == {("error", each) for each in rules}


@pytest.mark.parametrize("seed", range(4))
def test_a_sum_of_squares_whose_lanes_round_differently(seed):
    x = np.random.default_rng(seed).standard_normal(128).astype(np.float32)
    run = simulate(RUNS / "triton_fma_sum.ptx", [x, x[:1] * 0, 0, 0], grid=1, block=128, shared_bytes=16, schedules=8)
    assert verdicts(run) == []
    assert run.buffers[1][0] == pytest.approx(x @ x, rel=1e-6)
