"""The unrolled kernel that the rules read: a graph of events with no cycles."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tltoolkit.hazards.analysis.conditions import Condition
from tltoolkit.hazards.analysis.events import Event
from tltoolkit.hazards.analysis.slicing import KernelSlice
from tltoolkit.hazards.analysis.threads import NO_THREADS, ThreadSet
from tltoolkit.hazards.analysis.values import BlockValues
from tltoolkit.isa.launch_sizes import Dims
from tltoolkit.ptx.layout import SharedArray
from tltoolkit.ptx.linking import Op


class Edge(NamedTuple):
    """A way into a node, which `threads` may take from `source`."""

    source: "Node"
    threads: ThreadSet
    condition: Condition
    """What must hold for them to come this way, if the branch is undecided."""


class Successor(NamedTuple):
    node: "Node"
    threads: ThreadSet


class Node:
    """One visit to a basic block. Making a node enters it among the successors of its edges' sources."""

    def __init__(
        self, index: int, edges: list[Edge], threads: ThreadSet, assumed: frozenset[Condition], last_op: Op
    ) -> None:
        self.index, self.edges, self.threads, self.last_op = index, edges, threads, last_op
        self.assumed = assumed
        """The undecided conditions that hold on every path to here."""
        self.events: list[Event] = []
        self.successors: list[Successor] = []
        self.branch_varies = False
        """Whether it ends in an undecided branch that depends on the thread, such as `tid < n`."""
        self.exiting = NO_THREADS
        """The threads that may end here."""
        self._ancestors: int = 1 << index
        for edge in edges:
            self._ancestors |= edge.source._ancestors
            edge.source.successors.append(Successor(self, edge.threads))

    def comes_after(self, index: int) -> bool:
        """Whether the node of that index is this one, or lies on a path to it."""
        return bool(self._ancestors >> index & 1)

    def is_in_other_branch(self, other: "Node") -> bool:
        """Whether no path leads through both."""
        return not (self.comes_after(other.index) or other.comes_after(self.index))


class UnrolledKernel(NamedTuple):
    """A kernel as one block of a given shape runs it."""

    code: KernelSlice
    block: Dims
    values: BlockValues
    arrays: dict[str, SharedArray]
    nodes: list[Node]
    """In an order in which every edge leads forward."""
    unreached: set[Op]
    """The instructions that would make events, and that no thread of this block comes to."""
    times_tested: Counter[int]
    """How many branches and guards test each subject of a condition."""

    @property
    def everyone(self) -> ThreadSet:
        return self.values.everyone

    def events(self) -> Iterator[Event]:
        """The events of all nodes, in their order."""
        return (event for node in self.nodes for event in node.events)
