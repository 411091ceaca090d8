"""Run a launch that `gpu_faults.py build` stored on a GPU, again and again, and count the runs with wrong values.

python scripts/replay_launch.py FILE [--once]     prints JSON; `--once` only launches, for compute-sanitizer
"""

import argparse
import json
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from tltoolkit.evidence.launch import Launch
from tltoolkit.gpu import device, driver
from tltoolkit.isa.descriptors import TiledMap

BATCHES, RUNS_IN_A_BATCH = 200, 100
_DIRTY_BYTES = 200 * 1024
_NEIGHBOUR_CYCLES = 100_000_000
"""At most, in case a launch needs so much of a multiprocessor that it waits for the neighbour's end."""
_NEIGHBOUR_WORDS = 1 << 26
_HELPERS = r"""
// Shared memory keeps what the last kernel left there. Without this, that would be the last run's right values.
extern "C" __global__ void dirty(int words) {
    extern __shared__ int shared[];
    for (int at = threadIdx.x; at < words; at += blockDim.x) ((volatile int*)shared)[at] = -1;
}

extern "C" __global__ void compare(const char* found, const char* expected, int bytes, char* is_wrong) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < bytes && found[at] != expected[at]) *is_wrong = 1;
}

// Another stream's work, until a word is set or the time is up. It keeps one of a multiprocessor's four schedulers
// busy, and at times the way to memory too, so that the warps beside it drift apart.
extern "C" __global__ void neighbour(const volatile int* stop, long long cycles, int batch, unsigned* words, int mask) {
    unsigned state = blockIdx.x * blockDim.x + threadIdx.x;
    bool computes = threadIdx.x / 32 % 4 == batch % 4;
    if (!computes && batch / 4 % 2) return;
    float chains[4] = {1, 2, 3, 4};
    for (long long end = clock64() + cycles; clock64() < end && !*stop;) {
        if (computes) {
            #pragma unroll 64
            for (int step = 0; step < 4096; ++step) chains[step % 4] = chains[step % 4] * chains[step % 4] + 0.5f;
        } else {
            state = state * 1664525u + 1013904223u + __ldcg(words + (state >> 6 & mask));
        }
    }
    if (state == chains[0] + chains[1] + chains[2] + chains[3]) words[0] = 0;
}
"""


class Replay:
    def __init__(self, stored: dict[str, Any]) -> None:
        self._stored = stored
        # Allocations of the exact size, so that compute-sanitizer sees an overrun.
        self._memory = {
            name: cupy.cuda.MemoryPointer(cupy.cuda.Memory(len(each["before"]) // 2), 0)
            for name, each in stored["buffers"].items()
        }
        function = driver.find_function(driver.load_module(bytes.fromhex(stored["cubin"])), stored["kernel"])
        grid, block, cluster = (tuple(stored[each]) for each in ("grid", "block", "cluster"))
        launch = Launch(stored["kernel"], grid, block, cluster, stored["shared_bytes"] or 0, (), ())
        driver.allow(function, launch.shared_bytes, cluster)
        self._launch = driver.PreparedLaunch(function, launch, list(map(self._argument, stored["arguments"])))

    def _argument(self, argument: dict[str, Any]) -> Any:
        if "bits" in argument:
            return driver.word(argument["bits"])
        address = self._memory[argument["buffer"]].ptr + argument["offset"]
        return driver.encode_tiled(TiledMap(*argument["map"]), address) if argument["map"] else driver.word(address)

    def run_once(self) -> None:
        """Only the bytes that the program had set are written, so that initcheck knows the others."""
        for name, buffer in self._stored["buffers"].items():
            before = _array(buffer["before"])
            for start, end in buffer["set"]:
                (self._memory[name] + start).copy_from_host(before[start:].ctypes.data, end - start)
        self._launch()
        cupy.cuda.runtime.deviceSynchronize()

    def count_wrong_runs(self, batch: int, is_beside_a_kernel: bool) -> int:
        """Of one batch. Unset memory holds NaN."""
        dirty, compare, neighbour, words, stream = _helpers()
        before = {name: cupy.asarray(_array(each["before"])) for name, each in self._stored["buffers"].items()}
        expected = {name: cupy.asarray(_array(each)) for name, each in self._stored["expected"].items()}
        is_wrong, blocks = cupy.zeros(RUNS_IN_A_BATCH, np.uint8), (device.attribute("MultiProcessorCount"),)
        stop = cupy.zeros(1, np.int32)
        cupy.cuda.runtime.deviceSynchronize()
        if is_beside_a_kernel:
            load = stop, np.int64(_NEIGHBOUR_CYCLES), np.int32(batch), words, np.int32(words.size - 1)
            neighbour(blocks, (768,), load, stream=stream)
        for run in range(RUNS_IN_A_BATCH):
            for name, values in before.items():
                self._memory[name].copy_from_device_async(values.data, values.size)
            dirty(blocks, (1024,), (np.int32(_DIRTY_BYTES // 4),), shared_mem=_DIRTY_BYTES)
            self._launch()
            for name, values in expected.items():
                found, verdict = np.uint64(self._memory[name].ptr), np.uint64(is_wrong.data.ptr + run)
                compare((values.size // 256 + 1,), (256,), (found, values, np.int32(values.size), verdict))
        stop.data.memset_async(1, stop.nbytes)
        cupy.cuda.runtime.deviceSynchronize()
        return int(is_wrong.get().sum())


@cache
def _helpers() -> tuple[Any, ...]:
    """The three kernels, and the neighbour's memory and stream."""
    dirty, compare, neighbour = map(cupy.RawModule(code=_HELPERS).get_function, ("dirty", "compare", "neighbour"))
    dirty.max_dynamic_shared_size_bytes = _DIRTY_BYTES
    neighbour.preferred_shared_memory_carveout = 100  # else a kernel that needs shared memory waits for its end
    return dirty, compare, neighbour, cupy.zeros(_NEIGHBOUR_WORDS, np.uint32), cupy.cuda.Stream(non_blocking=True)


def _array(hexadecimal: str) -> Any:
    return np.frombuffer(bytes.fromhex(hexadecimal), np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--once", action="store_true")
    arguments = parser.parse_args()
    cupy.cuda.runtime.free(0)  # makes the context
    replay = Replay(json.loads(arguments.file.read_text()))
    outcome: dict[str, Any] = {"runs": 1, "wrong_alone": 0, "wrong_beside": 0, "crash": ""}
    try:
        replay.run_once()
        for batch in range(0 if arguments.once else BATCHES):
            is_beside = batch >= BATCHES // 2
            outcome["runs"] = (batch + 1) * RUNS_IN_A_BATCH  # so a crash came within that many
            outcome["wrong_beside" if is_beside else "wrong_alone"] += replay.count_wrong_runs(batch, is_beside)
    except RuntimeError as error:  # CuPy's errors are such, and so are those of our own calls
        outcome["crash"] = str(error)
    print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
