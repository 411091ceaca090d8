"""Time a kernel beside cuBLAS as a model runs it: back to back in a CUDA graph, on data that is not in L2."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import ceil
from statistics import median
from typing import Any

import cupy

from tltoolkit.errors import UndecidedError
from tltoolkit.evidence.folder import ResultFolder
from tltoolkit.gemm import Gemm, reference
from tltoolkit.gpu import cublas, device
from tltoolkit.gpu.loading import Buffer, LoadedFolder
from tltoolkit.gpu.validation import validate_program

METHOD = "steady-state"
"""In each record. One without it was timed launch by launch after a flush of L2, beside cuBLASLt's first algorithm."""
ROUNDS = 9
ROUND_SECONDS = 0.05

_L2_MULTIPLE = 4
_FEWEST_SETS, _MOST_SETS = 2, 256
_GRAPH_SECONDS, _MOST_GRAPH_CALLS = 0.002, 512
"""A graph repeats its calls until it is this long, so that the gap between two replays does not count."""
_TRIAL_ROUNDS, _TRIAL_SECONDS = 3, 0.01

Side = Sequence[Callable[[], object]]
"""One call for each set of buffers. Each queues its work on CuPy's current stream, and waits for nothing."""


def buffer_sets(set_bytes: int) -> int:
    """How many sets of buffers to rotate over, so that each has left L2 before its next turn."""
    return max(_FEWEST_SETS, min(_MOST_SETS, ceil(_L2_MULTIPLE * device.attribute("L2CacheSize") / set_bytes)))


@cache
def _stream(_device: int) -> Any:
    """The default stream cannot be captured."""
    return cupy.cuda.Stream(non_blocking=True)


class _Replay:
    """A side as a graph on the current stream, and as many replays of it as fill a round."""

    def __init__(self, side: Side, round_seconds: float) -> None:
        for call in side:  # whatever a first call loads or allocates stays out of the graph
            call()
        self._start, self._end, self._replays = cupy.cuda.Event(), cupy.cuda.Event(), 1
        self._capture(side)
        for _ in range(2):  # the first replay also uploads the graph
            self.enqueue()
        device.finish()
        pass_seconds = max(self.seconds_per_call() * len(side), 1e-6)
        passes = max(1, min(round(_GRAPH_SECONDS / pass_seconds), _MOST_GRAPH_CALLS // len(side)))
        self._capture([*side] * passes)
        self._replays = max(1, round(round_seconds / (pass_seconds * passes)))

    def _capture(self, calls: Side) -> None:
        stream = cupy.cuda.get_current_stream()
        stream.begin_capture()
        try:
            for call in calls:
                call()
        finally:
            self._graph, self._calls = stream.end_capture(), len(calls)

    def enqueue(self) -> None:
        self._start.record()
        for _ in range(self._replays):
            self._graph.launch(cupy.cuda.get_current_stream())
        self._end.record()

    def seconds_per_call(self) -> float:
        return float(cupy.cuda.get_elapsed_time(self._start, self._end)) / 1000 / (self._replays * self._calls)


def time_interleaved(
    sides: Sequence[Side], *, rounds: int = ROUNDS, round_seconds: float = ROUND_SECONDS
) -> list[list[float]]:
    """For each side, its seconds per call in each round.

    In a round, each side replays a graph of its calls for about `round_seconds`. The order is reversed from round to
    round, so that the sides share every drift of clock and temperature. One more round comes first, and is not counted.
    """
    device.finish()
    with _stream(cupy.cuda.Device().id):
        replays, times = [_Replay(side, round_seconds) for side in sides], []
        for number in range(rounds + 1):
            for replay in replays[:: (-1) ** number]:
                replay.enqueue()
            device.finish()
            times.append([replay.seconds_per_call() for replay in replays])
    return [list(side) for side in zip(*times[1:], strict=True)]


def fastest_cublas(gemm: Gemm, pointers: Sequence[Sequence[int]], *, batch: int = 1) -> Side:
    """The fastest of cuBLASLt's first eight algorithms. `pointers` has those of A, B and C for each set of buffers."""
    gemms = [cublas.CublasGemm(gemm, a, b, c, batch) for a, b, c in pointers]
    sides: list[Side] = []
    for rank in range(gemms[0].algorithms):
        with suppress(UndecidedError):  # it may offer one that it then refuses
            gemms[0].enqueue(rank)
            sides.append([partial(each.enqueue, rank) for each in gemms])
    if not sides:
        raise UndecidedError("cuBLAS has no such GEMM to compare with: none of its algorithms runs")
    seconds = list(map(median, time_interleaved(sides, rounds=_TRIAL_ROUNDS, round_seconds=_TRIAL_SECONDS)))
    return sides[seconds.index(min(seconds))]


def _bare(gemm: Gemm) -> Gemm:
    """What cuBLAS computes beside it: no epilogue, and integer sums stay integers."""
    return replace(gemm.with_epilogue(()), out=gemm.acc if gemm.acc.is_integer else gemm.out)


def _checked_baseline(gemm: Gemm, programs: Sequence[LoadedFolder], outputs: Sequence[Buffer]) -> Side:
    """cuBLAS on each program's A and B, into `outputs`. The first program holds its own result."""
    bare, first = _bare(gemm), programs[0]
    if gemm.epilogue:
        expected = reference.product(bare, *(each.download() for each in first.inputs[:2]))
    else:
        expected = first.output.download()
    pointers = [[x.pointer for x in (*each.inputs[:2], c)] for each, c in zip(programs, outputs, strict=True)]
    baseline = fastest_cublas(bare, pointers, batch=gemm.batch)
    outputs[0].poison()
    baseline[0]()
    device.finish()
    if (difference := reference.compare(bare, outputs[0].download(), expected, 2 * reference.tolerance(bare))).wrong:
        raise UndecidedError(
            f"cuBLAS computes something else, so the times cannot be compared: {difference.first_wrong}"
        )
    return baseline


def benchmark(folder: ResultFolder) -> dict[str, Any]:
    gemm, program = folder.evidence.gemm, LoadedFolder(folder)
    record = validate_program(program, gemm)
    if record["status"] != "pass":
        return record

    # cuBLAS reads no further input, so A, B and C alone must outgrow L2.
    sets = buffer_sets(sum(each.size_bytes for each in (*program.inputs[:2], program.output)))
    programs = [program, *(program.duplicate() for _ in range(sets - 1))]
    outputs = [each.output for each in programs]
    if (bare_type := _bare(gemm).out) != gemm.out:
        outputs = [Buffer(replace(each.matrix, dtype=bare_type.storage)) for each in outputs]
    baseline = _checked_baseline(gemm, programs, outputs)

    our_times, their_times = time_interleaved([[each.enqueue for each in programs], baseline])
    ratios = [theirs / mine for mine, theirs in zip(our_times, their_times, strict=True)]
    seconds, cublas_seconds, ratio = median(our_times), median(their_times), median(ratios)
    tflops = 2 * gemm.products / seconds / 1e12
    speed = f"{ratio:.3f}x cuBLAS ({seconds * 1e6:.1f} against {cublas_seconds * 1e6:.1f} us, {tflops:.0f} TFLOP/s)"
    if gemm.epilogue:
        speed += f", where cuBLAS computes the bare product, with no {'+'.join(gemm.epilogue)}"
    return record | {
        "reason": f"{speed}; {program.provenance}",
        "ratio": round(ratio, 4),
        "ratios": [round(each, 4) for each in ratios],
        "microseconds": round(seconds * 1e6, 2),
        "cublas_microseconds": round(cublas_seconds * 1e6, 2),
        "tflops": round(tflops, 1),
        "cublas": cublas.version(),
        "method": METHOD,
    }
