"""Say where TVM failed. Many of its errors are no more than the text of a C++ condition."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tltoolkit.errors import CompileError, ToolkitError
from tltoolkit.tir.compat.source_only import cuda_source
from tltoolkit.tir.ir import collect, one_line
from tltoolkit.tir.recorder import Recorder

_ACTIONS = (tirx.BufferStore, tirx.Evaluate)


@contextmanager
def explained(place: Callable[[], str]) -> Iterator[None]:
    """Turn an error of TVM's into a CompileError. `place` says where it arose, and is called only then."""
    try:
        yield
    except ToolkitError:
        raise
    except Exception as error:  # TVM's checks surface as many built-in types
        reason = str(error).strip().rstrip(":")
        remedy = "`tltoolkit trace FILE` shows the function at each step up to this one"
        raise CompileError(f"TVM could not lower the function, {place()} ({remedy}): {reason}") from error


def failing_pass(run_passes: Callable[[], Any]) -> str:
    """Run the passes again, and watch which one does not return."""
    names: list[str | None] = [None]
    recorder = Recorder(lambda _run: None, names.append)
    with suppress(Exception), recorder.context(dict(tvm.transform.PassContext.current().config)):
        run_passes()
    mod = recorder.current_input
    return "between two passes" if mod is None else f"in the pass {names[-1]} on {_names_in(mod)}"


def failing_statement(device: tvm.IRModule, target: tvm.target.Target) -> str:
    """Find the first statement that codegen refuses, by leaving out those after it."""
    for symbol, func in device.functions.items():
        actions = collect(func.body, _ACTIONS)

        def fails_with_first(kept: int, symbol: Any = symbol, func: Any = func) -> bool:
            trimmed = device.clone()
            trimmed.update(tvm.IRModule({each: _first_actions(other, 0) for each, other in device.functions.items()}))
            trimmed[symbol] = _first_actions(func, kept)
            try:
                cuda_source(trimmed, target)
            except Exception:
                return True
            return False

        needed = bisect_left(range(len(actions) + 1), True, key=fails_with_first)
        if 0 < needed <= len(actions):
            return f"in the CUDA codegen of {symbol.name_hint}, at `{one_line(actions[needed - 1])}`"
    return f"in the CUDA codegen of {_names_in(device)}"


def _first_actions(func: tirx.PrimFunc, kept: int) -> tirx.PrimFunc:
    numbers = count()
    body = tvm_ffi.structural_map(
        func.body, (_ACTIONS, lambda each: each if next(numbers) < kept else tirx.Evaluate(0))
    )
    return func.with_body(body)


def _names_in(mod: tvm.IRModule) -> str:
    return ", ".join(sorted(str(symbol.name_hint) for symbol in mod.functions))
