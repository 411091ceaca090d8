"""A function body as a control-flow graph of shared-memory events, into which statements can be inserted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tvm import s_tir, tirx

from tltoolkit.tir.events import EventReader, TirEffect, TirEvent, constant
from tltoolkit.tir.ir import jump_kind, sequence, statements, with_bodies
from tltoolkit.tir.uniformity import Uniformity


@dataclass(eq=False)
class Point:
    """A place in the program. Something happens there if it has an event."""

    node: "FlowNode"
    event: TirEvent | None = None
    successors: list["Point"] = field(default_factory=list)
    predecessors: list["Point"] = field(default_factory=list)

    def has(self, *effects: TirEffect) -> bool:
        return self.event is not None and self.event.effect in effects

    def flows_to(self, other: "Point") -> "Point":
        self.successors.append(other)
        other.predecessors.append(self)
        return other


class FlowNode:
    """A statement. One with no `stmt` holds the events of a condition or attribute, next to the body they govern."""

    def __init__(self, stmt: Any, parent: "FlowNode | None", siblings: list["FlowNode"]) -> None:
        self.stmt, self.parent, self.siblings, self.index = stmt, parent, siblings, len(siblings)
        self.entry, self.exit, self.loop_head = Point(self), Point(self), Point(self)
        self.bodies: list[list[FlowNode]] = []
        self.own_events: list[Point] = []
        self.diverges = False
        siblings.append(self)

    @cached_property
    def events(self) -> list[Point]:
        """Its own events and those of the statements inside it."""
        return self.own_events + [point for body in self.bodies for node in body for point in node.events]

    @property
    def is_loop(self) -> bool:
        """Whether its body can run twice in one thread."""
        if isinstance(self.stmt, tirx.For):
            return bool(self.stmt.kind != tirx.ForKind.THREAD_BINDING) and constant(self.stmt.extent) not in (0, 1)
        return isinstance(self.stmt, tirx.While)

    @property
    def jump(self) -> str | None:
        return jump_kind(self.stmt)

    def ancestors(self) -> Iterator["FlowNode"]:
        """This node, then each one around it."""
        node: FlowNode | None = self
        while node is not None:
            yield node
            node = node.parent

    def descendants(self) -> Iterator["FlowNode"]:
        yield self
        for body in self.bodies:
            for node in body:
                yield from node.descendants()

    def is_under(self, attribute: str) -> bool:
        around = (node.stmt for node in self.ancestors() if isinstance(node.stmt, tirx.AttrStmt))
        return any(each.attr_key == attribute and constant(each.value) != 0 for each in around)

    def enclosing_loop(self) -> "FlowNode | None":
        return next((node for node in self.ancestors() if isinstance(node.stmt, tirx.For | tirx.While)), None)

    def branches(self, *, across_blocks: bool) -> set[int]:
        """The arms that it lies in, of `if` statements on which the threads of a block, or of a grid, may disagree."""

        def splits(node: FlowNode) -> bool:
            return isinstance(node.stmt, tirx.IfThenElse) if across_blocks else node.diverges

        return {id(node.siblings) for node in self.ancestors() if node.parent and splits(node.parent)}


class Flow:
    def __init__(self, func: tirx.PrimFunc, mod: Any) -> None:
        self._reader = EventReader(func, mod)
        self._uniform = Uniformity(func)
        self._root = FlowNode(None, None, [])
        self._add_body(self._root, self._root.entry, func.body, [], self._reader.after_return())
        self.events = self._root.events

    def rebuild(self, inserted: Callable[[Point], list[Any]]) -> Any:
        """The body again, with `inserted(point)` at the entry and exit of every node."""

        def body(nodes: list[FlowNode]) -> list[Any]:
            return [each for node in nodes for each in (*inserted(node.entry), *rebuilt(node), *inserted(node.exit))]

        def rebuilt(node: FlowNode) -> list[Any]:
            if node.stmt is None:
                return []
            return [with_bodies(node.stmt, [body(each) for each in node.bodies]) if node.bodies else node.stmt]

        return sequence(body(self._root.bodies[0]))

    def _add_body(
        self, parent: FlowNode, last: Point, body: Any, head: list[TirEvent], tail: tuple[TirEvent, ...] = ()
    ) -> Point:
        nodes: list[FlowNode] = []
        parent.bodies.append(nodes)
        last = _add_events(parent, nodes, last, head)
        for stmt in statements(body):
            node = FlowNode(stmt, parent, nodes)
            last.flows_to(node.entry)
            self._connect(node)
            last = node.exit
            if isinstance(stmt, tirx.While):
                last = _add_events(parent, nodes, last, self._reader.read(stmt.condition))
        return _add_events(parent, nodes, last, list(tail))

    def _connect(self, node: FlowNode) -> None:
        stmt = node.stmt
        self._uniform.learn(stmt)
        if isinstance(stmt, tirx.IfThenElse):
            node.diverges = not self._uniform.holds(stmt.condition)
            for arm in (stmt.then_case, stmt.else_case):
                self._add_body(node, node.entry, arm, self._reader.read(stmt.condition)).flows_to(node.exit)
        elif isinstance(stmt, tirx.For | tirx.While):
            head = self._reader.read(stmt.condition) if isinstance(stmt, tirx.While) else []
            first = node.entry.flows_to(Point(node))
            self._add_body(node, first, stmt.body, head).flows_to(node.loop_head).flows_to(node.exit)
            if node.is_loop:
                node.loop_head.flows_to(first)
            if isinstance(stmt, tirx.While) or (constant(stmt.extent) or 0) < 1:
                node.entry.flows_to(node.exit)
        elif isinstance(stmt, s_tir.SBlockRealize):
            for part in (stmt.block.init, stmt.block.body):
                start = node.entry if not node.bodies else node.loop_head
                end = self._add_body(node, start, part, [])
                end.flows_to(node.loop_head if len(node.bodies) == 1 else node.exit)
            node.entry.flows_to(node.loop_head)
            if constant(stmt.predicate) != 1:
                node.entry.flows_to(node.exit)
        elif isinstance(stmt, tirx.AttrStmt):
            # TVM's software pipeline leaves commits and waits as attributes, which codegen prints.
            waits = stmt.attr_key == "async_wait_inflight_count"
            head = [TirEvent(TirEffect.COPY_WAIT_GROUP, groups_left=constant(stmt.value))] if waits else []
            tail = (TirEvent(TirEffect.COPY_COMMIT),) if stmt.attr_key == "async_commit_queue_scope" else ()
            self._add_body(node, node.entry, stmt.body, head, tail).flows_to(node.exit)
        elif node.jump:
            if node.jump != "return" and (loop := node.enclosing_loop()):
                node.entry.flows_to(loop.exit if node.jump == "break" else loop.loop_head)
        else:
            _chain(node, self._reader.read(stmt))


def _chain(node: FlowNode, events: list[TirEvent]) -> None:
    last = node.entry
    for event in events:
        last = last.flows_to(Point(node, event))
        node.own_events.append(last)
    last.flows_to(node.exit)


def _add_events(parent: FlowNode, nodes: list[FlowNode], last: Point, events: list[TirEvent]) -> Point:
    if not events:
        return last
    node = FlowNode(None, parent, nodes)
    last.flows_to(node.entry)
    _chain(node, events)
    return node.exit
