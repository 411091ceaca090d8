"""Branches that only choose how to compute something, as those inside `logf` and `erff` do."""

from collections.abc import Callable, Iterator, Sequence

from tltoolkit.ptx.linking import Op
from tltoolkit.ptx.uses import Uses

_LONGEST = 400


def detour(ops: Sequence[Op], branch: Op, computes: Callable[[Op], bool]) -> list[Op] | None:
    """All that lies between a branch and where its ways meet again, if `computes` accepts all of it."""
    start = position = ops.index(branch)
    joins = {target for op in ops for target in op.targets}
    for _ in range(_LONGEST):  # every way passes the meeting point, so any one leads to it
        position = max(_successors(ops, position))
        if position in joins and (between := _between(ops, start, position, computes)) is not None:
            return between
        if not (ops[position].mnemonic == "bra" or computes(ops[position])):
            break
    return None


def effects_of(ops: Sequence[Op], uses: Uses, source: Op, computes: Callable[[Op], bool]) -> Iterator[Op]:
    """Like `Uses.of`. A branch around a detour passes the value on, to all that the detour writes."""
    pending, seen = [source], {source}
    while pending:
        for op, _ in uses.of(pending.pop(), computes):
            if op not in seen:
                seen.add(op)
                between = detour(ops, op, computes) if op.mnemonic == "bra" else None
                if between is None:
                    yield op
                else:
                    pending += [each for each in between if each not in seen]
                    seen.update(between)


def _successors(ops: Sequence[Op], position: int) -> list[int]:
    op = ops[position]
    return [*op.targets, *[position + 1] * (op.mnemonic != "bra" or op.guard is not None)]


def _between(ops: Sequence[Op], start: int, join: int, computes: Callable[[Op], bool]) -> list[Op] | None:
    pending, seen = _successors(ops, start), {start, join}
    while pending:
        if (position := pending.pop()) not in seen:
            if len(seen) > _LONGEST or not (ops[position].mnemonic == "bra" or computes(ops[position])):
                return None
            seen.add(position)
            pending += _successors(ops, position)
    return [ops[each] for each in seen - {start, join}]
