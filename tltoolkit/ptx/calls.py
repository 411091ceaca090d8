"""Which functions a call can reach, and how large a kernel becomes once they are all inlined."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from tltoolkit.isa.library import is_library_function
from tltoolkit.ptx.model import Function, Instruction, Module
from tltoolkit.ptx.names import readable_name
from tltoolkit.ptx.operands import split
from tltoolkit.ptx.scanner import NAME

_NAME = re.compile(NAME)


class Call(NamedTuple):
    """What a `call` instruction says of its target."""

    callee: str
    """A function's name, or a register."""
    is_indirect: bool
    arguments: int
    results: int

    @staticmethod
    def of(instruction: Instruction) -> "Call":
        return _read_call(instruction.operands)


@lru_cache(maxsize=1024)
def _read_call(operands: str) -> Call:
    pieces = split(operands)
    results = pieces.pop(0) if pieces and pieces[0].startswith("(") else "()"
    callee, *rest = pieces or [""]
    arguments = rest.pop(0) if rest and rest[0].startswith("(") else "()"
    # An indirect call ends in its prototype, or in its list of targets.
    return Call(callee, bool(rest), len(split(arguments[1:-1])), len(split(results[1:-1])))


class CallGraph:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.functions = {function.name: function for function in module.functions}

    def targets(self, call: Call) -> list[Function]:
        """The functions with a body that the call can enter. Through a pointer, that is any whose address is taken."""
        if call.is_indirect:
            candidates = self._pointed_to
        else:
            candidates = [self.functions[call.callee]] if call.callee in self.functions else []
        return [each for each in candidates if (len(each.parameters), len(each.results)) == call[2:]]

    def reach(self, roots: list[Function]) -> Iterator[Function]:
        """The roots, and every function that they call, directly or not."""
        pending, seen = list(roots), {each.name for each in roots}
        while pending:
            yield (function := pending.pop())
            for call in calls_in(function):
                fresh = [each for each in self.targets(Call.of(call)) if each.name not in seen]
                seen.update(each.name for each in fresh)
                pending += fresh

    def inlines_to_more_than(self, limit: int, kernel: Function, recursion: int, most_depth: int) -> bool:
        """Counts without inlining. A function enters itself `recursion` times, and calls nest `most_depth` deep."""
        callees: dict[str, list[Function]] = {}
        recursive: set[str] = set()
        sizes: dict[tuple[str, ...], int] = {}

        def size(function: Function, callers: tuple[str, ...]) -> int:
            # Only the callers that it may call again can change a function's size.
            if (key := (function.name, *sorted(recursive.intersection(callers)))) in sizes:
                return sizes[key]
            if function.name not in callees:
                callees[function.name] = [each for call in calls_in(function) for each in self.targets(Call.of(call))]
            total, callers = len(function.instructions), (*callers, function.name)
            for callee in callees[function.name]:
                if callers.count(callee.name) > recursion:
                    recursive.add(callee.name)
                elif len(callers) < most_depth and total <= limit:
                    total += size(callee, callers)
            sizes[key] = total
            return total

        return size(kernel, ()) > limit

    @cached_property
    def _pointed_to(self) -> list[Function]:
        texts = [each.operands for each in self.module.instructions() if each.mnemonic == "mov"]
        texts += [each.initializer for each in self.module.variables if each.initializer]
        named = set(_NAME.findall(" ".join(texts)))
        return [each for each in self.module.functions if each.name in named and not each.is_kernel]


def calls_in(function: Function) -> list[Instruction]:
    return [each for each in function.instructions if each.opcode.startswith("call") and each.mnemonic == "call"]


def absent_bodies(modules: Sequence[Module]) -> list[str]:
    """What the modules call and do not hold, in words. Such code may have any instruction."""
    defined, absent = {each.name for module in modules for each in module.functions}, set[str]()
    for module in modules:
        graph = CallGraph(module)
        for call in (Call.of(each) for function in module.functions for each in calls_in(function)):
            if call.is_indirect and not graph.targets(call):
                absent.add("a function behind a pointer")
            elif not (call.is_indirect or call.callee in defined or is_library_function(call.callee)):
                absent.add(readable_name(call.callee))
    return sorted(absent)


def entry_points(module: Module) -> list[Function]:
    """The kernels or, in a module that marks none, the functions that no other calls."""
    if module.kernels:
        return module.kernels
    called = {Call.of(call).callee for each in module.functions for call in calls_in(each)}
    roots = [function for function in module.functions if function.name not in called]
    reached = {each.name for each in CallGraph(module).reach(roots)}
    return [each for each in module.functions if each.name not in called or each.name not in reached]
