"""Run one launch in the core, to its end."""

import sys
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tltoolkit.errors import UndecidedError
from tltoolkit.findings import Finding
from tltoolkit.isa.archs import WARP_THREADS
from tltoolkit.isa.arrays import Array
from tltoolkit.sim import native, wording  # noqa: F401  (fills the narrators)
from tltoolkit.sim.addresses import GENERIC, RANK_SHIFT, WINDOWS, generic_offset
from tltoolkit.sim.faults import BudgetSpent, Fault, TooDeep
from tltoolkit.sim.options import HIGHEST_STEP_LIMIT
from tltoolkit.sim.profile import ProfileRow, added_up
from tltoolkit.sim.rows import Late
from tltoolkit.sim.scene import Scene
from tltoolkit.sim.schedules import Attempt, Coverage, try_schedules
from tltoolkit.sim.watch import Watch
from tltoolkit.sim.wording.profile import conclude_profile

_FIRST_PROGRESS_SECONDS = 3
_MOST_SECONDS_BETWEEN_PROGRESS = 30


@dataclass(frozen=True)
class Simulation:
    """What a run on the CPU left behind."""

    buffers: Mapping[int, Array]
    """The final contents of each buffer, by the position of its argument."""
    findings: Sequence[Finding]
    finished: bool
    """False if the kernel hung or trapped, or made an access that would have stopped a GPU. A finding says which."""
    steps: int
    """The instructions that ran. One that many threads ran together counts once."""
    schedules: Coverage = Coverage()  # noqa: RUF009  (it is frozen)
    """As text, how many orders of warps and blocks were tried. The other fields but `findings` are of the first."""
    profile: Sequence[ProfileRow] = ()
    """With `profile=True`, the wavefronts and sectors by source line."""


def in_sequence(runs: Sequence[Simulation], buffers: Mapping[int, Array]) -> Simulation:
    """Several launches as one run."""
    findings = list(dict.fromkeys(each for run in runs for each in run.findings))
    finished, steps = all(run.finished for run in runs), sum(run.steps for run in runs)
    coverage, rows = sum((run.schedules for run in runs), Coverage()), (row for run in runs for row in run.profile)
    return Simulation(buffers, findings, finished, steps, coverage, added_up(rows))


class UnfinishedError(UndecidedError):
    """The run could not go on. `findings` are those that it had made by then."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = findings


def found_before(error: Exception) -> Sequence[Finding]:
    """What a run had found when it raised that."""
    return error.findings if isinstance(error, UnfinishedError) else ()


def run_in_core(
    scene: Scene,
    value_of: Callable[[Hashable], int | Array],
    parameters: Array,
    constant_memory: Callable[[], Array],
    resident_clusters: int,
    samples: Sequence[int] | None,
    watch: Watch | None,
) -> tuple[Attempt, Coverage]:
    """Under each schedule that is to be tried. `value_of` gives what the program leaves to the launch.

    Raises `TooDeep` with global memory as it was before.
    """
    program, threads = scene.program, scene.threads
    constants = _filled(program.rows.constants, WARP_THREADS, value_of)
    presets = _filled(program.rows.presets, threads.count, value_of)
    constant = constant_memory()  # asking for the values has placed the variables
    scene.window_sizes |= {"local": program.frame.size, "param": len(parameters), "const": len(constant)}
    clusters = prod(scene.shape.clusters) if samples is None else len(samples)
    bounds, bound_numbers = scene.bounds.encoded()
    start = partial(
        native.started,
        readable=scene.memory.readable,
        writable=scene.memory.writable,
        unset=scene.memory.unset,
        touched=scene.memory.touched,
        warps_stay_whole=scene.names.has_programs,
        bounds=bounds,
        bound_numbers=bound_numbers,
        code=program.code,
        numbers=program.numbers,
        constants=constants,
        presets=presets,
        initial=np.array(program.rows.initial),
        steering=np.array(sorted(program.rows.steering_rows)),
        own_rows=program.rows.own,
        block_threads=threads.per_block,
        block_warps=threads.pitch // WARP_THREADS,
        cluster_blocks=threads.blocks,
        clusters=clusters,
        resident_clusters=resident_clusters,
        samples=np.array(samples or ()),
        parameters=native.Region(WINDOWS["param"], len(parameters), parameters.ctypes.data),
        constant_memory=native.Region(WINDOWS["const"], len(constant), constant.ctypes.data),
        frame=native.Region(WINDOWS["local"], program.frame.size),
        shared_arrays=np.array([(each.start, each.stop) for each in scene.shared_arrays]),
        block_shared_bytes=scene.block_shared_bytes,
        smallest_access=program.smallest_access,
        generic_base=GENERIC,
        generic_shared_base=generic_offset("shared"),
        rank_shift=RANK_SHIFT,
    )
    options, warps = scene.options, threads.count // WARP_THREADS

    def attempt(number: int, max_work: int | None) -> Attempt:
        is_first = number == options.seed
        own = scene if is_first else scene.afresh()
        # Warps that run one by one take a step each. Where there is a budget, only that ends a schedule.
        max_steps = min(int(options.max_steps) * (warps if number else 1), HIGHEST_STEP_LIMIT)
        max_steps = HIGHEST_STEP_LIMIT if max_work else max_steps
        can_undo = program.is_recursive or not is_first or watch is not None
        limits = {"max_steps": max_steps, "max_work": max_work or 0, "can_undo": can_undo}
        with ExitStack() as ending:
            own.run = ending.enter_context(start(schedule=number, profiles=options.profile and is_first, **limits))
            try:
                progress = _Progress(own, clusters, watch.show_progress if watch else _print_progress)
                result = _advance_to_the_end(own, own.run, number, progress)
            finally:
                if not is_first:
                    own.run.undo()
                elif watch:
                    watch.printed = "".join(own.printed)
                elif own.printed:
                    print(*own.printed, sep="", end="", flush=True)
            if watch and is_first:
                watch.keep(own.run, ending.pop_all(), scene.memory.buffers)
            return result

    if watch and watch.budget:
        first, coverage = attempt(options.seed, watch.budget), Coverage(can_differ=program.order_matters)
        if first.is_cut_short and not first.finished_clusters:  # it may never end
            watch.swap()
            first = attempt(options.seed, None)
        watch.is_cut_short = first.is_cut_short
    else:
        first, coverage = try_schedules(attempt, options, warps, program.order_matters and warps * clusters > 1)
    if watch:
        watch.clusters = scene.involved
    if first.obstacle:
        raise UnfinishedError(str(first.obstacle), first.findings)
    return first, coverage


def _filled(rows: Mapping[Any, int], width: int, value_of: Callable[[Hashable], int | Array]) -> Array:
    table = np.empty((len(rows), width), np.uint32)
    for row, key in zip(table, rows, strict=True):
        row[:] = value_of(key.key) >> 32 * key.word & 0xFFFFFFFF if isinstance(key, Late) else key
    return table


def _advance_to_the_end(scene: Scene, run: native.CoreRun, number: int, progress: "_Progress") -> Attempt:
    while True:
        answer = run.advance()
        ending: Exception | None = None
        for event in answer.events:  # races that were held back follow the event that ended the run
            try:
                scene.narrate(event)
            except Fault as fault:
                scene.log.add(fault.rule, fault.report)
                scene.involved.add(event.cluster)
                ending = fault
            except (UndecidedError, BudgetSpent) as error:
                ending = error
            except TooDeep:
                run.undo()
                scene.printed.clear()
                raise
        assert ending or answer.state != "stopped", "the core stopped, and gave no reason"
        if ending or answer.state == "finished":
            profile = conclude_profile(scene, answer.steps)
            found, is_cut_short = scene.log.findings(scene.program.linked), isinstance(ending, BudgetSpent)
            obstacle = ending if isinstance(ending, UndecidedError) else None
            counts = answer.steps, answer.work
            return Attempt(number, found, ending is None, *counts, is_cut_short, obstacle, profile, answer.clusters)
        progress.tell(answer)


def _print_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class _Progress:
    """A line after some seconds, and then ever less often."""

    def __init__(self, scene: Scene, clusters: int, show: Callable[[str], None]) -> None:
        self._show = show
        self._scene, self._clusters, self._start, self._due = scene, clusters, time.monotonic(), _FIRST_PROGRESS_SECONDS

    def tell(self, answer: Any) -> None:
        seconds, scene = time.monotonic() - self._start, self._scene
        if seconds >= self._due:
            self._due += min(self._due, _MOST_SECONDS_BETWEEN_PROGRESS)
            done, total = (count * scene.threads.blocks for count in (answer.clusters, self._clusters))
            self._show(
                f"Running {scene.program.linked.kernel.name[:60]}: {done} of {total} blocks done "
                f"after {seconds:.0f} s, and {answer.steps} of at most {scene.options.max_steps} steps"
            )
