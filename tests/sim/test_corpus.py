import json

import ml_dtypes
import numpy as np
import pytest
from support import CORPUS, ROOT

from tltoolkit import TensorMap, simulate

CASES = {case["name"]: case for case in json.loads((CORPUS / "hazards" / "cases.json").read_text())}
PEERS = ROOT / "tests" / "data" / "peers"
LAUNCHES = json.loads((PEERS / "launches.json").read_text())


def small(*shape, dtype="float16"):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


def rules(run):
    return [each.rule for each in run.findings]


def run_case(name, side):
    values = (np.arange(16384) * 7 % 13 - 6).astype(np.float32)
    return simulate(
        CORPUS / "hazards" / f"{name}.{side}.ptx", [values, values * 0], grid=1, block=CASES[name]["threads"]
    )


@pytest.mark.parametrize("name", CASES)
def test_a_correct_kernel_gives_what_the_gpu_gave(name):
    run, expected = run_case(name, "ok"), np.load(CORPUS / "hazards" / f"{name}.expected.npy")
    assert rules(run) == []
    np.testing.assert_array_equal(run.buffers[1][: len(expected)], expected)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["has_bad"]])
def test_a_faulty_kernel_gets_one_finding_of_its_kind(name):
    assert rules(run_case(name, "bad")) == [CASES[name]["kind"]]


def upstream(name):
    """The arguments, the launch, and the position and value of the result."""
    left, right = small(128, 256), small(256, 128)
    if name.startswith("allreduce"):
        rows, block = (
            (small(4, 32, dtype="int16"), 32) if "i16" in name else (small(8, 128, dtype=ml_dtypes.bfloat16), (128, 2))
        )
        wide = rows.astype(float)
        return [rows, rows.copy()], {"grid": 4, "block": block}, 1, wide.sum(1, keepdims=True) - wide
    if name == "cpasync_int64":
        pages, query = small(512, 64), small(64, 64)
        arguments = [np.zeros(8, np.int64), pages, query, np.zeros((8, 64, 64), np.float32), 512]
        return arguments, {"grid": 8, "block": 128, "shared_bytes": 24576}, 3, None
    if name == "fence_wgmma":
        arguments = [left, np.zeros((128, 128), np.float32), right]
        return arguments, {"grid": (2, 2), "block": 128, "shared_bytes": 16384}, 1, np.maximum(left, 0) @ right
    arguments = [TensorMap(each, (64, 64), 128) for each in (left, np.zeros((128, 128), np.float16), right)]
    return arguments, {"grid": (2, 2), "block": 256, "shared_bytes": 32768}, 1, left @ right


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("allreduce_i16", "warp-sync"),
        ("allreduce_bf16", "warp-sync"),
        ("cpasync_int64", "address-space"),
        ("fence_wgmma", "proxy-fence"),
        ("fence_tma_store", "proxy-fence"),
    ],
)
def test_an_upstream_bug_and_its_fix(name, rule):
    arguments, launch, position, expected = upstream(name)
    bad, ok = (simulate(CORPUS / "upstream-bugs" / f"{name}.{side}.ptx", arguments, **launch) for side in ("bad", "ok"))
    assert (rules(bad), rules(ok), ok.finished) == ([rule], [], True)
    if expected is not None:
        np.testing.assert_array_equal(ok.buffers[position].astype(float), expected)


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_gemm_of_triton_or_tilelang(name):
    launch, arguments, named = LAUNCHES[name], [], {}
    for position, each in enumerate(launch["params"]):
        dtype = {"f": "float", "s": "int", "i": "int"}[each["dtype"][0]] + each["dtype"][1:]
        array = small(*each.get("shape", ()), dtype=dtype)
        named[each["name"]] = position, array.astype(float)
        arguments.append(TensorMap(array, each["box"], each["swizzle"]) if "box" in each else each.get("value", array))
    shape = {"grid": launch["grid"], "block": launch["block"], "shared_bytes": launch["dynamic_shared_bytes"]}
    run, a, b = simulate(PEERS / f"{name}.ptx", arguments, **shape), named["A"][1], named["B"][1]
    assert rules(run) == []
    np.testing.assert_array_equal(run.buffers[named["C"][0]], a @ (b.T if launch["computes"].endswith(".T") else b))


def test_a_debug_build_with_calls_and_generic_addresses():
    values = small(256, dtype="float32")
    run = simulate(
        CORPUS / "compilers" / "nvcc_cub_reduce_debug_sm80.ptx", [values, values[:1] * 0, 100], grid=1, block=256
    )
    assert (rules(run), run.buffers[1][0]) == ([], (values[:100] ** 2).sum())
