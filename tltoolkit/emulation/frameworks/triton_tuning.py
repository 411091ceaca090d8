"""Triton's autotuner and benchmarks. A GPU may pick any configuration, so each is checked, and none is timed."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from tltoolkit.emulation import imports, records, timing
from tltoolkit.emulation.seams import Framework, around, refusing, replace
from tltoolkit.emulation.settings import home, settings


class _Trial(threading.local):
    configuration: str = ""
    """If the autotuner is only trying the launches that follow."""
    only_compiles: bool = False


trial = _Trial()


def serve(triton: Any, framework: Framework) -> None:
    tuner = triton.runtime.autotuner.Autotuner
    around(tuner, "prune_configs", _choose)
    around(tuner, "_bench", _try)
    replace(tuner, "do_bench", property(lambda _: _call_once, lambda *_: None))
    around(tuner, "check_disk_cache", _cache_for_this_run)
    imports.after_import("triton.testing", partial(_serve_benchmarks, framework))
    imports.after_import("triton.profiler", _refuse_proton)


def _choose(prune: Callable[..., list[Any]], tuner: Any, *arguments: Any) -> list[Any]:
    """The first that compiles gives the program its values. `--seed` says where the list starts."""
    configs = list(prune(tuner, *arguments))
    start = settings().options.seed % max(1, len(configs))
    tuner.compiled_by_tltoolkit = 0
    return configs[start:] + configs[:start]


def _try(bench: Callable[..., Any], tuner: Any, *arguments: Any, config: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    compiled, most = getattr(tuner, "compiled_by_tltoolkit", 0), settings().configurations
    if most is not None and compiled >= most:
        records.add(records.CONFIGURATION_LEFT_OUT)
        return [math.inf] * 3
    trial.configuration, trial.only_compiles = str(config), not compiled  # the first runs afterwards anyway
    try:
        times = bench(tuner, *arguments, config=config, **options)
    finally:
        trial.configuration, trial.only_compiles = "", False
    tuner.compiled_by_tltoolkit = compiled + (times[0] != math.inf)
    return times


def _call_once(launch: Callable[[], None], quantiles: Any = None, **_: object) -> list[float]:
    """All are equal, so `min` takes the first."""
    launch()
    records.note(
        "an autotuner's configurations ran on memory that was put back, so the program saw the values of only one, "
        "and a missing reset_to_zero or restore_value would not show"
    )
    return [1.0] * len(quantiles or [0])


def _cache_for_this_run(check: Callable[..., bool], tuner: Any, key: tuple[object, ...], *rest: Any) -> bool:
    """Its times are made up, so no GPU may find them, and the next run must check every configuration again."""
    ours = key and (*key, home().name)
    if is_found := check(tuner, ours, *rest):
        tuner.cache[key] = tuner.cache.pop(ours)
    return is_found


def _serve_benchmarks(framework: Framework, testing: Any) -> None:
    def report(_mark: object, *_: object, **__: object) -> None:
        print("tltoolkit emulate: this benchmark was not run, and no time was measured")
        timing.benchmark()

    with framework.seams():
        for name in {"do_bench", *(each for each in vars(testing) if each.startswith("do_bench"))}:
            around(testing, name, timing.in_place_of)
        replace(testing.Mark, "run", report)


def _refuse_proton(profiler: Any) -> None:
    profiler.start = refusing("Proton, Triton's profiler,", "no time can be measured without a GPU")
