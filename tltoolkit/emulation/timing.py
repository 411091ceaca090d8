"""What benchmarks and events give in place of a time."""

import inspect
import math
from collections.abc import Callable, Sized
from typing import Any

from tltoolkit.emulation import records


class Unmeasured(float):
    """A NaN that is known to be positive and finite. Any other comparison is false, so no claim of speed holds."""

    def __new__(cls, _value: float = math.nan) -> "Unmeasured":
        return super().__new__(cls, math.nan)

    def __gt__(self, other: float) -> bool:
        return other <= 0

    def __lt__(self, other: float) -> bool:
        return other == math.inf

    __ge__, __le__ = __gt__, __lt__


def unmeasured() -> float:
    records.note("no time was measured: benchmarks and events give NaN")
    return Unmeasured()


def benchmark(quantiles: Sized | None = None, return_mode: str = "mean") -> float | list[float]:
    """The result of a `do_bench` that calls nothing."""
    records.add(records.Note("a benchmark returned at once, without running its function"))
    if quantiles is not None and len(quantiles) != 1:
        return [unmeasured()] * len(quantiles)
    return [unmeasured()] if return_mode == "all" and quantiles is None else unmeasured()


def in_place_of(bench: Callable[..., Any], /, *arguments: Any, **options: Any) -> float | list[float]:
    """`benchmark`, in the shape that this call of a framework's `do_bench` asks for."""
    given = inspect.signature(bench).bind(*arguments, **options).arguments
    return benchmark(given.get("quantiles"), given.get("return_mode", "mean"))
