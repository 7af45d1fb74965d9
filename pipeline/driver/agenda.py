"""The nodes of a run that have yet to start, and what each is waiting for."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from shoal.pipeline.driver.resumption import Resumption
from shoal.pipeline.driver.stage_output import Readers
from shoal.pipeline.monitor.events import PlannedStage
from shoal.pipeline.plan.buckets import ScatteredColumn
from shoal.pipeline.plan.kept import KeptColumn
from shoal.pipeline.plan.nodes import Each, Gathered, Node, Stage, Then, in_order
from shoal.pipeline.plan.stored_units import Column
from shoal.pipeline.plan.units import Units

#: Takes a node's whole result, and whether anything else reads it too.
Taker = Callable[[Any, bool], None]


@dataclass(eq=False)
class Entry:
    node: Node
    #: How it is shown, from the moment that its plan is prepared.
    planned: PlannedStage = field(init=False)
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
    resumption: Resumption | None = None
    is_ready: bool = False
    kept: KeptColumn | None = None


class Agenda:
    def __init__(self, *, saves: bool) -> None:
        self._saves = saves
        #: Those that lack nothing: `then` functions, stages that earlier ones feed, and the rest.
        self.thens: deque[Entry] = deque()
        self.followers: list[Entry] = []
        self.others: deque[Entry] = deque()
        self._kept: dict[Node, Entry] = {}

    def __bool__(self) -> bool:
        return bool(self.thens or self.followers or self.others)

    def add(self, last: Node, takers: list[Taker], kept: Collection[Node]) -> list[Entry]:
        """Add a fused plan. Return its new entries, each after those that it needs.

        The stages that are `kept` run once, and serve later plans too.
        """
        entries = {x: Entry(x) for x in in_order(last, self._kept) if x not in self._kept}
        added = list(entries.values())

        def whole(node: Node) -> Entry:
            if node not in entries:  # Its own entry may be over.
                entries[node] = Entry(Each(name=node.name, source=node, fn=None))
                self._follow(self._kept[node], entries[node])
                added.append(entries[node])
            return entries[node]

        for entry in list(added):
            node, streamed = entry.node, _streamed_inputs(entry.node)
            for source in streamed:
                self._follow(self._kept.get(source) or entries[source], entry)
            for source in node.upstream()[len(streamed) :]:
                whole(source).takers.append(self._taker(entry, source))
                entry.missing += 1
            if node in kept:
                self._keep(entry)
        whole(last).takers = takers
        for entry in added:
            entry.readers.want_whole = bool(entry.takers)
        for entry in [x for x in added if not x.missing]:
            self._make_ready(entry)
        return added

    def _keep(self, entry: Entry) -> None:
        assert isinstance(entry.node, Stage)
        entry.kept, self._kept[entry.node] = KeptColumn(), entry
        entry.readers.columns.append(entry.kept)
        entry.readers.need_digests |= self._saves and entry.node.saved

    def _follow(self, producer: Entry, entry: Entry) -> None:
        column = Column(None, is_gathered=isinstance(entry.node, Gathered | Each))
        if isinstance(entry.node, Stage) and entry.node.merges:
            column = ScatteredColumn()
        entry.columns.append(column)
        entry.depth = max(entry.depth, producer.depth + 1)
        if not producer.is_ready:
            producer.followers.append(entry)
            entry.missing += 1
        if producer.kept:
            producer.kept.catch_up(column)
        if column.length is None:
            producer.readers.columns.append(column)
        node = entry.node
        is_saved = node.saved if isinstance(node, Stage) else isinstance(node, Gathered)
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
            entry.is_ready = True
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
    if isinstance(node, Gathered | Each):
        return [node.source]
    return node.producers if isinstance(node, Stage) and node.streams else []
