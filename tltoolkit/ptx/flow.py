"""Basic blocks and loops of a linked program."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from tltoolkit.errors import UndecidedError
from tltoolkit.ptx.linking import Op

MAX_LOOP_DEPTH = 100
_DEEPEST_USUAL, _MOST_SEARCHED_BLOCKS = 12, 25_000
"""Each level searches all that it holds again, so beyond the usual depth a large nest is refused early."""
ENDS = ("exit", "trap")
JUMPS = ("bra", "brx", "dispatch")


class Block:
    """The operations from `start` on. Only the last can jump."""

    def __init__(self, start: int, ops: Sequence[Op]) -> None:
        self.start, self.ops = start, ops
        self.targets: list[Block] = []
        """Where the last operation jumps."""
        self.following: Block | None = None
        """Where control goes if it does not."""

    @property
    def successors(self) -> "list[Block]":
        return [*self.targets, self.following] if self.following else self.targets


class Loop:
    """Blocks that reach each other. `body` starts with the header and jumps backwards only to it."""

    def __init__(self, header: Block, body: "list[Block | Loop]") -> None:
        self.header, self.body = header, body
        self.blocks = list(blocks_in(body))


def blocks_in(region: Sequence[Block | Loop]) -> Iterator[Block]:
    for each in region:
        yield from each.blocks if isinstance(each, Loop) else (each,)


def structure(ops: Sequence[Op]) -> list[Block | Loop]:
    """The reachable blocks in an order where a join follows both its branches, and a loop's exit the whole loop."""
    starts = {0}
    for index, op in enumerate(ops):
        if op.targets or op.mnemonic in ENDS:
            starts.update(op.targets, (index + 1,))
    bounds = sorted(starts | {len(ops)})
    blocks = {start: Block(start, ops[start:stop]) for start, stop in pairwise(bounds)}
    for block in blocks.values():
        last = block.ops[-1]
        block.targets = [blocks[target] for target in last.targets]
        if last.guard is not None or not (last.targets or last.mnemonic in ENDS):
            block.following = blocks[block.start + len(block.ops)]
    return _order([blocks[0]], set(blocks.values()), 0)


def _order(roots: Sequence[Block], among: set[Block], depth: int) -> list[Block | Loop]:
    """Tarjan's components in topological order. A cycle is opened at the block by which it was first entered."""
    if depth > MAX_LOOP_DEPTH:
        raise UndecidedError(f"loops nest deeper than the limit of {MAX_LOOP_DEPTH}")
    if depth > _DEEPEST_USUAL and depth * len(among) > _MOST_SEARCHED_BLOCKS:
        raise UndecidedError(f"a loop of {len(among)} basic blocks nests {depth} deep, which is over the limit")
    found: list[Block | Loop] = []
    number: dict[Block, int] = {}
    lowest: dict[Block, int] = {}
    unplaced: list[Block] = []
    path: list[tuple[Block | None, Iterator[Block]]] = [(None, iter(roots))]
    while path:
        block, successors = path[-1]
        successor = next(successors, None)
        if successor in among and successor is not None and successor not in number:
            number[successor] = lowest[successor] = len(unplaced)
            unplaced.append(successor)
            path.append((successor, iter(sorted(successor.successors, key=lambda each: -each.start))))
        elif successor is not None:
            if block and successor in lowest:
                lowest[block] = min(lowest[block], lowest[successor])
        elif path.pop() and block:
            if lowest[block] < number[block]:
                parent = path[-1][0]
                assert parent is not None
                lowest[parent] = min(lowest[parent], lowest[block])
                continue
            members = unplaced[number[block] :]
            del unplaced[number[block] :]
            for member in members:
                del lowest[member]
            if len(members) > 1 or block in block.successors:
                found.append(Loop(block, [block, *_order(block.successors, set(members[1:]), depth + 1)]))
            else:
                found.append(block)
    return found[::-1]
