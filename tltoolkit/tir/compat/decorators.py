"""`T.prim_func` and `T.inline` without their cost, and without a patch.

Both have `inspect` look up the source of every frame on the stack: `T.prim_func` to see whether it is in a class, and
each call of a macro to find its parser. For the pipelined kernel that takes longer than all the rest of its build.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from tvm.script.parser.core.entry import parse, scan_macro
from tvm.script.parser.core.utils import inspect_function_capture
from tvm.tirx.script.parser.entry import TIRInline


def prim_func(*, s_tir: bool = False) -> Callable[[Callable[..., None]], Any]:
    """As `T.prim_func(...)`, for a function that is defined outside any class.

    TVM's parser reads `s_tir` from the decorator's text, so write it as `@decorators.prim_func(s_tir=True)`.
    """
    return _parse_function


def _parse_function(func: Callable[..., None]) -> Any:
    return parse(func, inspect_function_capture(func))


vars(_parse_function)["dispatch_token"] = "tirx"  # the parser asks a function's decorator which dialect it is in


def statement(func: Callable[[], None]) -> Any:
    """The body of a TVMScript function, which may use buffers and variables from outside it."""
    return parse(func, inspect_function_capture(func), check_well_formed=False).body


vars(statement)["dispatch_token"] = "tirx"


def inline(func: Callable[..., None]) -> Any:
    """As `T.inline`, for a function that is defined outside any `T.prim_func`."""
    captured = inspect_function_capture(func)

    @cache
    def macro() -> Any:
        """Its source is read at its first call. A kernel calls only those that its options need."""
        scanned = TIRInline(*scan_macro(func, captured), func)
        scanned._find_parser_def = _nearest_parser
        return scanned

    return lambda *arguments: macro()(*arguments)


def _nearest_parser() -> Any:
    frame = inspect.currentframe()
    while frame:
        if (parser := frame.f_globals.get(TIRInline.parser_object_name)) is not None:
            # This one parser need not note where each value came from. Its `isinstance` takes 2 ms for each new type.
            parser.annotate_current_source_span = lambda value: value
            return parser
        frame = frame.f_back
    raise RuntimeError("a macro was called outside TVMScript")
