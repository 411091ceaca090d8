"""Watch TVM's passes as they run."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import tvm
import tvm_ffi


@dataclass(frozen=True, eq=False)
class PassRun:
    name: str
    before: tvm.IRModule
    after: tvm.IRModule
    seconds: float

    @property
    def changed(self) -> bool:
        return not tvm_ffi.structural_equal(self.before, self.after)


@dataclass(frozen=True)
class Thrown:
    name: str
    mod: tvm.IRModule
    """What the pass was given."""
    error: Exception


@dataclass
class _Running:
    name: str
    mod: tvm.IRModule
    """Its input, or what the last pass inside it made of that."""
    since: float = 0.0
    has_inner: bool = False


def _by_name(mod: tvm.IRModule) -> dict[str, Any]:
    return {str(symbol.name_hint): func for symbol, func in mod.functions.items()}


def is_part_of(part: tvm.IRModule, whole: tvm.IRModule) -> bool:
    """Whether `whole` has the very functions of `part`, under the same names."""
    known = _by_name(whole)
    return all(name in known and func.same_as(known[name]) for name, func in _by_name(part).items())


class Recorder:
    """Reports the passes that run inside `context()`. The time that a report takes is not counted.

    A pass that runs other passes is reported only for what it changes between them, as SplitHostDevice does.
    """

    def __init__(
        self, finished: Callable[[PassRun], None], started: Callable[[str | None], None] = lambda _name: None
    ) -> None:
        """`started` hears whenever control passes to a pass, and None when it leaves the outermost."""
        self._finished, self._started = finished, started
        self._running: list[_Running] = []
        self.thrown: Thrown | None = None
        """The last pass that threw in `around_user_code`."""

    @property
    def current_input(self) -> tvm.IRModule | None:
        """That of the innermost pass that has not returned."""
        return self._running[-1].mod if self._running else None

    def context(self, config: dict[str, Any] | None = None) -> Any:
        return tvm.transform.PassContext(instruments=[self._instrument()], config=config)

    @contextmanager
    def around_user_code(self, config: dict[str, Any]) -> Iterator[None]:
        """Like `context`, for code that makes contexts of its own, and may catch what a pass throws.

        A PassContext replaces the one around it, instruments and all, and no instrument hears of an error.
        """
        create, call = tvm.transform.PassContext.__init__, tvm.transform.Pass.__call__

        def joined(*arguments: Any, **options: Any) -> None:
            given = inspect.signature(create).bind(*arguments, **options).arguments
            # A pass of ours opens a context to lower a module of its own, which is no step of the user's.
            is_ours = self._running and self._running[-1].name.startswith("tltoolkit.")
            watching = [] if is_ours else [self._instrument()]
            create(**given | {"instruments": [*(given.get("instruments") or ()), *watching]})

        def watched(transform: Any, mod: tvm.IRModule) -> Any:
            is_outermost = not self._running
            try:
                return call(transform, mod)
            except Exception as error:
                if is_outermost and self._running:
                    self.thrown = Thrown(self._running[-1].name, self._running[-1].mod, error)
                    self._running.clear()
                    self._started(None)
                raise

        with (
            self.context(config),
            patch.object(tvm.transform.PassContext, "__init__", joined),
            patch.object(tvm.transform.Pass, "__call__", watched),
        ):
            yield

    def _instrument(self) -> Any:
        before, after = self._before, self._after

        @tvm.instrument.pass_instrument
        class Instrument:
            def run_before_pass(self, mod: tvm.IRModule, info: Any) -> None:
                before(str(info.name), mod, time.perf_counter())

            def run_after_pass(self, mod: tvm.IRModule, info: Any) -> None:
                after(str(info.name), mod, time.perf_counter())

        return Instrument()

    def _report(self, running: _Running, mod: tvm.IRModule, now: float) -> None:
        run = PassRun(running.name, running.mod, mod, now - running.since)
        if not run.name.endswith((".Filter", "sequential")) and (not running.has_inner or run.changed):
            self._finished(run)
        running.mod = mod

    def _before(self, name: str, mod: tvm.IRModule, now: float) -> None:
        mod = mod.clone()  # a pass written in Python may edit its module in place
        for outer in self._running[-1:]:
            outer.has_inner = True
            if not is_part_of(mod, outer.mod):
                self._report(outer, mod, now)
            outer.mod = outer.mod.clone()
            for each in _by_name(mod):  # they come back when the inner pass returns
                del outer.mod[each]
        self._running.append(running := _Running(name, mod))
        self._started(name)
        running.since = time.perf_counter()

    def _after(self, name: str, mod: tvm.IRModule, now: float) -> None:
        while self._running[-1].name != name:  # an inner pass threw, and this one carried on
            lost = self._running.pop()
            self._running[-1].mod.update(lost.mod)
        self._report(self._running.pop(), mod := mod.clone(), now)
        for outer in self._running[-1:]:
            outer.mod = mod.clone() if not outer.mod.functions else outer.mod
            outer.mod.update(mod)
            self._started(outer.name)
            outer.since = time.perf_counter()
        if not self._running:
            self._started(None)
