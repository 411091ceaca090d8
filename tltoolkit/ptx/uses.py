"""Where the result of an instruction goes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tltoolkit.ptx.linking import Op


class Uses:
    def __init__(self, ops: Iterable[Op]) -> None:
        self._readers: defaultdict[str, list[Op]] = defaultdict(list)
        for op in ops:
            for register in op.reads:
                self._readers[register].append(op)

    def of(self, source: Op, through: Callable[[Op], bool]) -> Iterator[tuple[Op, str]]:
        """Each instruction that reads the result, and from which register. Those that `through` accepts pass it on."""
        pending, seen = list(source.writes), set(source.writes)
        while pending:
            register = pending.pop()
            for op in self._readers[register]:
                if through(op):
                    pending += set(op.writes) - seen
                    seen.update(op.writes)
                else:
                    yield op, register

    def reached_from(self, registers: Iterable[str], through: Callable[[Op], bool]) -> set[str]:
        """These registers, and all that are computed from them by instructions that `through` accepts."""
        pending = list(seen := set(registers))
        while pending:
            for op in filter(through, self._readers[pending.pop()]):
                pending += set(op.writes) - seen
                seen.update(op.writes)
        return seen
