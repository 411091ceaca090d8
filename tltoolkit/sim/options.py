"""How thoroughly to run a launch."""

from dataclasses import dataclass
from numbers import Integral, Real

from tltoolkit.errors import InputError

MAX_STEPS = 100_000_000
HIGHEST_STEP_LIMIT = 2_000_000_000
MOST_MULTIPROCESSORS = 1024
_MOST_SCHEDULES = 10_000
_HIGHEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class RunOptions:
    """A *schedule* is one order of warps and blocks. They are numbered, and are tried from `seed` on."""

    max_steps: int = MAX_STEPS
    """For each schedule."""
    schedules: int | None = None
    """How many to try. None leaves that to a budget of steps."""
    seed: int = 0
    profile: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.max_steps, Real) or not 1 <= self.max_steps <= HIGHEST_STEP_LIMIT:
            raise InputError(f"the limit on steps must be from 1 to {HIGHEST_STEP_LIMIT}")
        if self.schedules is not None:
            _require_whole("the number of schedules", self.schedules, 1, _MOST_SCHEDULES)
        _require_whole("the seed", self.seed, 0, _HIGHEST_SEED)


def _require_whole(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


DEFAULT_OPTIONS = RunOptions()
