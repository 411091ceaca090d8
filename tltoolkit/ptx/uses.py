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
        for register in self.reached_from(source.writes, through):
            yield from ((op, register) for op in self._readers[register] if not through(op))

    def reached_from(self, registers: Iterable[str], through: Callable[[Op], bool]) -> Iterator[str]:
        """These registers, and all that are computed from them by instructions that `through` accepts."""
        pending = list(registers)
        seen = set(pending)
        while pending:
            yield (register := pending.pop())
            for op in filter(through, self._readers[register]):
                pending += set(op.writes) - seen
                seen.update(op.writes)
