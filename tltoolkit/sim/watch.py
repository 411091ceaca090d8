"""What a caller that runs other people's launches sets for one of them, and keeps of it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from tltoolkit.sim.native import CoreRun


@dataclass
class Watch:
    """As a context manager it keeps the run, so that `swap` works until its end."""

    show_progress: Callable[[str], None]
    budget: int | None = None
    """If given, only one schedule runs, and only for this much work, if a cluster finishes within it. That is roughly
    the steps of single warps."""
    is_cut_short: bool = False
    """Whether that budget ended the run."""
    printed: str = ""
    """What the kernel has printed."""
    clusters: set[int] = field(default_factory=set)
    """The numbers of those that the findings are about."""
    _run: CoreRun | None = None
    _kept: list[object] = field(default_factory=list)
    _ending: ExitStack = field(default_factory=ExitStack)

    def keep(self, run: CoreRun, ending: ExitStack, *memory: object) -> None:
        self._run = run
        self._kept += memory
        self._ending.enter_context(ending)

    def swap(self) -> None:
        """Put global memory back as it was before the launch or, on the next call, after it."""
        if self._run:
            self._run.undo()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self._run = None
        self._ending.close()
