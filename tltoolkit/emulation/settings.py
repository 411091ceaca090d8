"""What the command line has chosen, as each process of the program reads it."""

import pickle
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tltoolkit.isa.archs import Arch
from tltoolkit.sim.options import RunOptions

FILE = "settings.pickle"


@dataclass(frozen=True)
class Settings:
    arch: Arch
    multiprocessors: int
    options: RunOptions
    out: Path
    """Where failing launches leave their folders."""
    is_strict: bool
    config: Path | None
    configurations: int | None
    """How many of an autotuner's to check. None is all."""
    cache: Path
    """Takes the place of the frameworks' own caches."""
    wheel_folders: tuple[str, ...]
    """Where our own interpreter has NVIDIA's compilers."""


def home() -> Path:
    """The temporary folder of this run. The program has imported our package from it."""
    return Path(str(sys.modules["sitecustomize"].__file__)).parent


@cache
def settings() -> Settings:
    chosen: Settings = pickle.loads((home() / FILE).read_bytes())
    return chosen
