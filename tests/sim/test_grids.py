"""Blocks that wait for each other, and long runs."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from support import cuda_kernel, ptx_kernel

from tltoolkit import Device, UndecidedError, simulate

WAITS = {
    "atomics": "while (atomicAdd(count, 0) < gridDim.x);",
    "volatile": "while (*(volatile int*)count < gridDim.x);",
    "backing off": "for (int ns = 8; *(volatile int*)count < gridDim.x; ns = min(2 * ns, 256)) __nanosleep(ns);",
    "counting its tries": "int n = 0; while (*(volatile int*)count < gridDim.x) ++n; atomicMax(count + 1, n);",
    "plain loads": 'int n; do asm volatile("ld.global.s32 %0, [%1];" : "=r"(n) : "l"(count)); while (n < gridDim.x);',
}
UNPROVABLE = {
    "with a time limit": "for (long long t = clock64(); *(volatile int*)count < gridDim.x;)"
    "if (clock64() - t > 20000000) __trap();",
    "with a limit on tries": "for (int n = 0; *(volatile int*)count < gridDim.x;) if (++n > 5000) __trap();",
    "writing as it waits": "while (*(volatile int*)count < gridDim.x) atomicAdd(count + 1, 1);",
}


def grid_barrier(wait):
    body = f"""out[blockIdx.x] = blockIdx.x; __syncthreads();
    if (T == 0) {{ __threadfence(); atomicAdd(count, 1); {wait} }}
    __syncthreads(); out[gridDim.x + blockIdx.x] = out[gridDim.x - 1 - blockIdx.x];"""
    return cuda_kernel("int* count, volatile int* out", body)


def buffers(blocks):
    return [np.zeros(2, np.int32), np.zeros(2 * blocks, np.int32)]


@pytest.mark.parametrize("name", WAITS | UNPROVABLE)
def test_a_grid_barrier_finishes(name):
    run = simulate(grid_barrier((WAITS | UNPROVABLE)[name]), buffers(132), grid=132, block=64)
    assert run.buffers[1][132:].tolist() == list(range(132))[::-1]
    assert [each.rule for each in run.findings] == ["global-race"] * (name == "plain loads")


@pytest.mark.parametrize("name", WAITS)
def test_a_block_that_can_never_start_is_a_hang(name):
    run = Device(multiprocessors=2).launch(grid_barrier(WAITS[name]), buffers(5), grid=5, block=1024, max_steps=50_000)
    (finding,) = (each for each in run.findings if each.rule != "global-race")
    assert (finding.rule, run.finished) == ("hang", False)
    assert "for argument 0+0 to change" in finding.message and "holds 4 such blocks" in finding.message


def test_shared_memory_limits_how_many_blocks_run():
    def finishes(blocks):
        return simulate(
            grid_barrier(WAITS["atomics"]), buffers(blocks), grid=blocks, block=32, shared_bytes=120_000
        ).finished

    assert finishes(132) and not finishes(133)


def test_cooperative_groups_sync_the_grid():
    body = """for (int i = 0; i < 20; ++i) {
      int x = out[(blockIdx.x + 1) % 40]; grid.sync(); out[blockIdx.x] = x + 1; grid.sync(); }"""
    text = cuda_kernel(
        "int* out", f"auto grid = cooperative_groups::this_grid(); {body}", "#include <cooperative_groups.h>"
    )
    run = simulate(text, [np.arange(40, dtype=np.int32)], grid=40, block=64)
    assert not run.findings and run.buffers[0].tolist() == (np.roll(np.arange(40), -20) + 20).tolist()


@pytest.mark.parametrize("neighbour", ["blockIdx.x - 1", "blockIdx.x + 1"])
def test_partial_results_pass_along_a_chain(neighbour):
    """As in stream-K, with a whole block going round the loop."""
    body = f"""unsigned other = {neighbour}; int seen = other >= gridDim.x;
    while (__syncthreads_and(!seen)) if (T == 0) seen = flags[other];
    if (T == 0) flags[blockIdx.x] = seen + 1;"""
    run = simulate(cuda_kernel("volatile int* flags", body), [np.zeros(500, np.int32)], grid=500, block=64)
    assert not run.findings and sorted(run.buffers[0]) == list(range(2, 502))


def test_a_thread_that_only_looks_at_mbarriers_gets_past_them():
    look = (
        'asm volatile("mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;" : "=r"(done) : "r"(at));'
    )
    body = f"""__shared__ long long bar; __shared__ int flag; int done, sum = 1, at = __cvta_generic_to_shared(&bar);
    if (T == 0) {{ flag = 0; asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(at)); }}
    __syncthreads(); asm volatile(".reg .pred p;");
    if (T == 0) while (!atomicAdd(&flag, 0));
    if (T == 32) {{ for (int i = 0; i < 20; ++i) {{ {look} sum += done; }} atomicExch(&flag, sum); }}"""
    run = simulate(cuda_kernel("", body), [], grid=1, block=64)
    assert run.finished and not run.findings


def test_a_spin_on_shared_memory_is_a_hang():
    run = simulate(
        cuda_kernel("", "__shared__ volatile int flag; flag = 0; __syncthreads(); while (!flag);"), [], grid=1, block=32
    )
    assert [each.rule for each in run.findings] == ["hang"] and "flag+0 to change" in run.findings[0].message


def test_a_wait_that_gives_up_is_no_hang():
    text = cuda_kernel("volatile int* x", "int n = 0; while (!x[0] && n < 5000) ++n; x[1] = n;")
    assert simulate(text, [np.zeros(2, np.int32)], grid=3, block=32).buffers[0][1] == 5000


def test_a_lone_block_may_be_waiting_for_the_host():
    with pytest.raises(UndecidedError, match=r"limit of 9000 steps.*polling global memory"):
        simulate(
            cuda_kernel("volatile int* x", "while (!*x);"), [np.zeros(1, np.int32)], grid=1, block=1, max_steps=9000
        )


def test_a_long_run_shows_progress_and_stops_on_ctrl_c(tmp_path):
    (tmp_path / "k.ptx").write_text(ptx_kernel(".reg .b32 r; L: div.u32 r, r, r; bra L;"))
    command = [
        sys.executable,
        "-m",
        "tltoolkit",
        "sim",
        tmp_path / "k.ptx",
        "--grid=2",
        "--block=1024",
        "--max-steps=2000000000",
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as run:
        try:
            assert "0 of 2 blocks done" in run.stderr.readline()
            run.send_signal(signal.SIGINT)
            assert run.wait(30) == 130
        finally:
            run.kill()
