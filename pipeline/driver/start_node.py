"""Starting each kind of node, and what is checked of a plan before any of it starts."""

from typing import Any

from shoal.pipeline.driver.agenda import Entry
from shoal.pipeline.driver.announce import Announcer
from shoal.pipeline.driver.chunk_size import ChunkSizer
from shoal.pipeline.driver.context import RunContext, Running
from shoal.pipeline.driver.each import EachRun
from shoal.pipeline.driver.gather import GatherRun
from shoal.pipeline.driver.resumption import Resumption
from shoal.pipeline.driver.shared_result import gathering_stage
from shoal.pipeline.driver.shared_values import SharedValueCache
from shoal.pipeline.driver.stage import StageRun
from shoal.pipeline.driver.start_stage import StageStart
from shoal.pipeline.driver.state_access import StateRun
from shoal.pipeline.driver.then_call import ThenCall
from shoal.pipeline.plan.buckets import Buckets, ScatteredColumn
from shoal.pipeline.plan.nodes import (
    DaskCollections,
    Each,
    Gathered,
    Node,
    Stage,
    StateAccess,
    Then,
)
from shoal.pipeline.plan.split import units_of
from shoal.pipeline.plan.stored_units import StoredUnits, WholeResult
from shoal.pipeline.plan.units import StreamedItems, Units
from shoal.pipeline.worker.copying.copies import copy_of
from shoal.pipeline.worker.functions import is_users_function


class NodeStarter:
    def __init__(self, run: RunContext, announcer: Announcer) -> None:
        self._announcer = announcer
        self._run, self._shared_values = run, SharedValueCache(run.backend)
        #: A stage that comes round again, as in a fit, starts with what was learnt of it.
        self._sizers: dict[tuple[str, int], ChunkSizer] = {}

    def prepare(self, entries: list[Entry], *, returned: bool) -> None:
        """Find the units, and refuse a stale checkpoint. `returned` is for a job from a `then`."""
        run = self._run
        for entry in entries:
            stage = entry.node
            if not isinstance(stage, Stage):
                continue
            run.slots.expect(stage)
            if stage.streams or not stage.producers:
                entry.source = self._source_of(stage, entry)
                for column in entry.readers.columns:
                    column.expected = None if stage.functions.expands else entry.source.expected
            if run.versions and stage.saved:
                entry.resumption = Resumption(run, stage, self._shared_values, returned=returned)
        for entry in entries:
            if entry.resumption:
                entry.resumption.refuse_if_stale()

    def start(self, entry: Entry) -> Running:
        run, node, planned = self._run, entry.node, entry.planned
        if isinstance(node, StateAccess) and run.versions:
            return StateRun(run, node, planned)
        if isinstance(node, Each):
            return EachRun(run, node, planned, entry.columns[0])
        if isinstance(node, Then):
            return ThenCall(run, node, planned, _arguments_of(node, entry), self._shared_values)
        if isinstance(node, DaskCollections):
            from shoal.pipeline.driver.user_graph import GraphRun

            return GraphRun(run, node, planned, self._announcer)
        if isinstance(node, Gathered):
            whole = WholeResult(entry.columns[0], run.stores.load)
            return GatherRun(
                run, self._start_of(gathering_stage(node, whole.dim), whole, entry), node
            )
        assert isinstance(node, Stage)
        entry.source = entry.source or self._source_of(node, entry)
        return StageRun(run, self._start_of(node, entry.source, entry), entry.readers)

    def hear_of_end(self, entry: Entry) -> None:
        if isinstance(entry.source, StreamedItems):  # A generator is the user's code too.
            self._shared_values.moment += 1

    def _source_of(self, stage: Stage, entry: Entry) -> Units:
        if not stage.streams:
            return units_of(stage, [_resolved(value, entry) for value in stage.inputs])
        if stage.merges:
            assert isinstance(entry.columns[0], ScatteredColumn)
            return Buckets(entry.columns[0], stage.merges)
        columns = iter(entry.columns)
        inputs = [next(columns) if isinstance(value, Node) else value for value in stage.inputs]
        return StoredUnits(inputs, self._run.stores.load)

    def _start_of(self, stage: Stage, source: Units, entry: Entry) -> StageStart:
        sizer = self._sizers.setdefault((stage.name, id(stage.functions.fns[0])), ChunkSizer())
        shared = {name: _resolved(value, entry) for name, value in stage.shared.items()}
        entry.values = {}
        return StageStart(
            self._run,
            stage,
            entry.planned,
            source,
            self._shared_values,
            sizer,
            shared,
            entry.resumption,
            entry.depth,
        )


def _resolved(value: Any, entry: Entry) -> Any:
    return entry.values[value] if isinstance(value, Node) else value


def _arguments_of(node: Then, entry: Entry) -> list[Any]:
    """The user's function may change what it is given, which another node may have yet to read."""
    values, entry.values = entry.values, {}
    copied = entry.in_common if is_users_function(node.fn) else ()
    return [copy_of(values[x]) if x in copied else values[x] for x in node.inputs]
