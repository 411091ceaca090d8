import numpy as np
import pytest
from support import ROOT, cuda_kernel, run_command, run_json

from tltoolkit import simulate
from tltoolkit.sim.running import in_sequence
from tltoolkit.site.profile import compare
from tltoolkit.toolchain.nvrtc import compile_cuda

RECORD = ROOT / "tests" / "data" / "nsight_counts.json.xz"
FOLDERS = ROOT / "tests" / "data" / "release-0.1.0"
TILE = "__shared__ float s[4096]; for (int i = T; i < 4096; i += 128) s[i] = i; __syncthreads();"
EIGHT_TIMES = 'float x = 0; _Pragma("unroll") for (int i = 0; i < 8; ++i) x += {}; out[T] = x;'
TRANSPOSE = """extern "C" __global__ void k(const float* in, float* out) {
  __shared__ float tile[32][32];
  int x = threadIdx.x % 32;
  for (int y = 0; y < 32; ++y) tile[y][x] = in[y * 32 + x];
  __syncthreads();
  for (int y = 0; y < 32; ++y) out[y * 32 + x] = tile[x][y];
}"""


def run(body, **launch):
    ptx, buffers = cuda_kernel("const float* in, float* out", body), [np.zeros(1 << 15, "f4") for _ in range(2)]
    return simulate(ptx, buffers, **{"grid": 1, "block": 128, "profile": True, **launch})


def counts(simulation, opcode):
    rows = [row for row in simulation.profile if row.opcode.startswith(opcode)]
    return tuple(sum(getattr(row, name) for row in rows) for name in ("requests", "count", "least"))


@pytest.mark.parametrize("group", ["regular", "random"])
def test_single_instructions_count_as_in_nsight_compute(group):
    launches = compare(RECORD, group)
    bypassing = [each for each in launches if each.name.startswith("cp.async.cg")]
    assert all(each.agrees("requests") for each in launches)
    assert sum(each.agrees("wavefronts") for each in bypassing) >= 0.6 * len(bypassing)
    for each in launches:
        if each.name.startswith(("atom.global", "red.global")):
            assert each.theirs["sectors"] - each.ours["sectors"] in (0, 1, 2)
        elif not each.name.startswith("cp.async.cg"):
            assert each.ours == {name: each.theirs[name] for name in each.ours}, each.name
        assert all(row.requests <= row.least <= row.count for row in each.profile)


def test_whole_kernels_differ_only_where_the_docs_say_why():
    differing = {each.name for group in ("kernels", "gemms") for each in compare(RECORD, group) if not each.agrees()}
    ours = {name for name in differing if name.startswith(("mma ", "wmma "))}
    page = (ROOT / "docs" / "profile.md").read_text()
    assert [name for name in differing - ours if f"`{name}`" not in page] == []
    for each in compare(RECORD, "gemms"):
        assert each.agrees("sectors", "requests")
        if each.name.startswith("mma "):
            assert 1 <= each.ours["wavefronts"] / each.theirs["wavefronts"] < 1.12


@pytest.mark.parametrize(
    ("body", "rules"),
    [
        (TILE + EIGHT_TIMES.format("s[T % 32 * 32 + 2 * i]"), ["bank-conflict"]),
        (TILE + EIGHT_TIMES.format("s[T % 32 * 32 + i]"), ["bank-conflict"]),
        (EIGHT_TIMES.format("in[T * 64 + i]"), ["uncoalesced"]),
        ("out[T * 8] = in[T];", ["uncoalesced"]),
        (TILE + EIGHT_TIMES.format("s[T % 32 * 33 + 2 * i]"), []),
        (TILE + EIGHT_TIMES.format("s[T * 2 + 256 * i]"), []),
        (TILE + EIGHT_TIMES.format("s[i * 32] * in[i * 64]"), []),
        (TILE + EIGHT_TIMES.format("s[T * 4 + i % 4 + i / 4 * 512]"), []),
        ("out[T * 4] = in[T];", []),
        ("if (T % 32 == 0) out[T * 64] = in[T * 64];", []),
        ("float x = in[T * 64]; for (int i = 0; i < 128; ++i) x += in[i * 128 + T]; out[T] = x;", []),
        ("__shared__ int n; if (T == 0) n = 0; __syncthreads(); atomicMax(&n, T); atomicAdd(out, 1);", []),
    ],
    ids=[
        *("column", "column in vectors", "strided load", "strided store", "padded", "two ways", "broadcast"),
        *("merged by ptxas", "a trifle", "one lane", "prologue", "atomics on one word"),
    ],
)
def test_warnings(body, rules):
    assert [each.rule for each in run(body).findings] == rules


def test_nothing_is_counted_unasked():
    simulation = run("out[T * 8] = in[T];", profile=False)
    assert (list(simulation.profile), simulation.findings) == ([], [])


def test_blocks_that_wait_for_each_other_and_launches_add_up():
    meet = "if (T == 0) { atomicAdd((int*)out, 1); while (atomicAdd((int*)out, 0) < 3); } __syncthreads();"
    simulation = run(
        f"float x = in[T * 2]; if (blockIdx.x < 3) {{ {meet} }} out[128 + blockIdx.x * 128 + T] = x;", grid=7
    )
    assert counts(simulation, "ld.global") == (28, 28 * 8, 28 * 4)
    twice = in_sequence([simulation] * 2, {})
    assert (len(twice.profile), counts(twice, "st.global")) == (len(simulation.profile), (56, 56 * 4, 56 * 4))


def test_lanes_that_come_one_by_one_are_a_request_each():
    body = '_Pragma("unroll 1") for (int i = 0; i < 32; ++i) { if (T % 32 == i) out[T] = i; __syncwarp(); }'
    assert counts(run(body), "st.global") == (128, 128, 128)


def test_a_run_that_stops_keeps_its_counts():
    simulation = run("out[T] = 1; __syncthreads(); __trap();")
    assert (simulation.finished, counts(simulation, "st.global")) == (False, (4, 16, 16))


def test_an_access_of_32_bytes():
    wide = 'asm volatile("st.global.v4.b64 [%0], {0, 0, 0, 0};" :: "l"(out + T * 8));'
    assert counts(run(wide), "st.global") == (4, 128, 128)


def test_another_blocks_shared_memory_is_not_counted():
    meet = 'asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");'
    body = f"__shared__ float s[128]; s[T] = T; {meet} float x = *(float*)__cluster_map_shared_rank(s + T, 0); {meet}"
    simulation = run(body + "out[blockIdx.x * 128 + T] = x;", grid=2, cluster=2)
    assert [(row.space, row.requests) for row in simulation.profile if row.opcode.startswith("ld")] == [
        (None, 0),
        ("shared", 4),
    ]


def test_the_command_gives_a_table_and_json_by_source_line(tmp_path):
    (tmp_path / "k.ptx").write_text(compile_cuda(TRANSPOSE, "sm_80", ["-lineinfo"]))
    np.save(tmp_path / "a.npy", np.zeros(1024, "f4"))
    command = "sim", tmp_path / "k.ptx", "--grid", 1, "--block", 32, *("--arg", tmp_path / "a.npy") * 2
    code, data = run_json(*command, "--profile")
    (finding,), (row,) = data["findings"], [row for row in data["profile"] if row["opcode"].startswith("ld.shared")]
    assert (code, finding["rule"], finding["severity"], len(data["profile"])) == (0, "bank-conflict", "warning", 4)
    assert row["source"] == finding["instructions"][0]["source"] and row["source"].endswith("kernel.cu:6")
    assert (row["space"], row["requests"], row["count"], row["least"]) == ("shared", 32, 1024, 32)
    assert "wavefronts 32 1024 32.0 32 32.0" in " ".join(run_command(*command, "--profile")[1].split())
    assert "profile" not in run_json(*command)[1]


def test_a_result_folder_says_what_was_not_counted():
    code, out, _ = run_command("sim", FOLDERS / "sm_90-wgmma-f16-f32-f32-row.col-128x128x1024", "--profile")
    (line,) = [line for line in out.splitlines() if line.startswith("Not counted")]
    assert code == 0 and "wgmma" in line and "TMA" in line and "0 warnings" in out
