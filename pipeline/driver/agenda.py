"""The nodes of a run that have yet to start, and what each is waiting for."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shoal.pipeline.driver.resumption import Resumption
from shoal.pipeline.driver.stage_output import Readers
from shoal.pipeline.plan.buckets import ScatteredColumn
from shoal.pipeline.plan.nodes import Gathered, Node, Stage, Then, in_order
from shoal.pipeline.plan.stored_units import Column
from shoal.pipeline.plan.units import Units

#: Takes a node's whole result, and whether anything else reads it too.
Taker = Callable[[Any, bool], None]


@dataclass(eq=False)
class Entry:
    node: Node
    #: How many whole results it lacks, and how many of the stages that feed it cannot yet start.
    missing: int = 0
    #: The whole results that it has, and those of them that others read too.
    values: dict[Node, Any] = field(default_factory=dict)
    in_common: set[Node] = field(default_factory=set)
    #: One for each stage whose results it takes as they come, in the order of its inputs.
    columns: list[Column] = field(default_factory=list)
    #: What wants its own results.
    takers: list[Taker] = field(default_factory=list)
    readers: Readers = field(default_factory=Readers)
    followers: list["Entry"] = field(default_factory=list)
    depth: int = 0
    source: Units | None = None
    counted: int = 0
    resumption: Resumption | None = None


class Agenda:
    def __init__(self, *, saves: bool) -> None:
        self._saves = saves
        #: Those that lack nothing: `then` functions, stages that earlier ones feed, and the rest.
        self.thens: deque[Entry] = deque()
        self.followers: list[Entry] = []
        self.others: deque[Entry] = deque()

    def __bool__(self) -> bool:
        return bool(self.thens or self.followers or self.others)

    def add(self, last: Node, takers: list[Taker]) -> list[Entry]:
        """Add a fused plan. Return its entries, each after those that it needs."""
        entries = {node: Entry(node) for node in in_order(last)}
        entries[last].takers = takers
        for node, entry in entries.items():
            streamed = _streamed_inputs(node)
            for source in streamed:
                self._follow(entries[source], entry)
            upstream = node.upstream()
            for source in upstream[len(streamed) :]:
                entries[source].takers.append(self._taker(entry, source))
            entry.missing = len(upstream)
        for entry in entries.values():
            entry.readers.want_whole = bool(entry.takers)
        for entry in [x for x in entries.values() if not x.missing]:
            self._make_ready(entry)
        return list(entries.values())

    def _follow(self, producer: Entry, entry: Entry) -> None:
        column = Column(None, is_gathered=isinstance(entry.node, Gathered))
        if isinstance(entry.node, Stage) and entry.node.merges:
            column = ScatteredColumn()
        entry.columns.append(column)
        entry.depth = max(entry.depth, producer.depth + 1)
        producer.followers.append(entry)
        producer.readers.columns.append(column)
        is_saved = not isinstance(entry.node, Stage) or entry.node.saved
        producer.readers.need_digests |= self._saves and is_saved

    def _taker(self, entry: Entry, source: Node) -> Taker:
        def take(value: Any, in_common: bool) -> None:
            entry.values[source] = value
            entry.in_common |= {source} if in_common else set()
            entry.missing -= 1
            if not entry.missing:
                self._make_ready(entry)

        return take

    def _make_ready(self, first: Entry) -> None:
        """A stage that is ready holds back those that feed it. Any other must let them end."""
        ready = [first]
        while ready:
            entry = ready.pop()
            for column in entry.columns:
                column.is_live = not column.is_gathered
            if isinstance(entry.node, Then):
                self.thens.append(entry)
            else:
                (self.followers if entry.columns else self.others).append(entry)
            followers, entry.followers = entry.followers, []
            for follower in followers:
                follower.missing -= 1
                ready += [follower] * (not follower.missing)


def _streamed_inputs(node: Node) -> list[Node]:
    """Return the first of a node's upstream nodes, whose results it takes as they come."""
    if isinstance(node, Gathered):
        return [node.source]
    return node.producers if isinstance(node, Stage) and node.streams else []
